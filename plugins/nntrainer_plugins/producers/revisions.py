"""Values for `Producer.revision`, which change when the data does."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.samples import chunks


def of_files(paths: Iterable[Path | None]) -> int | None:
    """From their sizes and times. None if one is gone, which a read then reports if it matters."""
    revision = 0
    try:
        for status in map(os.stat, filter(None, paths)):
            times = status.st_mtime_ns, status.st_ctime_ns
            revision = hash((revision, status.st_ino, status.st_size, *times))
    except OSError:
        return None
    return revision


def of_arrays(arrays: Iterable[nn.Array]) -> int:
    """From their values, as their owner may write to them at any time."""
    crc = 0
    for array in arrays:
        for rows in chunks(len(array), array.nbytes // len(array)):
            crc = zlib.crc32(np.ascontiguousarray(array[rows]).view(np.uint8).data, crc)
    return crc
