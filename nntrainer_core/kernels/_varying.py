"""Numbers that change from one step to the next, with the arithmetic that led to them.

While kernel calls are being recorded, the rate, the update count and random keys are `Varying`.
Operators on them build formulas, which a replay works out again and writes into the recorded
arguments. Any other use, such as a comparison or `math.sqrt`, gets the plain value, and then the
recording would not hold for another step, so it is spoiled.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Formula:
    """`function` of its operands' values. Operands have lower numbers than their users."""

    number: int
    function: Callable[..., Any]
    operands: tuple["Formula", ...]


class Formulas:
    """Gives equal formulas one identity, so that all weights share Adam's bias correction."""

    def __init__(self) -> None:
        self._known: dict[object, Formula] = {}

    def of(self, key: object, function: Callable[..., Any], *operands: Formula) -> Formula:
        return self._known.setdefault(key, Formula(len(self._known), function, operands))


def _traced(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Varying", *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if not all(type(other) in (int, float, Varying) for other in others):
            return function(*map(_frozen, operands))
        varying = [self.lifted(each) for each in operands]
        formulas = [each.formula for each in varying]
        formula = self.formulas.of((function, *formulas), function, *formulas)
        value = function(*(each.value for each in varying))
        return Varying(value, formula, self.formulas, self.spoil)

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _traced(function), _traced(function, reflected=True)


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **keywords: function(*map(_frozen, operands), **keywords)


def _frozen(number: Any) -> Any:
    if type(number) is not Varying:
        return number
    number.spoil()
    return number.value


class Varying:
    """It is no subclass of int or float, which C functions would read without asking it."""

    __slots__ = ("formula", "formulas", "spoil", "value")

    def __init__(
        self, value: Any, formula: Formula, formulas: Formulas, spoil: Callable[[], None]
    ) -> None:
        self.value, self.formula, self.formulas, self.spoil = value, formula, formulas, spoil

    def lifted(self, value: Any) -> "Varying":
        if type(value) is Varying:
            return value
        formula = self.formulas.of(repr(value), lambda: value)
        return Varying(value, formula, self.formulas, self.spoil)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that it passes a kernel's `isinstance(key, int)`."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(_frozen(self), name)

    def __array__(self, *_: object, **__: object) -> Any:
        return np.asarray(_frozen(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        """NumPy promotes a Python number otherwise than an array that holds it."""
        return getattr(ufunc, method)(*map(_frozen, operands), **keywords)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __neg__, __pos__, __abs__ = _traced(operator.neg), _traced(operator.pos), _traced(abs)
    __invert__ = _traced(operator.invert)

    __bool__, __int__, __float__ = _untraced(bool), _untraced(int), _untraced(float)
    __index__, __round__, __hash__ = _untraced(operator.index), _untraced(round), _untraced(hash)
    __divmod__, __repr__, __format__ = _untraced(divmod), _untraced(repr), _untraced(format)
    __eq__, __ne__ = _untraced(operator.eq), _untraced(operator.ne)
    __lt__, __le__ = _untraced(operator.lt), _untraced(operator.le)
    __gt__, __ge__ = _untraced(operator.gt), _untraced(operator.ge)
