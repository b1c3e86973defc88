"""Where cached features lie: a row for each sample, in memory and then in a file."""

import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.errors import Error


class Rows:
    """Columns of the given widths, which start as zeros. The first rows are those in memory.

    The file has no name, so it ends with the process, and its pages are never the process's own.
    """

    def __init__(
        self, widths_bytes: Sequence[int], in_memory: int, in_file: int, folder: Path | None
    ) -> None:
        self._columns = [np.zeros((in_memory, width), np.uint8) for width in widths_bytes]
        self._starts = np.cumsum([0, *widths_bytes]).tolist()
        self._in_memory, self._in_file, self._folder = in_memory, in_file, folder
        if not in_file:
            return
        import tempfile

        try:
            with tempfile.TemporaryFile(dir=folder, prefix=".nntrainer-features") as file:
                file.truncate(size_bytes := in_file * self._starts[-1])
                if hasattr(os, "posix_fallocate"):  # a full disk must show before the first step
                    os.posix_fallocate(file.fileno(), 0, size_bytes)
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise unusable(folder, error) from None
        weakref.finalize(self, os.close, self._descriptor)

    def get(self, column: int, rows: Array, out: Array) -> None:
        if self._in_memory:
            self._columns[column].take(rows, 0, out, "clip")
        if self._in_file:
            self._transfer(column, rows, out, reading=True)

    def put(self, column: int, rows: Array, values: Array) -> None:
        for row, each in zip(rows.tolist(), values, strict=True):
            if row < self._in_memory:
                self._columns[column][row] = each
        if self._in_file:
            self._transfer(column, rows, values, reading=False)

    def _transfer(self, column: int, rows: Array, values: Array, *, reading: bool) -> None:
        move = os.preadv if reading else os.pwritev
        try:
            for row, each in zip((rows - self._in_memory).tolist(), values, strict=True):
                offset_bytes = row * self._starts[-1] + self._starts[column]
                if row >= 0 and move(self._descriptor, [each.data], offset_bytes) < len(each):
                    raise OSError(0, "it was cut short")
        except OSError as error:
            raise unusable(self._folder, error) from None


def unusable(folder: Path | None, why: OSError) -> Error:
    return Error(f"cannot keep features in {folder}: {why.strerror or why}", key="swap_dir")
