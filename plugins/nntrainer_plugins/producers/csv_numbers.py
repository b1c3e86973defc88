"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1234,5, 1.234,5 and 1 234,5."""

import re
from collections.abc import Iterable

import nntrainer_core as nn

MARKS = {"point": ".", "comma": ","}

_LARGEST = 3.4028234e38  # float32's
_TRUTHS = {"true": 1.0, "false": 0.0}
_PLAIN_SIGNS = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other} '])\d{{3}}(?:(?P=group)\d{{3}})*"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    return re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse_number(cell: str, mark: str) -> float | None:
    """None for what is no number with this decimal mark, or too large a one for float32."""
    text = cell.strip().translate(_PLAIN_SIGNS)
    if not (match := _PATTERNS[mark].fullmatch(text)):
        return _TRUTHS.get(text.lower())
    value = float((text.replace(match["group"], "") if match["group"] else text).replace(",", "."))
    return value if abs(value) <= _LARGEST else None


def parse_plain(cells: list[str], mark: str) -> list[float] | None:
    """A quick way for the usual row. None leaves the row to `parse_number`."""
    text = "".join(cells)
    if not text.isascii() or "_" in text or (mark == "," and "." in text):
        return None
    try:
        values = list(map(float, cells if mark == "." else [c.replace(",", ".") for c in cells]))
    except ValueError:
        return None
    return values if sum(map(abs, values)) <= _LARGEST else None


def looks_like_number(cell: str) -> bool:
    text = cell.strip().translate(_PLAIN_SIGNS)
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def decimal_mark(cells: Iterable[tuple[str, str]], *, points_may_group: bool) -> str:
    """The mark of the first number that can be read only one way. Cells come with their places."""
    doubt = None
    for place, cell in cells:
        readings = [mark for mark in ".," if parse_number(cell, mark) is not None]
        if len(readings) == 1:
            return readings[0]
        if readings and not doubt and ("," in cell or points_may_group):
            doubt = f"{place}: {cell.strip()!r}"
    if doubt:
        raise nn.Error(
            f"{doubt} could have decimals or thousands, and no other number tells which. "
            "Set decimal = point or comma."
        )
    return "."
