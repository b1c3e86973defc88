"""Shell patterns for layers and weights, as values of `[Model]` keys."""

import math
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Self

from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error, suggestion

MAX_PATTERNS = 1024


def matches_layer(pattern: str, layer: str) -> bool:
    """Whether it means the whole layer: by its name, or by a backbone or composite around it."""
    return fnmatchcase(layer, pattern) or fnmatchcase(
        f"{layer}/", f"{pattern.removesuffix('/*')}/*"
    )


def no_match(pattern: str, names: Iterable[str], what: str) -> Error:
    """The suggestion may be the end of a name, since a backbone's name is easily left out."""
    names = {name.lower() for name in names}
    ends = {f"*/{name.partition('/')[2]}" for name in names if "/" in name}
    ends |= {f"*/{name.rpartition('/')[2]}" for name in names if "/" in name}
    hint = suggestion(pattern, names | ends)
    if not hint.startswith("Did you mean"):
        hint = suggestion(pattern, names)
    return Error(f"no {what} matches {shown(pattern)}. {hint}")


class Patterns(tuple[str, ...]):
    """Written `head, */bias`. They ignore case, and `none` stands for an empty list."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        listed = _listed(value)
        if not all(
            isinstance(each, str) and each.strip("! ") and "," not in each for each in listed
        ):
            raise Error(f"found {shown(value)}, but it needs patterns, such as head, */bias")
        return cls(re.sub(r"^!\s+", "!", each.strip().lower()) for each in listed)

    def __str__(self) -> str:
        return ", ".join(self)

    def check_start(self) -> None:
        """For a list that starts from nothing."""
        if self and self[0].startswith("!"):
            raise Error(f"{shown(self[0])} has nothing to take from. Write *, {self[0][:40]}")

    def matching(self, layers: Iterable[str], what: str = "layer") -> set[str]:
        """The names that they mean, less those after a `!`. One that means none is an error."""
        self.check_start()
        names, found = list(layers), set[str]()
        for rule in self:
            pattern = rule.removeprefix("!")
            if not (matched := {name for name in names if matches_layer(pattern, name)}):
                raise no_match(pattern, names, what)
            found = found | matched if pattern == rule else found - matched
        return found


class Factors(dict[str, float]):
    """Written `backbone: 0.1, */bias: 2`. The order counts."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        factors = cls()
        try:
            for each in _listed(value.items() if isinstance(value, Mapping) else value):
                text, number = each.split(":") if isinstance(each, str) else each
                (pattern,) = Patterns.parse([text])
                if ":" in pattern or not 0 <= float(number) < math.inf:
                    raise ValueError
                factors.pop(pattern, None)
                factors[pattern] = float(number)
        except (TypeError, ValueError, OverflowError):
            raise Error(
                f"found {shown(value)}, but it needs patterns with factors of at least 0, such as "
                "backbone: 0.1, */bias: 2"
            ) from None
        return factors

    def __str__(self) -> str:
        return ", ".join(f"{pattern}: {factor!r}" for pattern, factor in self.items()) or "none"


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = [] if value.strip().lower() == "none" else value.split(",")
    listed = list(value) if isinstance(value, Iterable) else [value]
    if len(listed) > MAX_PATTERNS:
        raise Error(f"it lists {len(listed):,} patterns, but the limit is {MAX_PATTERNS}")
    return listed
