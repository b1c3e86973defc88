"""Sizes of memory, as people type and read them."""

import math
import re
from dataclasses import dataclass
from typing import Self

from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgt])(i?)(b?)|b|bytes?)?")
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


@dataclass(frozen=True)
class Budget:
    """The most that the arena may take. None for `size_bytes` asks for the least that will do."""

    size_bytes: int | None

    @classmethod
    def parse(cls, value: object) -> Self | None:
        """`MB` is a million bytes, and `MiB` and a bare `M` are 2^20. A number alone is bytes."""
        if isinstance(value, cls):
            return value
        is_huge = isinstance(value, int) and value.bit_length() > 64
        text = "" if is_huge else str(value).strip().lower()
        if text == "none":  # to lift the budget that a file has
            return None
        if text in ("min", "minimum"):
            return cls(None)
        if match := _SIZE.fullmatch(text):
            number, prefix, binary, b = match.groups()
            unit = (1000 if b and not binary else 1024) ** (
                "kmgt".index(prefix) + 1 if prefix else 0
            )
            whole, _, decimals = number.partition(".")
            size_bytes, rest = divmod(int(whole + decimals) * unit, 10 ** len(decimals))
            if size_bytes and (prefix or not rest):
                return cls(size_bytes)
        raise Error(
            f"found {shown(value)}, but it needs a size such as 64MiB, 64 MB or 0.5g, a whole "
            "number of bytes, or min"
        )

    def __str__(self) -> str:
        if self.size_bytes is None:
            return "min"
        power = max(i for i in range(len(_UNITS)) if self.size_bytes % 1024**i == 0)
        return f"{self.size_bytes // 1024**power}{_UNITS[power] if power else ''}"


def size_text(size_bytes: int, *, round_up: bool = False) -> str:
    """To a tenth of its unit. Rounded up, it is safe to type back as a budget."""
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    if not power:
        return f"{size_bytes} B"
    tenths = size_bytes * 10 / 1024**power
    return f"{(math.ceil(tenths) if round_up else tenths) / 10:.1f} {_UNITS[power]}"
