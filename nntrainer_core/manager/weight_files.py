"""Swapped frozen weights that stay in the file they were loaded from, and so are never written."""

import io
import os
import weakref
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import BinaryIO

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array
from nntrainer_core.errors import Error, Place
from nntrainer_core.manager.indirect import Indirect, is_narrow, narrowed, piece_indexes
from nntrainer_core.manager.pieces import array_pieces
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.swap import SwapFile
from nntrainer_core.tensor import Tensor, TensorKind


def leave_in_file(array: Array, file: BinaryIO) -> bool:
    """Offer a file's next bytes, little-endian and row-major, as the values of a snapshot's array.

    If this returns True, the model will read them from there whenever it needs them, and the file
    has been moved past them. It may be closed. Otherwise the format must copy them in.
    """
    target: object = array
    return isinstance(target, Target) and target.leave_in(file)


def frozen_and_swapped(plan: Plan) -> list[Tensor]:
    """They lie at the start of the swap file."""
    trained = plan.optimizers
    return [*takewhile(lambda t: t.kind is TensorKind.WEIGHT and t not in trained, plan.swapped)]


def _version(descriptor: int) -> tuple[int, ...]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


class _OpenFile:
    """It outlives its name. It is never mapped, since a mapping of a cut file kills the process."""

    def __init__(self, file: BinaryIO) -> None:
        self._place = Place(file=str(file.name))
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._version = _version(self._descriptor)

    def read(self, into: Array, offset_bytes: int, name: str) -> None:
        data, at = into.reshape(-1).view(np.uint8).data, 0
        try:
            while at < len(data):
                if not (count := os.preadv(self._descriptor, [data[at:]], offset_bytes + at)):
                    break
                at += count
            # Asked afterwards, so that a change during the read shows too.
            if at == len(data) and _version(self._descriptor) == self._version:
                return
            fault = "was cut or changed after it was loaded"
        except OSError as error:
            fault = f"cannot be read ({error.strerror})"
        raise Error(
            f"the file {fault}, and the frozen weight '{name}' is read from it at each step. "
            "Load the weights again.",
            place=self._place,
        )


class InFile(Indirect):
    """A weight whose float32 values lie in a file, in logical order."""

    def __init__(self, weight: Tensor, file: _OpenFile, offset_bytes: int) -> None:
        super().__init__(weight.shape)
        self._weight, self._file, self._offset_bytes = weight, file, offset_bytes

    def serving(self, weight: Tensor) -> "InFile":
        """The same values, for the weight as another plan holds it."""
        return InFile(weight, self._file, self._offset_bytes)

    def pieces(self) -> Iterator[Array]:
        for piece in self._unrounded():
            if is_narrow(self._weight):
                kernels.bfloat16_round(piece, piece)
            piece.flags.writeable = False
            yield piece

    def read_into(self, stored: Array) -> None:
        """Fill an array that is laid out as the arena holds the weight."""
        order, narrow = self._weight.order, is_narrow(self._weight)
        if not order and not narrow:
            self._file.read(stored, self._offset_bytes, self._weight.name)
            return
        logical = stored.transpose(np.argsort(order)) if order else stored
        for index, piece in zip(piece_indexes(self.shape), self._unrounded(), strict=True):
            target, values = logical[index], piece
            if order and order[-1] == 0 and piece.ndim == self.ndim:
                # With the first axis moved last, NumPy copies runs and not single values.
                target = np.moveaxis(target, 0, -1)
                values, rows = np.empty(target.shape, self.dtype), len(piece)
                kernels.transpose(piece.reshape(1, rows, -1), values.reshape(1, -1, rows))
            target[...] = narrowed(values) if narrow else values

    def _unrounded(self) -> Iterator[Array]:
        whole, at = np.broadcast_to(0, self.shape), self._offset_bytes
        for index in piece_indexes(self.shape):
            piece = np.empty(whole[index].shape, self.dtype)
            self._file.read(piece, at, self._weight.name)
            at += piece.nbytes
            yield piece


class WeightFiles:
    """Which of `weights` the swap file does not hold, and has no room for.

    For each of those, `absent` has where it lies, or the seed of first values that nothing has
    needed yet.
    """

    def __init__(self, plan: Plan, swap: SwapFile | None) -> None:
        self.weights = frozenset(frozen_and_swapped(plan))
        self.absent: dict[Tensor, InFile | int] = {}
        self._plan, self._swap = plan, swap
        self._open = weakref.WeakValueDictionary[tuple[int, ...], _OpenFile]()

    def admit(self, weight: Tensor) -> None:
        """Make room in the swap file for a weight that is about to be written there."""
        assert self._swap is not None
        self._swap.reserve(self._plan.swapped_offsets[weight], weight.size_bytes)
        self.absent.pop(weight, None)

    def leave_in(self, weight: Tensor, file: BinaryIO) -> bool:
        assert self._swap is not None
        # The bytes of a reader that unpacks its file are not those of its descriptor.
        if not isinstance(getattr(file, "raw", file), io.FileIO):
            return False
        version, start = _version(file.fileno()), file.tell()
        end = start + weight.size * InFile.itemsize
        if end > os.fstat(file.fileno()).st_size:
            return False  # the format will say what is missing
        self._open[version] = held = self._open.get(version) or _OpenFile(file)
        self._swap.release(self._plan.swapped_offsets[weight], weight.size_bytes)
        self.absent[weight] = InFile(weight, held, start)
        file.seek(end)
        return True


class Target(Indirect):
    """A swapped frozen weight that is about to be replaced. To write it moves it into the swap
    file, where `room` gives its array."""

    def __init__(self, weight: Tensor, files: WeightFiles, room: Callable[[], Array]) -> None:
        super().__init__(weight.shape)
        self._weight, self._files, self._room = weight, files, room

    def pieces(self) -> Iterator[Array]:
        self._files.admit(self._weight)
        yield from array_pieces(self._room())

    def leave_in(self, file: BinaryIO) -> bool:
        return self._files.leave_in(self._weight, file)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        raise Error(f"'{self._weight.name}' can be written only through array_pieces")
