"""NumPy's files. An .npy is a header and the values; an .npz is a ZIP archive of such files."""

import math
import os
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.records import Records
from nntrainer_plugins.producers.spool import append, open_spool

MAGIC = b"\x93NUMPY"
_COPY_BYTES = 1 << 20
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit


@dataclass(frozen=True)
class StoredArray:
    """An array whose values lie in `file`, from `start_bytes` on."""

    file: BinaryIO
    start_bytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool

    def records(self, count: int, files: ExitStack) -> Records:
        """Its samples, `count` of them: the length of the first axis, or 1 for the whole array."""
        sample = self.shape[1:] if self.shape[:1] == (count,) else self.shape
        size, item_bytes = math.prod(sample), self.dtype.itemsize
        if not self.fortran_order:
            return Records(self.file, self.dtype, size, count, self.start_bytes)
        # Each value of a sample lies in a stretch of its own, so shuffling needs a turned copy.
        spool = open_spool(files, count * size * item_bytes)
        step = max(4 * _COPY_BYTES // (size * item_bytes), 1)
        for first in range(0, count, step):
            rows = min(step, count - first)
            start = self.start_bytes + first * item_bytes
            offsets = range(start, start + size * count * item_bytes, count * item_bytes)
            data = b"".join(os.pread(self.file.fileno(), rows * item_bytes, at) for at in offsets)
            append(spool, np.frombuffer(data, self.dtype).reshape(*sample[::-1], rows).T.tobytes())
        return Records(spool, self.dtype, size, count)


def open_npy(file: BinaryIO) -> StoredArray:
    file.seek(0)
    header = _header(file, os.fstat(file.fileno()).st_size)
    return StoredArray(file, file.tell(), *header)


class Archive:
    """An .npz file. `names` are those of its arrays."""

    def __init__(self, file: BinaryIO, files: ExitStack) -> None:
        self._file, self._files = file, files
        with _zip_errors():
            self._zip = files.enter_context(zipfile.ZipFile(file))
        self.names = [name[:-4] for name in self._zip.namelist() if name.endswith(".npy")]

    def open(self, name: str) -> StoredArray:
        """It is read through once, for its checksum. A compressed array is inflated to disk."""
        info = self._zip.getinfo(f"{name}.npy")
        with _zip_errors(), self._zip.open(info) as member:
            header = _header(member, info.file_size)
            header_bytes, spool = member.tell(), None
            if info.compress_type != zipfile.ZIP_STORED:
                spool = open_spool(self._files, info.file_size)
            while data := member.read(_COPY_BYTES):
                if spool:
                    append(spool, data)
            if member.tell() < info.file_size:
                raise EOFError("it is cut short")
        if spool:
            return StoredArray(spool, 0, *header)
        # A member's own header has 30 bytes, and ends with the lengths of two fields that follow.
        lengths = struct.unpack("<HH", os.pread(self._file.fileno(), 4, info.header_offset + 26))
        start_bytes = info.header_offset + 30 + sum(lengths) + header_bytes
        return StoredArray(self._file, start_bytes, *header)


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    # RuntimeError is for a password, or a method of compression that Python lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise nn.Error(f"it cannot be read as an .npz archive: {error}") from None


def _header(file: IO[bytes], size_bytes: int) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
    start = file.read(12)
    if not start.startswith(MAGIC) or len(start) < 12:
        raise nn.Error("it needs to be an array as numpy.save writes it, and it is not")
    if start[6] not in (1, 2, 3):
        raise nn.Error(f"it has version {start[6]} of the .npy format, but 1 to 3 are known")
    if int.from_bytes(start[8 : 10 if start[6] == 1 else 12], "little") > _MAX_HEADER_BYTES:
        raise nn.Error(f"its header is longer than the limit of {_MAX_HEADER_BYTES:,} bytes")
    file.seek(8)
    # Version 3 differs from 2 only in the names of a record's fields.
    formats = np.lib.format
    read = formats.read_array_header_1_0 if start[6] == 1 else formats.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = read(file)
    except Exception as error:  # NumPy lets out whatever its parser of the header raises
        raise nn.Error(f"its header is damaged: {error!s:.200}") from None
    if dtype.kind not in "biuf":
        pickled = " (they are pickled, and a pickle is never loaded)" if dtype.hasobject else ""
        raise nn.Error(f"it holds {dtype.name}{pickled}, but it needs numbers")
    if min(shape, default=0) < 0:
        raise nn.Error(f"its header is damaged: it gives the shape {shape}")
    needed, found = math.prod(shape) * dtype.itemsize, size_bytes - file.tell()
    if found != needed:
        fault = "is cut short" if found < needed else "holds more than one array"
        raise nn.Error(
            f"it {fault}: its header gives the shape {shape}, which needs {needed:,} bytes of "
            f"values, and it has {found:,}"
        )
    return tuple(map(int, shape)), dtype, fortran_order
