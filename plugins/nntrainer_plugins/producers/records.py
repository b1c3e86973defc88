"""Files of equal records, read at random.

They are read with pread and not mapped: mapped pages count as the process's resident memory, and a
mapped file that shrinks kills the process.
"""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.producers.samples import chunks

_CUT_SHORT = "the file was cut short while it was in use"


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
        for rows in chunks(len(indices), self.size * self.dtype.itemsize):
            values = np.empty((rows.stop - rows.start, self.size), self.dtype)
            self.reader([values])(indices[rows])
            yield rows, values

    def reader(
        self, targets: Sequence[nn.Array], scale: float | None = None, threads: int = 1
    ) -> Callable[[nn.Array], None]:
        """A function of indices that fills these arrays with no copy: a `kernels.RecordReader`."""
        place = self.file.fileno(), self.start_bytes, self.size * self.dtype.itemsize
        whole = kernels.RecordReader(*place, targets, scale=scale, threads=threads)

        def read(indices: nn.Array) -> None:
            if not whole(indices):
                raise nn.Error(_CUT_SHORT)

        return read

    def scan(self) -> Iterator[tuple[slice, nn.Array]]:
        """As `read`, for all the records in their order."""
        record_bytes = self.size * self.dtype.itemsize
        for rows in chunks(self.count, record_bytes):
            offset = self.start_bytes + rows.start * record_bytes
            data = os.pread(self.file.fileno(), (rows.stop - rows.start) * record_bytes, offset)
            yield rows, self._array(data, rows)

    def _array(self, data: bytes, rows: slice) -> nn.Array:
        if len(data) < (rows.stop - rows.start) * self.size * self.dtype.itemsize:
            raise nn.Error(_CUT_SHORT)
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
