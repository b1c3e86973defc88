"""Temporary files, for random access to data that must first be parsed or inflated."""

import shutil
import tempfile
from contextlib import ExitStack
from typing import BinaryIO

import nntrainer_core as nn


def open_spool(files: ExitStack, size_bytes: int = 0) -> BinaryIO:
    """An unnamed file that `files` closes. `size_bytes` is what it will hold, if that is known."""
    folder = tempfile.gettempdir()
    if size_bytes > (free_bytes := shutil.disk_usage(folder).free):
        raise nn.Error(
            f"it needs a temporary file of {size_bytes:,} bytes, but {folder} has room for "
            f"{free_bytes:,}. Set TMPDIR to a larger disk."
        )
    # Unbuffered, so that a full disk is reported by the write that meets it, and not by `close`.
    return files.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))


def append(spool: BinaryIO, data: bytes) -> None:
    try:
        while data:
            data = data[spool.write(data) :]
    except OSError as error:
        raise nn.Error(
            f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a larger disk."
        ) from None
