"""Turn a library's `nn_type` into an ordinary subclass of `Layer` or `Loss`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from nntrainer_core.app_context.native import abi
from nntrainer_core.app_context.native.finalizing import run_finalize
from nntrainer_core.app_context.native.running import bound_run
from nntrainer_core.context import InitContext, Layer, Loss, RunContext, prop
from nntrainer_core.context.values import value_type
from nntrainer_core.errors import Error, located
from nntrainer_core.kernels._plugin_host import run_phase

_KINDS: dict[int, type[Layer]] = {0: Layer, 1: Loss}
_PROPERTY_TYPES: dict[int, type] = {1: int, 2: float, 3: bool, 4: str, 5: Path}
_BOUNDS = ("at_least", "above", "at_most", "below")
_METHODS = {
    "forward": "forward",
    "gradient": "calc_gradient",
    "derivative": "calc_derivative",
    "backward": "backward",
}


def make_class(described: abi.Type, property_size: int, file: Path) -> type[Layer]:
    _check(described)
    base = _KINDS[described.kind]
    annotations: dict[str, type] = {}
    # With the file for its module, a type is shown with its file wherever types are listed.
    members: dict[str, Any] = {"__module__": str(file), "__doc__": abi.text(described.doc)}
    for each in _properties(described.properties, property_size):
        name = abi.text(each.name)
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise Error(f"{name!r} cannot name a property: use lower-case letters, digits and _")
        if name in annotations or name == "type" or hasattr(base, name):
            raise Error(f"it cannot declare the property '{name}': that name is taken")
        with located(None, name):
            annotations[name], members[name] = _declared(each)
    members["__annotations__"] = annotations
    names = tuple(annotations)
    members["finalize"] = _finalize_method(described, base, names)
    for phase, method in _METHODS.items():
        if function := getattr(described, phase):
            members[method] = _phase_method(function, names)
    if described.logits_of:
        members["logits_of"] = abi.text(described.logits_of)
    words = re.split(r"[_.\-]", abi.text(described.name))
    cls: type[Layer] = type("".join(word.capitalize() for word in words), (base,), members)
    for name in names:
        if not (declared := cls.declared_properties()[name]).required:
            declared.parse(declared.options.default)
    return cls


def _check(described: abi.Type) -> None:
    if not re.fullmatch(r"\w[\w.\-]*", abi.text(described.name)):
        raise Error("it needs a name of letters, digits and - _ .")
    if described.kind not in _KINDS:
        raise Error(f"its kind is {described.kind}, but must be NN_LAYER or NN_LOSS")
    if not described.forward:
        raise Error("it has no forward function")
    if described.backward and (described.gradient or described.derivative):
        raise Error("it has backward, so its gradient and derivative would never run")
    allowed = (None, b"softmax", b"sigmoid") if _KINDS[described.kind] is Loss else (None,)
    if described.logits_of not in allowed:
        raise Error('logits_of is for a loss, and is "softmax" or "sigmoid"')


def _properties(address: int | None, size: int) -> Iterator[abi.Property]:
    for at in count(address, size) if address else ():
        if (each := abi.read(abi.Property, at, size)).name is None:
            return
        yield each


def _declared(described: abi.Property) -> tuple[type, Any]:
    """The annotation and the value that the property would have in a class written in Python."""
    if described.type not in _PROPERTY_TYPES:
        raise Error(
            f"its type is {described.type}, but must be NN_INT, NN_FLOAT, NN_BOOL, NN_TEXT or "
            "NN_PATH"
        )
    kind = _PROPERTY_TYPES[described.type]
    parse = value_type(kind).parse
    given = {key: abi.text(text) for key in _BOUNDS if (text := getattr(described, key))}
    if given and kind not in (int, float):
        raise Error("only a number can have bounds")
    options = prop(help=abi.text(described.help), **{k: parse(v) for k, v in given.items()})
    if described.default_text is not None:
        options = replace(options, default=parse(abi.text(described.default_text)))
    return kind, options


def _values(layer: Layer, names: tuple[str, ...]) -> Any:
    """A layer's properties as an array of `nn_value`."""
    values = (abi.Value * len(names))()
    for name, slot in zip(names, values, strict=True):
        value = getattr(layer, name)
        if isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise Error(f"found {value}, but it needs a number that fits in 64 bits", key=name)
            slot.integer = value
        if isinstance(value, int | float):
            slot.number = value
        elif b"\0" in (encoded := os.fsencode(value)):
            raise Error("found a NUL character, which text for C cannot hold", key=name)
        else:
            slot.text = encoded
    return values


def _finalize_method(
    described: abi.Type, base: type[Layer], names: tuple[str, ...]
) -> Callable[[Layer, InitContext], None]:
    most = described.max_inputs or 1

    def finalize(self: Layer, ctx: InitContext) -> None:
        if (found := len(ctx.input_shapes)) > most:
            takes = "one" if most == 1 else f"at most {most}"
            raise Error(f"found {found} inputs, but this layer takes {takes}", key="input_layers")
        values = _values(self, names)
        if described.finalize:
            vars(self)["_kept"] = run_finalize(described.finalize, ctx, values)
        else:
            base.finalize(self, ctx)

    return finalize


def _phase_method(function: int, names: tuple[str, ...]) -> Callable[[Layer, RunContext], None]:
    def constants(layer: Layer) -> tuple[Any, bytes]:
        return _values(layer, names), vars(layer).get("_kept", b"")

    def phase(self: Layer, ctx: RunContext) -> None:
        run_phase(function, bound_run(self, ctx, constants), ctx.random_key())

    return phase
