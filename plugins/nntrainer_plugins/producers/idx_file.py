"""IDX files: two zero bytes, a type, a number of axes, their lengths, and big-endian values."""

import gzip
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.records import Records, open_regular

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_INFLATE_BYTES = 1 << 17


def open_idx(path: Path, check: Callable[[tuple[int, ...]], None], files: ExitStack) -> Records:
    """`check` may refuse the shape before anything is inflated. `files` takes what stays open."""
    file = files.enter_context(open_regular(path))
    zipped = os.pread(file.fileno(), 2, 0) == _GZIP_MAGIC
    source = files.enter_context(gzip.GzipFile(fileobj=file)) if zipped else file
    try:
        dtype, shape = _header(source.read)
        check(shape)
        start_bytes, needed = source.tell(), math.prod(shape) * np.dtype(dtype).itemsize
        if zipped:
            file, start_bytes = _inflated(source.read, needed, files), 0
    except EOFError:
        raise nn.Error("it is cut short: its gzip data has no end") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise nn.Error(f"its gzip data is damaged: {error}") from None
    found = os.fstat(file.fileno()).st_size - start_bytes
    claim = f"its header gives the shape {shape}, which needs {needed:,} bytes of values"
    if found < needed:
        raise nn.Error(f"it is cut short: {claim}, but it has {found:,}")
    if found > needed:
        raise nn.Error(f"{claim}, but it has more")
    return Records(file, np.dtype(dtype), math.prod(shape[1:]), shape[0], start_bytes)


def _header(read: Callable[[int], bytes]) -> tuple[str, tuple[int, ...]]:
    magic = read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
        found = f"it starts with the bytes {magic.hex(' ')}" if magic else "it is empty"
        raise nn.Error(f"{found}, but an IDX file starts as 00 00 08 03 does: type, then axes")
    lengths = read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise nn.Error("it is cut short inside its header")
    return _DTYPES[magic[2]], tuple(np.frombuffer(lengths, ">u4").tolist())


def _inflated(read: Callable[[int], bytes], size_bytes: int, files: ExitStack) -> BinaryIO:
    """An unnamed temporary file, for random access to more than memory holds.

    It takes one byte more than `size_bytes`, if there is one, to show a surplus.
    """
    folder = tempfile.gettempdir()
    if size_bytes > (free_bytes := shutil.disk_usage(folder).free):
        raise nn.Error(
            f"its header claims {size_bytes:,} bytes, but {folder} has room for {free_bytes:,}. "
            "If the claim is right, unzip the file, or set TMPDIR to a larger disk."
        )
    file = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115 (`files` closes it)
    while data := read(min(_INFLATE_BYTES, size_bytes + 1 - file.tell())):
        file.write(data)
    file.flush()
    return file
