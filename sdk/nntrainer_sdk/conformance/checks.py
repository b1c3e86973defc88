"""What a check is, what it works on, and how it compares."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

import nntrainer_core as nn

R = TypeVar("R")

Values = dict[str, nn.Array]


class Broken(AssertionError):
    """A promise does not hold. The message says where, and by how much."""


class Unverifiable(Broken):
    """The check fails without having found a fault, so no usual cause applies."""


class Skipped(Exception):
    """The check cannot judge this case. The message is the reason."""


class Case:
    """A plugin's class with one example, a registry that knows it, and a folder for its files."""

    def __init__(self, cls: type[nn.Plugin], example: nn.Example, app: nn.AppContext) -> None:
        self.cls = cls
        self.example = example
        self.app = app

    @cached_property
    def directory(self) -> Path:
        path = tempfile.mkdtemp(prefix="nntrainer-check-")
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return Path(path)

    @cached_property
    def properties(self) -> dict[str, Any]:
        setup = self.example.setup
        return {**self.example.properties, **((setup and setup(self.directory)) or {})}

    def make(self, **extra: Any) -> Any:
        return self.cls(**self.properties | extra)


@dataclass(frozen=True)
class Check(Generic[R]):
    """One promise. `run` raises `Broken` or `Skipped`, or returns, maybe with a remark."""

    name: str
    promise: str
    usual_cause: str
    run: Callable[[R], str | None]
    applies: Callable[[R], object]


class Checks(Generic[R]):
    """The checks of one kind of plugin, in the order in which they are defined."""

    def __init__(self, *inherited: Check[Any]) -> None:
        self._checks: list[Check[R]] = list(inherited)

    def add(
        self, usual_cause: str, when: Callable[[R], object] = lambda _: True
    ) -> Callable[[Callable[[R], str | None]], Check[R]]:
        """Make a check of a function. Its name is the check's, and its docstring the promise."""

        def decorate(run: Callable[[R], str | None]) -> Check[R]:
            promise = " ".join((run.__doc__ or "").split())
            self._checks.append(Check(run.__name__, promise, usual_cause, run, when))
            return self._checks[-1]

        return decorate

    def __iter__(self) -> Iterator[Check[R]]:
        return iter(self._checks)


def compare(
    found: Mapping[str, nn.Array],
    expected: Mapping[str, nn.Array],
    situation: str,
    *,
    tolerance: float = 0.0,
) -> None:
    """Require each of `found` to equal its namesake: exactly, or within a share of its scale."""
    for name, values in found.items():
        wanted = expected[name]
        if values.shape != wanted.shape:
            raise Broken(f"{situation}, {name} has the shape {values.shape}, not {wanted.shape}")
        # A sum that cancels is near zero, but keeps the rounding of its terms, which are near 1.
        allowed = tolerance * max(float(np.abs(wanted).max(initial=0)), 1.0)
        with np.errstate(invalid="ignore", over="ignore"):
            error = np.abs(values.astype(np.float64) - wanted)
        if (wrong := ~(error <= allowed)).any():
            at = index_of(int(np.nan_to_num(error, nan=np.inf).argmax()), values.shape)
            raise Broken(
                f"{situation}, {name} differs in {wrong.sum()} of {wrong.size} values: "
                f"at {list(at)} it is {values[at]:.7g}, not {wanted[at]:.7g}"
            )


def same(found: Mapping[str, nn.Array], expected: Mapping[str, nn.Array]) -> bool:
    return all(np.array_equal(values, expected[name]) for name, values in found.items())


def require_finite(found: Mapping[str, nn.Array], situation: str) -> None:
    for name, values in found.items():
        if (wrong := ~np.isfinite(values)).any():
            at = index_of(int(wrong.argmax()), values.shape)
            raise Broken(
                f"{situation}, {name} is not finite in {wrong.sum()} of {wrong.size} values: "
                f"at {list(at)} it is {values[at]}"
            )


def index_of(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))
