"""The one block of memory that a model runs in."""

import mmap
from collections.abc import Container
from contextlib import suppress

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array, random_key
from nntrainer_core.errors import Error
from nntrainer_core.manager.indirect import as_float32, is_narrow
from nntrainer_core.manager.machine_memory import memory_limit
from nntrainer_core.manager.pieces import array_pieces, copy_in_pieces
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.schedule import Mode
from nntrainer_core.manager.swap import SwapFile
from nntrainer_core.manager.weight_files import InFile, Target, WeightFiles, frozen_and_swapped
from nntrainer_core.tensor import Tensor


class TooLargeError(Error, MemoryError):
    """It is a MemoryError too, so that a caller can tell it from bad input."""


class Arena:
    """Anonymous pages. They start as zeros, and are resident only once they are touched."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        machine_bytes, holder = memory_limit()
        needs = f"the model needs {plan.arena_bytes / 2**20:,.0f} MiB at batch {plan.batch_size}"
        if plan.arena_bytes > machine_bytes:
            raise TooLargeError(
                f"{needs}, but this {holder} has {machine_bytes / 2**20:,.0f} MiB. "
                "Lower batch_size, freeze layers, or make them smaller."
            )
        try:
            # Private, so that a forked child trains a copy and not its parent's weights.
            self._pages = mmap.mmap(-1, plan.arena_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise Error(f"{needs}, which the system refused: {error.strerror}") from None
        with suppress(AttributeError, OSError):  # not every system has huge pages
            self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.bytes = np.frombuffer(self._pages, np.uint8)
        self.persistent = {t.name: t for t in (*plan.persistent_offsets, *plan.swapped)}
        folder = plan.description.settings.swap_dir
        self.swap = None
        if folder and plan.swap_file_bytes:
            frozen_bytes = sum(weight.size_bytes for weight in frozen_and_swapped(plan))
            self.swap = SwapFile(folder, plan.swap_file_bytes, frozen_bytes)
        self.files = WeightFiles(plan, self.swap)
        self.replaced: set[str] = set()  # names of targets, until whoever depends on them has seen

    def stored(self, tensor: Tensor, mode: Mode = "predict", samples: int | None = None) -> Array:
        """A tensor as it lies in memory, for a batch of `samples`."""
        shape = tensor.stored_shape
        if tensor.per_sample and samples is not None:
            shape = (min(shape[0], max(samples - tensor.first_sample, 0)), *shape[1:])
        if self.swap and tensor in self.plan.swapped_offsets:
            self.bring_in(tensor)
            return np.ndarray(
                shape, tensor.dtype, self.swap.bytes, self.plan.swapped_offsets[tensor]
            )
        return np.ndarray(shape, tensor.dtype, self.bytes, self.plan.offset_bytes(tensor, mode))

    def logical(self, tensor: Tensor, mode: Mode = "predict", samples: int | None = None) -> Array:
        """A tensor in its logical shape, strided if it is stored in another order."""
        array = self.stored(tensor, mode, samples)
        return array.transpose(np.argsort(tensor.order)) if tensor.order else array

    def source(self, tensor: Tensor, *, logical: bool = True) -> Array:
        """A persistent tensor to read through `array_pieces`, as float32 however it is held.

        Unless it must be `logical`, it comes in the order that is quickest.
        """
        if isinstance(in_file := self.files.absent.get(tensor), InFile):
            return in_file.as_array()
        array = self.logical(tensor) if logical else self.stored(tensor)
        return as_float32(tensor, array, writable=False)

    def target(self, tensor: Tensor) -> Array:
        """Like `source`, for a tensor whose values are all about to be replaced."""

        def room() -> Array:
            return as_float32(tensor, self.logical(tensor), writable=True)

        self.replaced.add(tensor.name)
        if tensor in self.files.weights:
            return Target(tensor, self.files, room).as_array()
        return room()

    def bring_in(self, weight: Tensor) -> None:
        """Put a weight into the swap file, if it is absent from there."""
        if (origin := self.files.absent.get(weight)) is None:
            return
        try:
            self.files.admit(weight)
            if isinstance(origin, InFile):
                copy_in_pieces(origin.as_array(), self.target(weight))
            else:
                self.initialize(weight, origin)
        except BaseException:
            self.files.absent[weight] = origin
            raise

    def queued(self, slot: int, index: int) -> Array:
        """Input or label number `index` of one of the queue's batches."""
        plan, tensors = self.plan, self.plan.queued_tensors
        offset = plan.arena_bytes - (slot + 1) * (plan.queue_bytes // plan.queued_batches)
        offset += sum(tensor.size_bytes for tensor in tensors[:index])
        return np.ndarray(tensors[index].shape, tensors[index].dtype, self.bytes, offset)

    def settle(self) -> None:
        """After a step that was stopped."""
        if self.swap:
            self.swap.settle()

    def initialize(self, tensor: Tensor, seed: int) -> None:
        """Give a persistent tensor its first values, which depend on the seed and its name."""
        assert tensor.initializer is not None
        scale, threads = tensor.initializer.scale, self.plan.threads
        key, offset = random_key(seed, "initialize", tensor.name), 0
        flat = as_float32(tensor, self.stored(tensor).reshape(-1), writable=True)
        for piece in array_pieces(flat):
            if tensor.initializer.distribution == "normal":
                kernels.random_normal(piece, scale, key, offset, threads=threads)
            elif tensor.initializer.distribution == "uniform":
                kernels.random_uniform(piece, -scale, scale, key, offset, threads=threads)
            elif scale or piece.any():  # reading untouched pages does not make them resident
                piece.fill(scale)
            offset += piece.size

    def take_over(
        self, old: "Arena | None", seed: int, *, release: bool, coming: Container[str] = ()
    ) -> None:
        """Copy what persists from an earlier arena, and initialize the rest but those `coming`.

        With `release`, the old pages go back to the system as they are copied, so that the two
        arenas are never both resident.
        """
        kept = old.persistent if old else {}
        for name, tensor in self.persistent.items():
            if name in kept and kept[name].shape != tensor.shape:
                raise Error(
                    f"'{name}' would change its shape from {kept[name].shape} to {tensor.shape}; "
                    "a weight's shape cannot depend on the batch size"
                )
        if old and release:
            old._release(old.plan.persistent_bytes, old.plan.arena_bytes)
        # A full disk or a changed file must show while the old arena is still whole.
        rest = [t for t in self.persistent.values() if not self._take_absent(t, old, seed)]
        for name, tensor in ((tensor.name, tensor) for tensor in rest):
            if old is None or name not in kept:
                if name not in coming:
                    self.initialize(tensor, seed)
                continue
            view = Arena.stored if tensor.order == kept[name].order else Arena.logical
            source, target = view(old, kept[name]), view(self, tensor)
            if tensor.dtype != kept[name].dtype:
                source = as_float32(kept[name], source, writable=False)
                target = as_float32(tensor, target, writable=True)
            copy_in_pieces(source, target)
            if release and kept[name] in old.plan.persistent_offsets:
                start = old.plan.persistent_offsets[kept[name]]
                old._release(start, start + kept[name].size_bytes)

    def _take_absent(self, tensor: Tensor, old: "Arena | None", seed: int) -> bool:
        """Whether the tensor is settled, which it is if the old arena does not hold its values."""
        before = old.persistent.get(tensor.name) if old else None
        origin = old.files.absent.get(before) if old and before else seed
        if tensor in self.files.weights:
            # Values that were rounded stay so.
            if origin is not None and (not before or is_narrow(tensor) >= is_narrow(before)):
                taken = origin.serving(tensor) if isinstance(origin, InFile) else origin
                self.files.absent[tensor] = taken
                return True
            self.files.admit(tensor)
        if old and before and origin is not None:
            copy_in_pieces(old.source(before), self.target(tensor))
            return True
        return False

    def _release(self, start: int, end: int) -> None:
        start += -start % mmap.PAGESIZE
        end -= end % mmap.PAGESIZE
        if start < end:
            self._pages.madvise(mmap.MADV_DONTNEED, start, end - start)
