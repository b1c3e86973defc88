"""Stand-ins for weights that are not float32 arrays in memory, and how arrays are cut in pieces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias, cast

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array
from nntrainer_core.manager.swap import drop_pages
from nntrainer_core.tensor import Tensor, TensorKind

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, so these are its bits
PIECE_BYTES = 1 << 18

Index: TypeAlias = tuple[Any, ...]


def is_narrow(tensor: Tensor) -> bool:
    """Whether it is a weight that is held as bfloat16."""
    return tensor.kind is TensorKind.WEIGHT and tensor.dtype == BFLOAT16


def piece_indexes(shape: tuple[int, ...], itemsize: int = 4) -> Iterator[Index]:
    """They cover an array in row-major order."""
    if math.prod(shape) * itemsize <= PIECE_BYTES:
        yield (...,)
    elif rows := PIECE_BYTES // (math.prod(shape[1:]) * itemsize):
        yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    else:
        for row in range(shape[0]):
            yield from ((row, *rest) for rest in piece_indexes(shape[1:], itemsize))


def narrowed(values: Array) -> Array:
    kernels.bfloat16_narrow(values, bits := np.empty(values.shape, BFLOAT16))
    return bits


class Indirect(ABC):
    """It describes itself as a float32 array does, and `array_pieces` gives its values."""

    dtype, itemsize = np.dtype(np.float32), 4

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)
        self.nbytes = self.size * self.itemsize

    @abstractmethod
    def pieces(self) -> Iterator[Array]:
        """One for each of `piece_indexes`."""

    def as_array(self) -> Array:
        return cast(Array, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy, which is read-only since a write to it would be lost."""
        values = np.empty(self.shape, dtype or self.dtype)
        for index, piece in zip(piece_indexes(self.shape), self.pieces(), strict=True):
            values[index] = piece
        values.flags.writeable = bool(copy)
        return values


class Widened(Indirect):
    """bfloat16 bits of any strides. If `writable`, each piece is rounded back into them."""

    def __init__(self, bits: Array, *, writable: bool) -> None:
        super().__init__(bits.shape)
        self._bits, self._writable = bits, writable

    def pieces(self) -> Iterator[Array]:
        for index in piece_indexes(self.shape):
            bits = self._bits[index]
            piece = np.empty(bits.shape, self.dtype)
            kernels.bfloat16_widen(np.ascontiguousarray(bits), piece)
            piece.flags.writeable = self._writable
            yield piece
            if self._writable:
                bits[...] = narrowed(piece)
            drop_pages(bits)


def as_float32(tensor: Tensor, array: Array, *, writable: bool) -> Array:
    """`array` is some view of the tensor as it is held."""
    return Widened(array, writable=writable).as_array() if is_narrow(tensor) else array
