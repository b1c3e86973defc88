"""Keys of `[Model]` that plugins declare."""

from collections.abc import Mapping
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import calling
from nntrainer_core.errors import Error, suggestion
from nntrainer_core.graph import ModelKeys, Settings


def owner_of_key(key: str, app: AppContext) -> str | None:
    """The type that a key would belong to, from the names alone, so that nothing is imported."""
    names = (provider.name for provider in app.providers(ModelKeys.plugin_group))
    return max((n for n in names if f"{key.lower()}_".startswith(f"{n}_")), key=len, default=None)


def provider_of_key(key: str, app: AppContext) -> str:
    if (name := owner_of_key(key, app)) is None:
        types = (each.name for each in app.providers(ModelKeys.plugin_group))
        hint = suggestion(key, {*Settings.declared_properties(), *types})
        raise Error(f"there is no such property. {hint}", key=key)
    return name


def split_keys(
    values: Mapping[str, Any], app: AppContext
) -> tuple[dict[str, Any], dict[str, ModelKeys]]:
    """The core's own keys, and by the name of its type each plugin that the others call for."""
    declared = Settings.declared_properties()
    own = {key: value for key, value in values.items() if key.lower() in declared}
    theirs: dict[str, dict[str, Any]] = {}
    for key in (key for key in values if key not in own):
        theirs.setdefault(provider_of_key(key, app), {})[key] = values[key]
    return own, {name: _created(name, theirs[name], app) for name in sorted(theirs)}


def _created(name: str, values: Mapping[str, Any], app: AppContext) -> ModelKeys:
    cls = app.find(ModelKeys, name)
    for key in cls.declared_properties():
        if key in Settings.declared_properties() or owner_of_key(key, app) != name:
            raise Error(
                f"{cls.__name__} declares the key '{key}', but as the type '{name}' it may have "
                f"only {name} and {name}_..., and none that belongs to another"
            )
    with app.naming_sources(), calling(cls, "__init__"):
        return cls(**values)
