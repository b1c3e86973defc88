"""Files of equal records, read at random.

They are read with pread and not mapped: mapped pages count as the process's resident memory, and a
mapped file that shrinks kills the process.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.samples import chunks


@dataclass(frozen=True)
class Records:
    """`count` records of `size` values each, from `start_bytes` on."""

    file: BinaryIO
    dtype: np.dtype[Any]
    size: int
    count: int
    start_bytes: int = 0

    def read(self, indices: nn.Array) -> Iterator[tuple[slice, nn.Array]]:
        """Stretches of `indices`, each with its records as an array (records, size)."""
        record_bytes = self.size * self.dtype.itemsize
        offsets = (indices * record_bytes + self.start_bytes).tolist()
        descriptor = repeat(self.file.fileno())
        for rows in chunks(len(offsets), record_bytes):
            data = b"".join(map(os.pread, descriptor, repeat(record_bytes), offsets[rows]))
            yield rows, self._array(data, rows)

    def scan(self) -> Iterator[tuple[slice, nn.Array]]:
        """As `read`, for all the records in their order."""
        record_bytes = self.size * self.dtype.itemsize
        for rows in chunks(self.count, record_bytes):
            offset = self.start_bytes + rows.start * record_bytes
            data = os.pread(self.file.fileno(), (rows.stop - rows.start) * record_bytes, offset)
            yield rows, self._array(data, rows)

    def _array(self, data: bytes, rows: slice) -> nn.Array:
        if len(data) < (rows.stop - rows.start) * self.size * self.dtype.itemsize:
            raise nn.Error("the file was cut short while it was in use")
        return np.frombuffer(data, self.dtype).reshape(-1, self.size)


def open_regular(path: Path) -> BinaryIO:
    # Opening a pipe would wait for a writer.
    if not stat.S_ISREG(path.stat().st_mode):
        raise nn.Error("it is a folder, a pipe or a device, but it needs to be a file")
    return open(path, "rb")


@contextmanager
def about_file(path: Path | None, key: str) -> Iterator[None]:
    """Name the file, and the property that gave it, in whatever goes wrong."""
    try:
        yield
    except nn.Error as error:
        raise nn.Error(f"{path}: {error.cause}", key=key) from None
    except OSError as error:
        raise nn.Error(f"cannot read {path}: {error.strerror or error}", key=key) from None
