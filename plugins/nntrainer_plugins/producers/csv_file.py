"""A table in a text file: RFC 4180, and what spreadsheets make of it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import BinaryIO

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import folded
from nntrainer_plugins.producers.csv_numbers import looks_like_number

MAX_LINE_CHARACTERS = 4_000_000
# Where two split the rows equally well the earlier wins, as a comma may be part of a number.
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ","}

_HEAD_ROWS, _HEAD_CHARACTERS = 100, 1_000_000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells


class Table:
    """The rows of a file, less empty ones and whatever lies above the header.

    `columns` are the header's names, or without a header the numbers from 1. `wanted` are names
    that a header is expected to have.
    """

    def __init__(
        self,
        file: BinaryIO,
        encoding: str,
        delimiter: str | None,
        header: bool | None,
        wanted: Sequence[str],
        *,
        fixed_encoding: bool = False,
    ) -> None:
        self._text = io.TextIOWrapper(file, encoding, newline="")
        self._encoding, self._fixed_encoding = encoding, fixed_encoding
        self._first_row = 1
        if hint := _EXCEL_HINT.fullmatch(next(self._lines(), "")):
            self._first_row, delimiter = 2, delimiter or hint[1]
        self.delimiter = delimiter or max(DELIMITERS.values(), key=self._merit)
        head = self._head(self.delimiter)
        if not head:
            next(self.rows(), None)  # to report why, if it cannot be parsed
            raise nn.Error("it holds no rows")
        width = _usual_width(head)
        at = _named_row(head, wanted) if header is not False else None
        if at is None:
            at = _first_full_row(head, width)
            header = _is_header(head[at:]) if header is None else header
        else:
            header = True
        number, cells = head[at]
        self.has_header = header
        self.columns = cells if header else [str(i + 1) for i in range(max(width, len(cells)))]
        self._first_row = number + header

    def rows(self) -> Iterator[Row]:
        return self._rows(self.delimiter)

    def _lines(self) -> Iterator[str]:
        self._text.seek(0)
        try:
            while line := self._text.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise nn.Error(
                        f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                    )
                if "\0" in line:
                    raise UnicodeError
                yield line
        except UnicodeError:
            choice = ", or give its encoding, such as cp1252 or utf-16"
            raise nn.Error(
                f"it is not text in {self._encoding.removesuffix('-sig')}. Save it as CSV in "
                f"UTF-8{'' if self._fixed_encoding else choice}."
            ) from None

    def _rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        reader = csv.reader(
            self._lines(), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells and number >= self._first_row:
                    yield number, cells
        except csv.Error as error:
            raise _Unparsable(f"row {number + 1}: {error}. Look at its quotes.") from None

    def _head(self, delimiter: str) -> list[Row]:
        head, characters = [], 0
        try:
            for number, cells in islice(self._rows(delimiter, strict=False), _HEAD_ROWS):
                head.append((number, [cell.strip() for cell in cells]))
                characters += len(cells) + sum(map(len, cells))
                if characters > _HEAD_CHARACTERS and len(head) > 5:
                    break
        except _Unparsable:
            pass  # it may be the wrong delimiter, and `rows` reports it if not
        return head

    def _merit(self, delimiter: str) -> tuple[bool, float, int]:
        """The right one splits most rows, and leaves the largest share of cells that are numbers.

        A file of one column counts as split by commas.
        """
        head = self._head(delimiter)
        split = [cells for _, cells in head if len(cells) > 1]
        if 2 * len(split) < len(head) or not split:
            return False, 0, delimiter == ","
        cells = [cell for row in split[-20:] for cell in row[:50] if cell]
        return True, sum(map(looks_like_number, cells)) / max(len(cells), 1), len(split)


class _Unparsable(nn.Error):
    pass


def _usual_width(head: Sequence[Row]) -> int:
    """How many columns are in use, going by the last rows where titles are as many as data."""
    return Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]


def _named_row(head: Sequence[Row], wanted: Sequence[str]) -> int | None:
    """A name that is a number may be a column's position, so it proves no header."""
    names = set(map(folded, wanted))
    if all(map(looks_like_number, names)):
        return None
    found = (i for i, (_, cells) in enumerate(head) if names <= set(map(folded, cells)))
    return next(found, None)


def _first_full_row(head: Sequence[Row], width: int) -> int:
    """The first that is no title or note, which are short and start with words."""
    for i, (_, cells) in enumerate(head):
        filled = [cell for cell in cells if cell]
        if len(cells) >= width and len(filled) >= min(width, 2):
            return i
        if looks_like_number(filled[0]) or 2 * sum(map(looks_like_number, filled)) > len(filled):
            return i
    return 0


def _is_header(rows: Sequence[Row]) -> bool:
    number, cells = rows[0]
    numbers = [cell for cell in cells if looks_like_number(cell)]
    if not numbers:
        return True
    below = rows[1][1] if len(rows) > 1 else []
    words_over_numbers = any(
        cell and not looks_like_number(cell) and looks_like_number(under)
        for cell, under in zip(cells, below, strict=False)
    )
    counting = len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]
    if words_over_numbers or counting:
        raise nn.Error(
            f"row {number} ({', '.join(cells[:6]):.80}) could be the header or a sample. "
            "Say which with header = true or false."
        )
    return False
