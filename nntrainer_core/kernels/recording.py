"""Record kernel calls as they run, and later run them again from C. For the core alone."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

from nntrainer_core.kernels._native import ffi, lib
from nntrainer_core.kernels._varying import Formula, Formulas, Varying

__all__ = ["Formulas", "Recording", "Replay", "active", "spoil", "varying"]

T = TypeVar("T", int, float)

active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


class Recording:
    """The kernel calls that one function made. Unless it is `spoiled`, they can stand in for it."""

    def __init__(self, formulas: Formulas) -> None:
        self.formulas = formulas
        self.spoiled = False
        self.calls: list[tuple[Any, ...]] = []  # the fields of struct nnk_recorded
        self.patches: list[tuple[Any, str, Formula]] = []
        self._owners: list[object] = []

    def take(self, function: Callable[[], Any]) -> Any:
        """Run the function, and note its calls."""
        token = active.set(self)
        try:
            return function()
        finally:
            active.reset(token)

    def add(self, kernel: Any, argument_type: Any, fields: dict[str, Any], owner: object) -> Any:
        """Fill a kernel's struct and keep it, with the `owner` of the memory that it points to."""
        changing = {name: each for name, each in fields.items() if type(each) is Varying}
        arguments = ffi.new(argument_type, fields | {k: v.value for k, v in changing.items()})
        self.patches += ((arguments, name, each.formula) for name, each in changing.items())
        self.calls.append((kernel, arguments))
        self._owners += (
            owner,
            [each for each in fields.values() if not isinstance(each, int | float)],
        )
        return arguments

    def expect(self, found: Any, expected: int) -> None:
        """What followed the last call holds only if that call writes `expected` into `found`."""
        self.calls[-1] += found, expected
        self.spoiled |= found[0] != expected

    def spoil(self) -> None:
        self.spoiled = True


def spoil() -> None:
    """Say that what is running depends on more than its kernel calls."""
    if recording := active.get():
        recording.spoil()


def varying(source: Callable[..., T], *arguments: Hashable) -> T:
    """`source(*arguments)`, which a replay will ask for again before its first call."""
    value, recording = source(*arguments), active.get()
    if recording is None:
        return value
    if any(type(argument) is Varying for argument in arguments):
        recording.spoil()
        return value
    formula = recording.formulas.of((source, *arguments), partial(source, *arguments))
    return cast(T, Varying(value, formula, recording.formulas, recording.spoil))


class Replay:
    """Several recordings, to be run in one call of C."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = list(recordings)
        self._origins = [i for i, each in enumerate(recordings) for _ in each.calls]
        self._calls = ffi.new("struct nnk_recorded[]", [c for r in recordings for c in r.calls])
        patches = [patch for recording in recordings for patch in recording.patches]
        needed, waiting = set[Formula](), [formula for _, _, formula in patches]
        while waiting:
            if (formula := waiting.pop()) not in needed:
                needed.add(formula)
                waiting += formula.operands
        places = {f: i for i, f in enumerate(sorted(needed, key=lambda each: each.number))}
        self._formulas = [(f.function, [places[each] for each in f.operands]) for f in places]
        self._patches = [(arguments, name, places[f]) for arguments, name, f in patches]

    def run(self) -> int:
        """Return how many recordings ran as expected. Python must take over at the next."""
        values: list[Any] = []
        try:
            for function, operands in self._formulas:
                if len(operands) == 2:
                    values.append(function(values[operands[0]], values[operands[1]]))
                else:
                    values.append(function(values[operands[0]]) if operands else function())
            for arguments, name, place in self._patches:
                setattr(arguments, name, values[place])
        except (ArithmeticError, TypeError, ValueError):
            return 0
        done = lib.nnk_replay(self._calls, count := len(self._origins))
        return len(self._recordings) if done == count else self._origins[done]
