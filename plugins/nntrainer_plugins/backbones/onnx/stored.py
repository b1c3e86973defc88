"""Tensors that stay in their files until they are read."""

import io
import math
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.stamps import Stamp

# Field numbers in onnx.proto. Packed float_data has the same bytes as raw_data would.
_GRAPH, _INITIALIZER, _VALUES = 7, 5, (4, 9)
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_MAX_FIELDS = 2_000_000


def damaged(cause: str) -> nn.Error:
    return nn.Error(f"it is damaged, or is no ONNX file: {cause}")


@dataclass(frozen=True)
class Stretch:
    """Bytes of a file, which must still be as it was when they are read."""

    file: Stamp
    start: int
    size_bytes: int

    @classmethod
    def of(cls, path: Path, start: int, size_bytes: int) -> Self:
        return cls(Stamp.of(path), start, size_bytes)

    def read(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> nn.Array:
        try:
            self.file.check()
            values = np.fromfile(self.file.path, dtype, math.prod(shape), offset=self.start)
        except OSError as error:
            raise self.file.unreadable(error) from None
        return values.reshape(shape)


def external(model: Path, name: str, entries: dict[str, str], size_bytes: int) -> Stretch:
    location = entries.get("location", "")
    about = f"the tensor '{name}' is stored in {location!r}, which"
    numbers = entries.get("offset", "0"), entries.get("length", str(size_bytes))
    if "\0" in location or not all(text.isdecimal() and len(text) < 20 for text in numbers):
        raise damaged(f"the tensor '{name}' has no valid place in a file")
    path = Path(os.path.realpath(model.parent / location))
    # A hub's cache links both the model and its data to files in one other folder.
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise nn.Error(f"{about} is outside the model's folder")
    try:
        status = path.stat()
    except OSError as error:
        raise nn.Error(f"{about} cannot be read: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise nn.Error(f"{about} is not a plain file")
    start, length = map(int, numbers)
    if start + length > status.st_size:
        raise nn.Error(f"{about} has {status.st_size:,} bytes, but it needs {start + length:,}")
    return Stretch.of(path, start, length)


def without_weights(path: Path) -> tuple[bytes, list[tuple[bytes, Stretch | None]]]:
    """The model's message without its initializers, and each of those without its values.

    Protobuf's own parser would hold the whole file, and a second copy of every weight.
    """
    model, graph, initializers = bytearray(), bytearray(), []
    path = path.resolve()
    with path.open("rb") as file:
        for number, head, size in _fields(file, os.fstat(file.fileno()).st_size):
            if number != _GRAPH:
                model += head + file.read(size)
                continue
            for number, head, length in _fields(file, size):
                if number == _INITIALIZER:
                    initializers.append(_initializer(file, path, length))
                else:
                    graph += head + file.read(length)
    return bytes(
        model + _encoded(_GRAPH << 3 | _DELIMITED) + _encoded(len(graph)) + graph
    ), initializers


def _initializer(file: BinaryIO, path: Path, size: int) -> tuple[bytes, Stretch | None]:
    message, values = bytearray(), None
    for number, head, length in _fields(file, size):
        if number in _VALUES:
            values = Stretch.of(path, file.tell(), length)
            file.seek(length, io.SEEK_CUR)
        else:
            message += head + file.read(length)
    return bytes(message), values


def _fields(file: BinaryIO, size: int) -> Iterator[tuple[int | None, bytes, int]]:
    """Each field's number if it is length-delimited, its bytes so far, and how many are left."""
    end = file.tell() + size
    for _ in range(_MAX_FIELDS):
        if file.tell() == end:
            return
        tag = _varint(file)
        head, wire, left = _encoded(tag), tag & 7, _FIXED_BYTES.get(tag & 7, 0)
        if tag < 8 or not (left or wire in (_VARINT, _DELIMITED)):
            raise damaged(f"no field can begin as the one before byte {file.tell():,} does")
        if not left:
            head += _encoded(number := _varint(file))
            left = number if wire == _DELIMITED else 0
        if file.tell() + left > end:
            raise damaged(f"the field at byte {file.tell():,} is cut short")
        yield tag >> 3 if wire == _DELIMITED else None, head, left
    raise damaged(f"a message has more than {_MAX_FIELDS:,} fields")


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise damaged(f"the number before byte {file.tell():,} has no end")


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
