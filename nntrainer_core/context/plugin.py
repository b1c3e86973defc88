"""What every kind of plugin shares."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from nntrainer_core.context.example import Example
from nntrainer_core.context.properties import REQUIRED, Options, Property, collect_properties
from nntrainer_core.errors import Error, Place, PluginError, located, suggestion

API_VERSION = 1


class Configurable:
    """An object made of typed properties, which are its annotated class attributes.

    The constructor takes them as keywords, each a Python value or INI text.
    """

    _options: ClassVar[dict[str, Options]]
    _properties: ClassVar[dict[str, Property]]
    _place: Place | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._options = {k: v for k, v in vars(cls).items() if isinstance(v, Options)}
        for name, options in cls._options.items():
            if options.default is REQUIRED and not any(hasattr(b, name) for b in cls.__bases__):
                delattr(cls, name)
            else:
                setattr(cls, name, options.default)

    def __init__(self, /, **values: Any) -> None:
        self._assign(values)
        for name, declared in self.declared_properties().items():
            if declared.required and name not in vars(self):
                raise Error(f"no value was given, and it needs {declared.needs}", key=name)
        self.validate()

    def validate(self) -> None:
        """Override to check properties against each other. Raise `nn.Error(..., key=...)`."""

    @classmethod
    def declared_properties(cls) -> Mapping[str, Property]:
        if "_properties" not in vars(cls):
            cls._properties = collect_properties(cls)
        return cls._properties

    def given_properties(self) -> dict[str, Any]:
        """The properties that were set, as opposed to left at their defaults."""
        declared = self.declared_properties()
        return {name: value for name, value in vars(self).items() if name in declared}

    def properties_as_text(self) -> dict[str, str]:
        """The given properties as a model file holds them. The constructor takes them back."""
        texts = {}
        for name, value in self.given_properties().items():
            declared = self.declared_properties()[name]
            with located(self._place or Place(), name):
                if value is not None and not (isinstance(value, tuple) and not value):
                    texts[name] = declared.value_type.text(value)
                elif value != declared.options.default:
                    raise Error(f"{value} cannot be written to a model file")
        return texts

    def with_properties(self, /, **values: Any) -> Self:
        """A copy with some properties changed."""
        changed = copy.copy(self)
        changed._assign(values)
        changed.validate()
        return changed

    def _assign(self, values: Mapping[str, Any]) -> None:
        declared = self.declared_properties()
        for key, value in values.items():
            if key.lower() not in declared:
                raise Error(f"there is no such property. {suggestion(key, declared)}", key=key)
            setattr(self, key.lower(), value)

    def __setattr__(self, name: str, value: Any) -> None:
        declared = self.declared_properties().get(name)
        super().__setattr__(name, declared.parse(value) if declared else value)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.given_properties().items())
        return f"{type(self).__name__}({given})"


class Plugin(Configurable):
    """The base of every kind. A new kind is a subclass that sets the two names below."""

    plugin_kind: ClassVar[str]  # "layer"
    plugin_group: ClassVar[str]  # "nntrainer.layers", the group of its entry points
    api_version: ClassVar[int] = 1  # the oldest plugin API that the type can run on
    examples: ClassVar[Sequence[Example]] = ()  # the cases that `nntrainer check` runs


class Computing(Plugin):
    """What layers and optimizers share."""

    # True if its steps do nothing but call `nn.kernels`, the same ones each time, so that they may
    # be recorded once and replayed from C. A subclass may add to them, so it must say so again.
    replayable: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = vars(cls).get("replayable", False)


def place_of(described: Configurable) -> Place | None:
    """Where an object was described, if it is part of a model."""
    return described._place


def set_place(described: Configurable, place: Place) -> None:
    described._place = place


def misspelt_methods(cls: type) -> dict[str, str]:
    """Methods that nothing will call, each with the one of its kind that it nearly is."""
    import difflib

    bases = [base for base in cls.__mro__ if base.__module__.startswith("nntrainer_core.")]
    offered = {name for base in bases for name, value in vars(base).items() if callable(value)}
    own = {n for c in cls.__mro__[:-1] if c not in bases for n, v in vars(c).items() if callable(v)}
    found = {}
    for name in sorted(own - offered):
        nearest = difflib.get_close_matches(name, offered - own, n=1, cutoff=0.85)
        if nearest and not name.startswith("_"):
            found[name] = nearest[0]
    return found


class calling:
    """Turn whatever a plugin's method raises into an `Error` that names its place."""

    __slots__ = ("_method", "_plugin")

    def __init__(self, plugin: Configurable | type[Plugin], method: str | None) -> None:
        self._plugin, self._method = plugin, method

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if not isinstance(raised, Exception):
            return
        plugin, error = self._plugin, raised
        cls = plugin if isinstance(plugin, type) else type(plugin)
        if not isinstance(error, Error):
            error = PluginError(f"raised {type(raised).__name__}: {raised}")
        if error.place is None and not isinstance(plugin, type):
            error.place = place_of(plugin)
        if isinstance(error, PluginError) and error.plugin_class is None:
            error.plugin_class = cls
            error.cause = f"{'.'.join(filter(None, [cls.__name__, self._method]))} {error.cause}"
            for name, meant in misspelt_methods(cls).items():
                error.cause = f"{error.cause.rstrip('.')}. Should its {name} be {meant}?"
        if error is not raised:
            raise error from raised
