"""A bare placement problem: a table with a buffer in each row, in MiniMalloc's columns."""

import warnings
from pathlib import Path
from typing import NamedTuple

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import folded, listed
from nntrainer_plugins.producers.csv_file import Table
from nntrainer_plugins.producers.csv_numbers import looks_like_number, parse_number
from nntrainer_plugins.producers.records import open_regular

MAX_BUFFERS = 100_000
# Floats hold these exactly, and 64 times all the sizes together fits in an int64.
MAXIMA = {"lower": 10**15, "upper": 10**15, "size": 2**40}
_LONGEST_CELL = 100


class _Cell(NamedTuple):
    row: int
    column: str
    text: str

    def error(self, cause: str) -> nn.Error:
        return nn.Error(f"row {self.row}, column '{self.column}': {cause}")


def read_problem(path: Path) -> list[nn.Buffer]:
    with nn.located(nn.Place(file=str(path))):
        try:
            with open_regular(path) as file:
                table = Table(file, "utf-8-sig", None, True, list(MAXIMA), fixed_encoding=True)
                names, cells = _cells(table)
        except OSError as error:
            raise nn.Error(f"cannot be read: {error.strerror or error}") from None
        numbers, buffers = _numbers(cells, table.delimiter), []
        for i, name in enumerate(names):
            lower, upper, size = numbers[3 * i : 3 * i + 3]
            if upper < lower:
                raise cells[3 * i + 1].error(f"found {upper}, which is before lower, {lower}")
            buffers.append(nn.Buffer(name, size, lower, upper))
        if len(buffers) > 2 and all(sum(numbers[i:-3:3]) == numbers[i - 3] for i in range(3)):
            found = f"row {cells[-1].row} holds the totals of the rows above it"
            if folded(names[-1]).rstrip(":s") in ("total", "grand total", "sum"):
                raise nn.Error(f"{found}. Delete it.")
            warnings.warn(f"{path}: {found}, and is placed as a buffer too", stacklevel=1)
        return buffers


def _cells(table: Table) -> tuple[list[str], list[_Cell]]:
    """Each row's name, and its three numbers as text."""
    columns = [folded(name) for name in table.columns]
    for name in MAXIMA:
        if columns.count(name) != 1:
            raise nn.Error(
                f"found the columns {listed(table.columns)}, but the header needs '{name}' once. "
                "A placement problem has the columns id, lower, upper and size."
            )
    if others := [name for name in columns if name and name not in {"id", *MAXIMA}]:
        warnings.warn(f"these columns are ignored: {listed(others)}", stacklevel=1)
    at = {name: i for i, name in enumerate(columns)}
    names: list[str] = []
    cells: list[_Cell] = []
    for number, row in table.rows():
        if len(names) == MAX_BUFFERS:
            raise nn.Error(f"it has more rows than the limit of {MAX_BUFFERS:,} buffers")
        if len(row) > len(columns):
            raise nn.Error(f"row {number} has {len(row)} cells, but the header has {len(columns)}")
        found = {n: row[at[n]].strip() for n in ("id", *MAXIMA) if at.get(n, len(row)) < len(row)}
        names.append(found.get("id", "")[:_LONGEST_CELL] or f"row {number}")
        for column in MAXIMA:
            cells.append(cell := _Cell(number, column, found.get(column, "")))
            if len(cell.text) > _LONGEST_CELL:
                raise _bad_number(cell)
    return names, cells


def _numbers(cells: list[_Cell], delimiter: str) -> list[int]:
    """By the decimal mark that makes every cell a whole number. 1,000 alone could be either."""
    readings: dict[str, list[int]] = {".": [], ",": []}
    for cell in cells:
        for mark in list(readings):
            # Between commas, a point that groups digits is less likely than a fraction.
            unlikely = mark == delimiter and "." in cell.text and "," not in cell.text
            if unlikely or (value := _whole(cell, mark)) is None:
                del readings[mark]
            else:
                readings[mark].append(value)
        if not readings:
            raise _bad_number(cell)
    first, *others = readings.values()
    for other in others:
        for cell, one, another in zip(cells, first, other, strict=True):
            if one != another:
                raise cell.error(f"{cell.text!r} could be {one} or {another}. Write digits alone.")
    return first


def _whole(cell: _Cell, mark: str) -> int | None:
    text = cell.text
    if text.isascii() and text.isdigit():
        value: float | None = int(text)
    else:
        # A spreadsheet that writes an exponent has rounded the number.
        value = parse_number(text, mark) if "e" not in text.lower() else None
    fits = value is not None and 0 <= value <= MAXIMA[cell.column] and value == int(value)
    return int(value or 0) if fits else None


def _bad_number(cell: _Cell) -> nn.Error:
    found = f"{cell.text[:40]!r}" if cell.text else "nothing"
    needed = f"a whole number from 0 to {MAXIMA[cell.column]:,}"
    if "e" in cell.text.lower() and looks_like_number(cell.text[:_LONGEST_CELL]):
        needed = "all its digits, as a number with an exponent may have been rounded"
    return cell.error(f"found {found}, but it needs {needed}")
