"""From C's arguments to Python's, and from Python's exceptions to C's codes."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NewType

import nntrainer_core as nn
from nntrainer_capi._native import ffi, lib
from nntrainer_capi.failures import c_text, report
from nntrainer_capi.handles import Handled, Pointer, held

Properties = NewType("Properties", dict[str, Any])

USER_DATA = "user_data"
# A bar that no key follows is part of a value, such as a path.
_BETWEEN_PROPERTIES = re.compile(r"\|(?=\s*+[\w.]++\s*+=|\s*+\Z)")


class Out:
    """Where C wants a result."""

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer

    def set(self, value: Any) -> None:
        self.pointer[0] = value.handle() if isinstance(value, Handled) else value

    def set_text(self, text: str) -> None:
        if not (copy := lib.nnc_copy(c_text(text))):
            raise MemoryError
        self.set(copy)


def exported(function: Callable[..., None]) -> None:
    """Serve the header's function of the same name. The annotations say how to read arguments.

    A `Handled` one is held for the length of the call. `str`, `Path` and `Out` cannot be NULL.
    """
    parameters = [(p.name, p.annotation) for p in inspect.signature(function).parameters.values()]

    def call(*arguments: Any) -> int:
        try:
            with ExitStack() as stack:
                given = zip(parameters, arguments, strict=True)
                function(*(_read(name, kind, value, stack) for (name, kind), value in given))
        except BaseException as error:
            return report(error)
        return 0

    ffi.def_extern(name=f"py_{function.__name__}", error=lib.ML_ERROR_UNKNOWN)(call)


def text(pointer: Pointer) -> str:
    return os.fsdecode(ffi.string(pointer))


def enum_name(enum: str, value: int, prefix: str) -> str:
    """An enumerator's name after its prefix, in lower case."""
    name: str = ffi.typeof(enum).elements.get(value, "UNKNOWN")
    if name.endswith("UNKNOWN"):
        raise nn.Error(f"found {int(ffi.cast('int', value))}, but it needs one of {prefix}*")
    return name.removeprefix(prefix).lower()


def _read(name: str, kind: Any, value: Any, stack: ExitStack) -> Any:
    if kind is Properties:
        return _properties(takewhile(bool, (value[i] for i in count())))
    if kind in (str, Path, Out):
        if not value:
            raise nn.Error("it cannot be NULL", key=name)
        return Out(value) if kind is Out else kind(text(value))
    if isinstance(kind, type) and issubclass(kind, Handled):
        return stack.enter_context(held(value, kind))
    return value


def _properties(arguments: Iterator[Pointer]) -> dict[str, Any]:
    """Text by key. Only `user_data` has a pointer as its value."""
    properties: dict[str, Any] = {}
    for argument in map(text, arguments):
        if argument.strip().lower() == USER_DATA:
            if (pointer := next(arguments, None)) is None:
                raise nn.Error("a pointer that is not NULL must follow it", key=USER_DATA)
            properties[USER_DATA] = ffi.cast("void *", pointer)
            continue
        for piece in filter(str.strip, _BETWEEN_PROPERTIES.split(argument)):
            key, _, value = (part.strip() for part in piece.partition("="))
            if not key or not value:
                raise nn.Error(f"found {piece[:60]!r}, but a property needs to be key=value")
            if key.lower() == USER_DATA:
                raise nn.Error('pass "user_data" and the pointer as two arguments', key=USER_DATA)
            properties[key.lower()] = value
    return properties
