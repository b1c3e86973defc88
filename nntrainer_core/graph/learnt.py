"""What a model learns about its data, as values of `[Model]` keys. Each is one line of text."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error


class Names(tuple[str, ...]):
    """Written `cat, dog`, or as a JSON list where that would lose something."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        names = value
        if isinstance(value, str):
            listed = value.lstrip().startswith("[")
            names = _from_json(value) if listed else [name.strip() for name in value.split(",")]
        names = list(names) if isinstance(names, Iterable) else []
        if len(names) < 2 or not all(isinstance(name, str) and name for name in names):
            raise Error(f"found {shown(value)}, but it needs two names or more, such as cat, dog")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise Error(f"{shown(name)} is there {count} times, but each class needs its own name")
        return cls(map(str, names))

    def __str__(self) -> str:
        plain = all(n.isprintable() and n == n.strip() and not {*n} & {*",["} for n in self)
        return ", ".join(self) if plain else json.dumps(self)


class Notes(dict[str, Any]):
    """A JSON object."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        notes = _from_json(value)
        if not isinstance(notes, dict):
            raise Error(f"found {shown(value)}, but it needs a JSON object")
        return cls(notes)

    def __str__(self) -> str:
        return json.dumps(self)


class Scaling(list[dict[str, Any]]):
    """A JSON object for each input, with any of these keys.

    `mean` and `std` broadcast against a sample, and turn it into (x - mean) / std. `pixels` says
    that x runs from 0 to 1, so that unsigned bytes are divided by 255 first.
    """

    statistics: list[tuple[Array, Array] | None]

    @classmethod
    def parse(cls, value: Any) -> Self:
        entries = _from_json(value)
        try:
            scaling = cls(entries)
            scaling.statistics = [_statistics(**entry) for entry in entries]
        except (TypeError, ValueError, OverflowError):
            raise Error(
                f"found {shown(value)}, but it needs an entry for each input, as in "
                '[{"mean": [0.5, 2], "std": [1, 4]}], with every std above 0'
            ) from None
        return scaling

    def has_pixels(self, index: int) -> bool:
        return index < len(self) and bool(self[index].get("pixels"))

    def __str__(self) -> str:
        return json.dumps(self)


def _statistics(
    mean: Any = None, std: Any = None, pixels: bool = False
) -> tuple[Array, Array] | None:
    if mean is None and std is None:
        return None
    with np.errstate(over="ignore"):
        mean, std = np.broadcast_arrays(np.array(mean, np.float32), np.array(std, np.float32))
    if not (np.isfinite(mean) & np.isfinite(std) & (std > 0)).all():
        raise ValueError
    return mean, std


def _from_json(value: Any) -> Any:
    """A Python value goes through JSON too, so that it is the same after a save and a load."""
    try:
        return json.loads(value if isinstance(value, str) else json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"found {shown(value)}, but it needs JSON: {error}") from None
