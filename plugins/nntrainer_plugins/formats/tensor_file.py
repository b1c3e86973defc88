"""The safetensors container, streamed: a header's length, the JSON header, then the values.

The library checks a file's layout, but it does not move the values. To give even a slice, both of
its backends make the whole tensor resident, and its writer needs every tensor contiguous at once.
"""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import safetensors

import nntrainer_core as nn
from nntrainer_plugins.formats.streaming import CHUNK_BYTES, chunks, read_exactly, read_into

MAX_HEADER_BYTES = 64 << 20

_LENGTH_BYTES = 8
_METADATA = "__metadata__"


@dataclass(frozen=True)
class Entry:
    """One tensor of a file. `start` and `end` count bytes from the end of the header."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


class TensorReader:
    """An open file, whose header is known to be whole and to agree with the file's size."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file = file
        size_bytes = os.fstat(file.fileno()).st_size
        text = _header_text(file, size_bytes)
        self._data_start = _LENGTH_BYTES + len(text)
        try:
            header = json.loads(text)
            self.metadata: Mapping[str, str] = header.pop(_METADATA, None) or {}
            self.entries = {
                name: Entry(entry["dtype"], tuple(entry["shape"]), *entry["data_offsets"])
                for name, entry in header.items()
            }
            needed = self._data_start + max((e.end for e in self.entries.values()), default=0)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise nn.Error("the file is damaged: its header is not a list of tensors") from None
        if size_bytes != needed:
            fault = "cut short" if size_bytes < needed else "damaged"
            raise nn.Error(
                f"the file is {fault}: it has {size_bytes:,} bytes, but its header needs {needed:,}"
            )
        try:
            safetensors.safe_open(path, "numpy", backend="pread")
        except safetensors.SafetensorError as error:
            raise nn.Error(f"the file is damaged: {str(error)[:200]}") from None

    def checksum(self, name: str) -> int:
        entry, crc = self.entries[name], 0
        self._file.seek(self._data_start + entry.start)
        for position in range(entry.start, entry.end, CHUNK_BYTES):
            crc = zlib.crc32(read_exactly(self._file, min(CHUNK_BYTES, entry.end - position)), crc)
        return crc

    def copy(self, name: str, into: nn.Array) -> None:
        """`into` has the tensor's shape and type, and any strides."""
        self._file.seek(self._data_start + self.entries[name].start)
        read_into(self._file, into)


def write_tensors(
    file: BinaryIO, tensors: Mapping[str, nn.Array], metadata: Mapping[str, str]
) -> None:
    header: dict[str, object] = {_METADATA: metadata}
    # Wider types go first, so that every tensor is aligned for readers that map the file.
    names, offset = sorted(tensors, key=lambda name: -tensors[name].itemsize), 0
    for name in names:
        array = tensors[name]
        span = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": dtype_code(array), "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise nn.Error(
            f"its header would take {len(text):,} bytes, but the limit is {MAX_HEADER_BYTES:,}"
        )
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in names:
        for chunk in chunks(tensors[name]):
            file.write(chunk)


def checksum(array: nn.Array) -> int:
    """The CRC-32 of the bytes that the array is stored as."""
    crc = 0
    for chunk in chunks(array):
        crc = zlib.crc32(chunk, crc)
    return crc


def dtype_code(array: nn.Array) -> str:
    """`F32` for float32."""
    kind = array.dtype.kind
    return "BOOL" if kind == "b" else f"{kind.upper()}{array.itemsize * 8}"


def dtype_name(code: str) -> str:
    """float32 for `F32`."""
    kind = {"F": "float", "I": "int", "U": "uint"}.get(code[0])
    return f"{kind}{code[1:]}" if kind and code[1:].isdecimal() else code.lower()


def _header_text(file: BinaryIO, size_bytes: int) -> bytes:
    start = file.read(_LENGTH_BYTES + 1)
    if start[_LENGTH_BYTES:] != b"{":
        found = f"it starts with {start!r}" if start else "it is empty"
        raise nn.Error(f"this is not a safetensors file: {found}")
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if length > MAX_HEADER_BYTES:
        raise nn.Error(f"its header claims {length:,} bytes, but the limit is {MAX_HEADER_BYTES:,}")
    if _LENGTH_BYTES + length > size_bytes:
        raise nn.Error(
            f"the file is cut short: it has {size_bytes:,} bytes, but its header alone needs "
            f"{_LENGTH_BYTES + length:,}"
        )
    file.seek(_LENGTH_BYTES)
    return file.read(length)
