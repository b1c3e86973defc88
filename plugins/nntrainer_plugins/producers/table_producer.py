"""What the producers of tables share: the file's properties, and the parsing of labels."""

import io
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import listed
from nntrainer_plugins.producers.csv_columns import Cells
from nntrainer_plugins.producers.csv_file import Table
from nntrainer_plugins.producers.csv_numbers import looks_like_number
from nntrainer_plugins.producers.records import Records
from nntrainer_plugins.producers.spool import append

_CHUNK_VALUES = 1 << 14


class TableProducer(nn.Producer):
    path: Path = nn.prop(help="The file.")
    labels: tuple[str, ...] = nn.prop(default=(), help="Columns by name. By default the last.")
    header: bool | None = nn.prop(
        default=None, help="Whether a row names the columns. Without one they are 1, 2, 3 and on."
    )
    delimiter: Literal["comma", "semicolon", "tab", "bar"] | None = nn.prop(
        default=None, help="By default, the one that splits the first rows."
    )
    decimal: Literal["point", "comma"] | None = nn.prop(
        default=None, help="By default, the mark of the first number that leaves no doubt."
    )
    encoding: str = nn.prop(default="utf-8-sig", help="Of the text, by Python's name for it.")

    _files: ExitStack | None = None
    _ctx: nn.DataContext
    _records: Records
    _label_shapes: list[tuple[int, ...]]

    def validate(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise nn.Error(f"{self.encoding!r:.40} is no text encoding", key="encoding") from None

    def length(self) -> int:
        return self._records.count

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _has_classes(self, table: Table, column: int) -> bool:
        """A single output takes numbers as they are, or two words."""
        if self._label_shapes[0] not in ((1, 1), (1, 1, 1)):
            return False
        if self._ctx.class_names or self._ctx.labels[0].shape.width > 1:
            return True
        cells = [c[column] for _, c in islice(table.rows(), 20) if column < len(c)]
        return 2 * sum(map(looks_like_number, cells)) < len(cells)

    def _spool(
        self, cells: Cells, mark: str, chosen: Sequence[int], classes: int, spool: BinaryIO
    ) -> Records:
        """Parse every row, so that a bad cell is refused before the first step."""
        rows, sums = cells.values(mark), np.zeros(len(chosen))
        limits = [
            _limits(port, shape)
            for port, shape in zip(self._ctx.labels, self._label_shapes, strict=False)
            for _ in range(np.prod(shape))
        ][classes:]
        first, count = len(chosen) - len(limits), 0
        while chunk := list(islice(rows, max(_CHUNK_VALUES // len(chosen), 1))):
            values = np.array([row for _, row in chunk], np.float32)
            for at, (low, high, whole) in enumerate(limits, first):
                column = values[:, at]
                bad = (column < low) | (column > high) | (whole & (column != np.floor(column)))
                if bad.any():
                    raise nn.Error(
                        f"{cells.place(chunk[bad.argmax()][0], chosen[at])}: found "
                        f"{column[bad.argmax()]:g}, but the label needs a "
                        f"{'class number' if whole else 'value'} from {low} to {high}"
                    )
            append(spool, values.tobytes())
            count, last = count + len(chunk), chunk[-1]
            sums += values.sum(0, np.float64)
        if not count:
            raise nn.Error("it has a header, but no samples below it")
        numeric = [i not in cells.words for i in chosen]
        if count > 3 and _is_total(np.array(last[1])[numeric], sums[numeric]):
            warnings.warn(
                f"{self.path}: row {last[0]} is the sum of the rows above it. If it is no sample, "
                "remove it.",
                stacklevel=1,
            )
        return Records(spool, np.dtype(np.float32), len(chosen), count)


def _is_total(row: nn.Array, sums: nn.Array) -> bool:
    """`sums` include the row. One column alone might match by chance."""
    return bool(np.count_nonzero(row) > 1) and np.allclose(2 * row, sums, rtol=1e-4, atol=0)


def label_shapes(
    ports: Sequence[nn.Port], names: Sequence[str], labels: Sequence[int]
) -> list[tuple[int, ...]]:
    """Labels have a column for each value, or else for each class number."""
    choices = [[port.shape.sample[:axes] for port in ports] for axes in (3, 2)]
    counts = [sum(int(np.prod(shape)) for shape in shapes) for shapes in choices]
    if len(labels) not in counts:
        raise nn.Error(
            f"found {len(labels)} label column(s) ({listed([names[i] for i in labels])}), but the "
            f"model needs {' or '.join(map(str, sorted(set(counts))))}"
        )
    return choices[counts.index(len(labels))]


def _limits(port: nn.Port, shape: tuple[int, ...]) -> tuple[float, float, bool]:
    """The lowest and highest value of a label's cells, and whether they are class numbers."""
    if len(shape) == 2 and port.shape.width > 1:
        return 0, port.shape.width - 1, True
    return *(port.bounds or (-np.inf, np.inf)), False
