"""How contexts hold arrays of the arena.

Rebinding a name would write nothing into the arena, and say nothing. So in all of these,
assignment copies into the array that is there: `ctx.output = y` means `ctx.output[...] = y`.
"""

from typing import Any, NoReturn, TypeAlias

from numpy.typing import NDArray

from nntrainer_core.errors import PluginError, suggestion

Array: TypeAlias = NDArray[Any]


class Unavailable:
    """Stands where a phase has no array. Any use of it is an error that says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise PluginError(self.reason)

    __getattr__ = __getitem__ = __setitem__ = __len__ = __iter__ = __neg__ = __abs__ = _refuse
    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


class ArrayTuple(tuple[Any, ...]):
    def __setitem__(self, index: int, values: Any) -> None:
        assign(self[index], values)


class ArrayDict(dict[str, Any]):
    def __setitem__(self, name: str, values: Any) -> None:
        assign(self[name], values)

    def __missing__(self, name: str) -> NoReturn:
        raise PluginError(
            f"used {name!r}, which its finalize did not request. {suggestion(str(name), self)}"
        )


class HoldsArrays:
    """For a dataclass whose fields are set once. It has no room for a plugin's own values."""

    __slots__ = ()

    def __setattr__(self, name: str, values: Any) -> None:
        if not hasattr(self, name):
            if not hasattr(type(self), name):
                known = (each for each in dir(type(self)) if not each.startswith("_"))
                hint = suggestion(name, known, otherwise="Keep values in a requested tensor.")
                raise PluginError(f"set ctx.{name}, which a context does not have. {hint}")
            object.__setattr__(self, name, values)
        elif isinstance(current := getattr(self, name), ArrayTuple):
            for target, each in zip(current, values, strict=True):
                assign(target, each)
        else:
            assign(current, values)


def assign(target: Any, values: Any) -> None:
    """None is a result that nobody needs, and `a *= 2` assigns `a` to itself."""
    if target is not None and target is not values:
        target[...] = values
