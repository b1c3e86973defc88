"""The checks and probes that all kinds of plugin share."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Case, Checks, Skipped

GUARD_BYTES = 256


class Rig:
    """Drives one case. Each kind of plugin has its own."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def probe(self) -> None:
        """Raise `nn.Error` if the example does not suit the plugin at all."""
        self.case.make()


class Apart(nn.Planner):
    """Every tensor has its own bytes, between guards."""

    allows_aliasing = False

    def place(self, buffers: Sequence[nn.Buffer]) -> list[int]:
        steps = (buffer.size_bytes + GUARD_BYTES for buffer in buffers)
        return list(accumulate(steps, initial=GUARD_BYTES))[:-1]


class Aliased(Apart):
    """The same, but with every view and in-place offer that is safe taken up."""

    allows_aliasing = True


# For each rewrite that a memory budget can make, a planner that has it made wherever it can be.
_REWRITING = {
    f"sdk_{rewrite}": type("Rewriting", (Apart,), {"exercises": (rewrite,)})
    for rewrite in ("lean", "parts", "recompute", "micro_batch", "swap")
}


def with_probes(app: nn.AppContext) -> nn.AppContext:
    """A copy of a registry that has the planners above."""
    app = app.clone()
    app.register(Apart, "sdk_apart")
    app.register(Aliased, "sdk_aliased")
    for name, planner in _REWRITING.items():
        app.register(planner, name)
    return app


def fingerprint(plugin: object) -> dict[str, Any]:
    """The contents of an object's attributes and of its own classes', for comparing later."""
    own = [cls for cls in type(plugin).__mro__ if not cls.__module__.startswith("nntrainer_core")]
    attributes = {
        f"{cls.__name__}.{name}": value
        for cls in own
        for name, value in vars(cls).items()
        if not name.startswith("__") and name not in ("_properties", "_options")
    }
    attributes |= {f"self.{name}": value for name, value in vars(plugin).items()}
    return {name: _contents(value, 5) for name, value in attributes.items()}


def require_unchanged(plugin: object, before: Mapping[str, Any], method: str) -> None:
    after = fingerprint(plugin)
    for name in sorted({*before, *after}):
        if name not in before or name not in after or before[name] != after[name]:
            raise Broken(f"{method} changed {name}")


def _contents(value: Any, depth: int) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.tobytes()
    if isinstance(value, str | bytes | bytearray | int | float | None):
        return repr(value)
    if isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    if depth and isinstance(value, Mapping):
        return [(repr(key), _contents(item, depth - 1)) for key, item in value.items()]
    if depth and isinstance(value, list | tuple | set | frozenset):
        return [_contents(item, depth - 1) for item in value]
    if depth and not callable(value) and isinstance(inner := getattr(value, "__dict__", 0), dict):
        return _contents(inner, depth - 1)
    return id(value)


COMMON = Checks[Rig]()


@COMMON.add("a value class whose __str__ is not what its parse() reads, or an __init__ of its own")
def properties(rig: Rig) -> None:
    """Properties, given or default, survive being written as text and read back."""
    plugin = rig.case.make()
    declared = plugin.declared_properties()
    if any(declared[name].value_type.is_object for name in plugin.given_properties()):
        raise Skipped("the example gives a Python object, which has no text")
    texts = {name: each.default_text for name, each in declared.items() if each.default_text}
    again = rig.case.cls(**texts | plugin.properties_as_text())
    for name in declared:
        before, after = getattr(plugin, name), getattr(again, name)
        if before != after and _contents(before, 5) != _contents(after, 5):
            raise Broken(f"{name} was {before!r}, and came back as {after!r}")


@COMMON.add("an __init__ of its own that swallows keywords; declare properties as annotations")
def unknown_property(rig: Rig) -> None:
    """A property that was never declared is refused."""
    rig.case.make()
    try:
        rig.case.make(no_such_property="1")
    except nn.Error:
        return
    raise Broken("no_such_property=1 was accepted")


@COMMON.add("a slip in a method's name, which leaves the base class's to run")
def methods(rig: Rig) -> None:
    """No method is named almost like one that the core would call."""
    for name, meant in nn.misspelt_methods(rig.case.cls).items():
        raise Broken(f"it has {name}, but no {meant}")
