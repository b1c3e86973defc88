"""Which of a table's columns go where, and their cells as numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import folded, listed
from nntrainer_plugins.producers.csv_file import Table
from nntrainer_plugins.producers.csv_numbers import parse_number, parse_plain

MAX_WORDS = 250_000  # different ones, in a column of classes or categories

_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def find_columns(columns: Sequence[str], names: Sequence[str], key: str) -> list[int]:
    """By name, whatever its letter case and spaces. `first:last` stands for a stretch."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for i, column in enumerate(columns):
        exact.setdefault(column, []).append(i)
        loose.setdefault(folded(column), []).append(i)

    def find(name: str) -> int:
        found = exact.get(name) or loose.get(folded(name))
        if not found:
            raise nn.Error(
                f"it has no column {name!r} (for {key}). Its columns are {listed(columns)}."
            )
        if len(found) > 1:
            raise nn.Error(f"{len(found)} columns are named {name!r}. Give each its own name.")
        return found[0]

    indexes: list[int] = []
    for name in names:
        first, _, last = name.partition(":")
        if folded(name) not in loose and {folded(first), folded(last)} <= loose.keys() - {""}:
            if find(first) > find(last):
                raise nn.Error(f"{name!r} (for {key}) runs backwards: {last!r} comes first")
            indexes += range(find(first), find(last) + 1)
        else:
            indexes.append(find(name))
    return indexes


@dataclass
class Words:
    """The different cells of a column, numbered as they come."""

    codes: dict[str, int] = field(default_factory=dict)
    first_rows: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def code(self, word: str, row: int) -> int:
        self.counts[word] += 1
        if word not in self.codes:
            self.codes[word] = len(self.codes)
            self.first_rows.append(row)
        return self.codes[word]


class Cells:
    """Reads the `chosen` columns of each row. Those in `words` give a code, and others a number."""

    def __init__(
        self, table: Table, chosen: Sequence[int], words: set[int], *, totals: bool = True
    ) -> None:
        """With `totals`, a last row that calls itself a total is refused."""
        self._table, self._chosen, self._totals = table, chosen, totals
        self._numeric = [i for i in chosen if i not in words]
        self.words = {i: Words() for i in chosen if i in words}

    def place(self, row: int, column: int) -> str:
        name = self._table.columns[column]
        named = self._table.has_header and name
        return f"row {row}, column {repr(name[:40]) if named else column + 1}"

    def with_marks(self) -> Iterator[tuple[str, str]]:
        """The numeric cells that have a point or a comma, each after its place."""
        for number, cells in self.rows():
            text = "".join(cells)
            for i in self._numeric if "." in text or "," in text else ():
                if "." in cells[i] or "," in cells[i]:
                    yield self.place(number, i), cells[i]

    def values(self, mark: str) -> Iterator[tuple[int, list[float]]]:
        """Each row's number, and its values in the order of `chosen`."""
        slots = [(at, i) for at, i in enumerate(self._chosen) if i in self.words]
        number, cells = 0, [""]
        for number, cells in self.rows():
            values = parse_plain([cells[i] for i in self._numeric], mark)
            if values is None:
                values = [self._number(cells[i], mark, number, i) for i in self._numeric]
            for at, i in slots:
                values.insert(at, self._code(cells[i].strip(), number, i))
            yield number, values
        if self._totals and folded(cells[0]).rstrip(":") in _TOTALS and 0 not in self.words:
            raise nn.Error(f"row {number} starts with {cells[0]!r}, so it is no sample. Remove it.")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._table.columns)
        for number, cells in self._table.rows():
            if len(cells) > width:
                raise nn.Error(
                    f"row {number} has {len(cells)} cells, but the table has {width} columns. "
                    f"A cell with {self._table.delimiter!r} in it needs quotes."
                )
            yield number, cells + [""] * (width - len(cells))

    def _number(self, cell: str, mark: str, row: int, column: int) -> float:
        value = parse_number(cell, mark)
        if value is not None:
            return value
        found = f"found {cell.strip()[:40]!r}" if cell.strip() else "the cell is empty"
        other = parse_number(cell, "," if mark == "." else ".") is not None
        hint = f" with the decimal mark {mark!r}, like the others" if other else ""
        if not other and cell.strip() and row == next(self._table.rows())[0]:
            hint = ". A column of words can be one of the labels, or of the categories."
        raise nn.Error(f"{self.place(row, column)}: {found}, but it needs a number{hint}")

    def _code(self, word: str, row: int, column: int) -> int:
        if not word:
            raise nn.Error(f"{self.place(row, column)}: the cell is empty, but it needs a value")
        code = self.words[column].code(word, row)
        if code == MAX_WORDS:
            raise nn.Error(
                f"{self.place(row, column)}: the column has more different values than the limit "
                f"of {MAX_WORDS:,}"
            )
        return code
