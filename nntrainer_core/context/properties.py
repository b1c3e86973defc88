"""Typed properties: one annotation gives parsing, checking, saving and help."""

import operator
import typing
from dataclasses import dataclass
from typing import Any, ClassVar

from nntrainer_core.context.values import ValueType, shown, value_type
from nntrainer_core.errors import Error

REQUIRED: Any = object()  # the default of a property that has none

_COMPARISONS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}


@dataclass(frozen=True)
class Options:
    default: Any = REQUIRED
    help: str = ""
    bounds: tuple[tuple[str, float], ...] = ()


def prop(
    *,
    default: Any = REQUIRED,
    help: str = "",
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> Any:
    """Give a property help text or bounds. Without a default it is required.

    unit: int = nn.prop(help="Width of the output.", at_least=1)
    """
    limits = zip(_COMPARISONS, (at_least, above, at_most, below), strict=True)
    return Options(default, help, tuple((word, x) for word, x in limits if x is not None))


@dataclass(frozen=True)
class Property:
    """One declared property. `owner` is the class that declares it."""

    name: str
    owner: type
    value_type: ValueType
    options: Options

    @property
    def required(self) -> bool:
        return self.options.default is REQUIRED

    @property
    def help(self) -> str:
        return self.options.help

    @property
    def needs(self) -> str:
        """What a value must be, in words: "a whole number, at least 1"."""
        bounds = " and ".join(f"{word} {limit}" for word, limit in self.options.bounds)
        return ", ".join(filter(None, [self.value_type.name, bounds]))

    @property
    def default_text(self) -> str | None:
        """The default as a model file would give it, or None if there is none."""
        default = self.options.default
        return None if self.required or default in (None, ()) else self.value_type.text(default)

    def parse(self, value: Any) -> Any:
        try:
            parsed = self.value_type.parse(value)
        except Error as error:
            raise Error(error.cause, key=self.name) from None
        items = () if parsed is None else parsed if isinstance(parsed, tuple) else (parsed,)
        for word, limit in self.options.bounds:
            if not all(_COMPARISONS[word](item, limit) for item in items):
                raise Error(f"found {shown(value)}, but it needs {self.needs}", key=self.name)
        return parsed


def collect_properties(cls: type) -> dict[str, Property]:
    """The properties of `cls`: its public annotations and those of its bases, less ClassVars."""
    try:
        annotations = typing.get_type_hints(cls)
    except NameError as error:
        raise Error(f"an annotation of {cls.__qualname__} cannot be read: {error}") from error
    properties = {}
    for name, annotation in annotations.items():
        if name.startswith("_") or ClassVar in (annotation, typing.get_origin(annotation)):
            continue
        if name != name.lower():
            raise Error(f"{cls.__qualname__}.{name}: a property's name must be in lower case")
        try:
            kind = value_type(annotation)
        except TypeError as error:
            raise Error(
                f"{cls.__qualname__}.{name}: a property cannot be {annotation}; {error}. "
                "An attribute that is no property starts with an underscore."
            ) from None
        owner = next(base for base in cls.__mro__ if name in _own_annotations(base))
        given = (vars(base).get("_options", {}).get(name) for base in cls.__mro__)
        declared = next(filter(None, given), Options())
        options = Options(getattr(cls, name, REQUIRED), declared.help, declared.bounds)
        properties[name] = Property(name, owner, kind, options)
    return properties


def _own_annotations(cls: type) -> dict[str, Any]:
    return {} if cls is object else cls.__annotations__
