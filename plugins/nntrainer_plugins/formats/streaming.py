"""Arrays to and from little-endian bytes a piece at a time, so that none is copied whole."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn

CHUNK_BYTES = 1 << 18


def read_exactly(file: BinaryIO, size_bytes: int) -> bytes:
    data = file.read(size_bytes)
    if len(data) < size_bytes:
        raise nn.Error("the file was cut short while it was being read")
    return data


def read_into(file: BinaryIO, array: nn.Array) -> None:
    """Fill an array of any strides with the file's next values, in row-major order."""
    if nn.leave_in_file(array, file):
        return
    stored = array.dtype.newbyteorder("<")
    for part in nn.array_pieces(array):
        part[...] = np.frombuffer(read_exactly(file, part.nbytes), stored).reshape(part.shape)


def chunks(array: nn.Array) -> Iterator[memoryview]:
    stored = array.dtype.newbyteorder("<")
    return (np.ascontiguousarray(part, stored).data for part in nn.array_pieces(array))
