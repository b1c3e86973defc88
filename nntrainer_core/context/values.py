"""How a property's annotation reads Python values and INI text, and writes text back."""

import math
import operator
import os
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, SupportsIndex

import numpy as np

from nntrainer_core.errors import Error, suggestion
from nntrainer_core.tensor import Shape


@dataclass(frozen=True)
class ValueType:
    """`name` completes the sentence "it needs ...". `parse` raises `Error` for a bad value."""

    name: str
    parse: Callable[[Any], Any]
    text: Callable[[Any], str] = str

    @property
    def is_object(self) -> bool:
        """Whether values are Python objects, which no file can hold."""
        return self.text is _unwritable


def value_type(annotation: Any) -> ValueType:
    """The reader and writer for an annotation. Raises `TypeError` for one that has none."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if origin is Literal:
        return _choice(arguments)
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and _NONE in arguments:
        inner = value_type(next(kind for kind in arguments if kind is not _NONE))
        return ValueType(inner.name, lambda v: v if v is None else inner.parse(v), inner.text)
    if origin is tuple and len(set(arguments) - {...}) == 1:
        return _sequence(arguments[0], None if ... in arguments else len(arguments))
    if isinstance(annotation, type) and hasattr(annotation, "parse"):
        return ValueType(f"a {annotation.__name__.lower()}", annotation.parse)
    raise TypeError(
        "use int, float, bool, str, Path, Literal[...], tuple[T, ...], T | None, object, "
        "or a class with a parse() class method"
    )


def shown(value: object) -> str:
    """A value as it is quoted in a message: short, however large it is."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _scalar(name: str, read: Callable[[Any], Any], text: Callable[[Any], str] = str) -> ValueType:
    def parse(value: Any) -> Any:
        try:
            return read(value)
        except (TypeError, ValueError, KeyError, OverflowError):
            raise Error(f"found {shown(value)}, but it needs {name}") from None

    return ValueType(name, parse, text)


def _integer(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    number = int(value) if isinstance(value, str) else operator.index(value)
    # Room for any seed, while products of a few such numbers still convert to floats and to text.
    if number.bit_length() > 128:
        raise Error("the number is too large: the limit is 2^128")
    return number


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise TypeError
    if not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _boolean(value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    word = str(value).strip().lower()
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[word]


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _path(value: Any) -> Path:
    if not os.fspath(value) or "\0" in os.fspath(value):
        raise ValueError
    return Path(os.path.expanduser(value))


def _unwritable(value: object) -> str:
    raise Error(f"a Python object ({type(value).__name__}) cannot be written to a model file")


def _choice(choices: tuple[Any, ...]) -> ValueType:
    by_text = {str(choice).lower(): choice for choice in choices}

    def parse(value: Any) -> Any:
        text = str(value).strip().lower()
        if text not in by_text:
            raise Error(f"{shown(value)} is not one of its choices. {suggestion(text, by_text)}")
        return by_text[text]

    return ValueType(f"one of {', '.join(by_text)}", parse)


def _sequence(annotation: Any, length: int | None) -> ValueType:
    """A comma-separated list. Where the length is fixed, one value stands for all of them."""
    item = value_type(annotation)
    name = f"{length or 'a list of'} values, each {item.name}"

    def parse(value: Any) -> tuple[Any, ...]:
        parts: list[Any] = [value]
        if isinstance(value, str):
            parts = [part.strip() for part in value.strip().strip("[]").split(",")]
        elif isinstance(value, Iterable) and not isinstance(value, annotation_class):
            parts = list(value)
            if annotation is Shape and all(isinstance(part, SupportsIndex) for part in parts):
                parts = [value]  # (3, 32, 32) is one shape, not three
        if length and len(parts) == 1:
            parts *= length
        if length and len(parts) != length:
            raise Error(f"found {shown(value)}, but it needs {name}")
        return tuple(item.parse(part) for part in parts)

    annotation_class = annotation if isinstance(annotation, type) else ()
    return ValueType(name, parse, lambda values: ",".join(map(item.text, values)))


_NONE = type(None)
_SCALARS: dict[Any, ValueType] = {
    int: _scalar("a whole number", _integer),
    float: _scalar("a finite number", _number, repr),
    bool: _scalar("true or false", _boolean, lambda value: str(value).lower()),
    str: _scalar("text", _string),
    Path: _scalar("a path", _path),
    object: ValueType("a Python object", lambda value: value, _unwritable),
}
