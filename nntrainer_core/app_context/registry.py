"""Types by name. Names come from metadata; a module is imported when its type is first used."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import importlib_metadata
import pluggy

from nntrainer_core.app_context.hooks import HookManager
from nntrainer_core.app_context.missing import missing_type, unknown_type
from nntrainer_core.context import API_VERSION, Layer, Loss, Plugin, calling
from nntrainer_core.errors import Error, PluginError

P = TypeVar("P", bound=Plugin)

HOOK_GROUP = "nntrainer"


@dataclass(frozen=True)
class Provider:
    """One source of a type. `distribution` is None for a class that was registered in code."""

    group: str
    name: str
    distribution: str | None
    version: str | None
    target: str  # "module:Class"
    _load: Callable[[], Any] = field(compare=False, repr=False)

    def load(self) -> type[Plugin]:
        """Import the class and check it. A broken one is an `Error` that keeps its cause."""
        try:
            return _checked(self._load(), self.group)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise Error(
                f"the type '{self.name}' from {self.distribution} {self.version} "
                f"({self.target}) cannot be loaded: {cause}"
            ) from error


class AppContext:
    """A registry of types and hooks. Every one sees what is installed; `register` is its own.

    Relative paths that are given in Python start from `working_directory`.
    """

    _default: ClassVar["AppContext | None"] = None
    _lock: ClassVar = threading.RLock()

    def __init__(self, working_directory: str | os.PathLike[str] | None = None) -> None:
        self._working_directory = working_directory
        self._registered: dict[tuple[str, str], Provider] = {}
        self._found: dict[type, Provider] = {}
        self._hooks: pluggy.PluginManager | None = None

    @classmethod
    def default(cls) -> "AppContext":
        """The registry that is used where no other is given."""
        with cls._lock:
            if AppContext._default is None:
                AppContext._default = AppContext()
                AppContext._default._load_search_path(os.environ.get("NNTRAINER_PATH", ""))
            return AppContext._default

    @property
    def working_directory(self) -> Path:
        return Path(self._working_directory or "").absolute()

    @working_directory.setter
    def working_directory(self, path: str | os.PathLike[str] | None) -> None:
        self._working_directory = path

    @property
    def hooks(self) -> pluggy.PluginManager:
        """Register an object here to have its hooks called for every model of this context."""
        with self._lock:
            if self._hooks is None:
                self._hooks = HookManager()
                for provider in self._installed.get(HOOK_GROUP, []):
                    self._add_hooks(self._hooks, provider)
            return self._hooks

    def clone(self) -> "AppContext":
        """A context with the same hooks and registrations, to which more can be added."""
        twin = AppContext(self._working_directory)
        twin._installed, twin._hooks = self._installed, self.hooks
        twin._registered, twin._found = dict(self._registered), dict(self._found)
        return twin

    def register(self, cls: type[P], name: str | None = None, *, replace: bool = False) -> type[P]:
        """Make a class available by name, by default its own in snake_case. Returns the class."""
        group = getattr(cls, "plugin_group", "")
        _checked(cls, group)
        name = (name or default_name(cls)).lower()
        if not re.fullmatch(r"\w[\w.\-]*", name):
            raise Error(f"{name!r} cannot name a type: use letters, digits and - _ .")
        provider = Provider(group, name, None, None, _target(cls), lambda: cls)
        for other in self._providers_for(cls):
            if other.name == name and other.target != provider.target and not replace:
                raise Error(
                    f"'{name}' is already the type {other.target}. "
                    "Choose another name, or pass replace=True."
                )
        self._registered[group, name] = provider
        return cls

    def load_library(self, path: str | os.PathLike[str]) -> list[str]:
        """Register the types of a library built against nntrainer_plugin.h. Returns their names."""
        return self._load_libraries([self.working_directory / path])

    def load_directory(self, path: str | os.PathLike[str]) -> list[str]:
        """`load_library` for every .so and .dylib file in a directory: for all, or for none."""
        from nntrainer_core.app_context.native import libraries_in

        return self._load_libraries(libraries_in(self.working_directory / path))

    def groups(self) -> list[str]:
        """The entry-point groups that have types, such as `nntrainer.layers`."""
        _ = self.hooks
        return sorted({*self._installed, *(group for group, _ in self._registered)} - {HOOK_GROUP})

    def providers(self, group: str) -> list[Provider]:
        """Every source of a type in one group, by name. Nothing is imported but the hooks."""
        _ = self.hooks
        registered = [p for (each, _), p in self._registered.items() if each == group]
        return sorted([*registered, *self._installed.get(group, [])], key=lambda p: p.name)

    def find(self, kind: type[P], name: str, *, other_names: Iterable[str] = ()) -> type[P]:
        """The class for `name` or `distribution:name`. A loss is also found as an `nn.Layer`.

        `other_names` are those that the caller handles itself, for an error to offer too.
        """
        distribution, _, bare = str(name).strip().lower().rpartition(":")
        known = self._providers_for(kind, both_ways=False)
        matches = [p for p in known if p.name == bare]
        if distribution:
            matches = [p for p in matches if p.distribution == _normalized(distribution)]
        elif registered := [p for p in matches if p.distribution is None]:
            matches = registered
        if not matches:
            if source := distribution or self._distribution_for(kind, bare):
                raise missing_type(kind.plugin_kind, bare, _normalized(source), known)
            names = {*(p.name for p in known), *other_names}
            raise unknown_type(kind.plugin_kind, str(name), names)
        if len(matches) > 1:
            choices = " or ".join(sorted(f"{p.distribution}:{p.name}" for p in matches))
            raise Error(f"more than one distribution provides '{name}'. Write {choices}.")
        cls = matches[0].load()
        self._found[cls] = matches[0]
        return cast(type[P], cls)

    def create(self, kind: type[P], name: str, /, **properties: Any) -> P:
        """An instance of the named type: `app.create(nn.Layer, "dropout", dropout_rate=0.1)`."""
        cls = self.find(kind, name)
        with self.naming_sources(), calling(cls, "__init__"):
            return cls(**properties)

    @contextmanager
    def naming_sources(self) -> Iterator[None]:
        """Add the type's name and distribution to an error that is a plugin's fault."""
        try:
            yield
        except PluginError as error:
            self.name_source(error)
            raise

    def name_source(self, error: BaseException) -> None:
        """The same, for an error at hand."""
        if isinstance(error, PluginError):
            cls = error.plugin_class
            provider = self.provider_of(cls) if cls and issubclass(cls, Plugin) else None
            if provider and provider.distribution:
                error.source = f"'{provider.name}' of {provider.distribution} {provider.version}"

    def provider_of(self, cls: type[Plugin]) -> Provider | None:
        """Where a class comes from, if this context knows it."""
        if cls not in self._found:
            for provider in self.providers(cls.plugin_group):
                # An entry point may name a module that only re-exports the class.
                module, _, attribute = provider.target.partition(":")
                near = module.partition(".")[0] == cls.__module__.partition(".")[0]
                if near and attribute == cls.__qualname__ and provider.load() is cls:
                    return self._found.setdefault(cls, provider)
        return self._found.get(cls)

    def name_of(self, cls: type[Plugin]) -> str:
        """The name under which `find` gives this class, or would once it is registered."""
        provider = self.provider_of(cls)
        name = provider.name if provider else default_name(cls)
        rivals = [p for p in self._providers_for(cls) if p.name == name and p != provider]
        if provider and provider.distribution and rivals:
            return f"{provider.distribution}:{name}"
        return name

    def _providers_for(self, kind: type[Plugin], *, both_ways: bool = True) -> list[Provider]:
        return [p for group in _groups(kind, both_ways=both_ways) for p in self.providers(group)]

    def _distribution_for(self, kind: type[Plugin], name: str) -> str | None:
        ask, groups = self.hooks.hook.distribution_for, _groups(kind, both_ways=False)
        return next(filter(None, (ask(group=group, name=name) for group in groups)), None)

    @cached_property
    def _installed(self) -> dict[str, list[Provider]]:
        # entry_points() lists a distribution once, even where an editable install shows it twice.
        found: dict[str, list[Provider]] = {}
        sources: dict[int, tuple[str, str]] = {}
        for entry in importlib_metadata.entry_points():
            if entry.group.partition(".")[0] == HOOK_GROUP and (dist := entry.dist):
                if id(dist) not in sources:  # each of these parses the metadata again
                    sources[id(dist)] = _normalized(dist.name), dist.version
                name, source = entry.name.lower(), sources[id(dist)]
                provider = Provider(entry.group, name, *source, entry.value, entry.load)
                found.setdefault(entry.group, []).append(provider)
        return found

    def _load_libraries(self, paths: list[Path]) -> list[str]:
        from nntrainer_core.app_context.native import library_types

        types = [(path, *each) for path in paths for each in library_types(path).items()]
        with self._lock:
            for app in (self.clone(), self):  # a clash shows in the clone, and changes nothing
                for path, name, cls in types:
                    try:
                        app.register(cls, name)
                    except Error:
                        rival = next(p for p in app._providers_for(cls) if p.name == name)
                        raise Error(
                            f"cannot load the library {path}: '{name}' is already the type "
                            f"{rival.target}"
                        ) from None
        return [name for _, name, _ in types]

    def _load_search_path(self, search_path: str) -> None:
        """Load what can be loaded, so that a broken library harms only the models that need it."""
        pending = [Path(entry) for entry in search_path.split(os.pathsep) if entry]
        while pending:
            from nntrainer_core.app_context.native import libraries_in

            try:
                if os.path.isdir(path := pending.pop(0)):
                    pending[:0] = filter(os.path.isfile, libraries_in(path))
                else:
                    self.load_library(path)
            except Error as error:
                warnings.warn(f"NNTRAINER_PATH: {error}", stacklevel=1)

    def _add_hooks(self, hooks: pluggy.PluginManager, provider: Provider) -> None:
        name = f"{provider.distribution}:{provider.name}"
        try:
            hooks.register(plugin := provider._load(), name)
            others = [other for other in hooks.get_plugins() if other is not plugin]
            hooks.subset_hook_caller("register_plugins", others)(app=self)
        except (Exception, SystemExit) as error:
            if hooks.has_plugin(name):
                hooks.unregister(name=name)
            warnings.warn(
                f"the hooks of {name} are left out: {type(error).__name__}: {error}", stacklevel=1
            )


# A child would otherwise wait for ever for a lock that another thread held at the fork.
os.register_at_fork(
    before=AppContext._lock.acquire,
    after_in_parent=AppContext._lock.release,
    after_in_child=AppContext._lock.release,
)


def default_name(cls: type) -> str:
    """`FocalLoss` is `focal_loss`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()


def _groups(kind: type[Plugin], *, both_ways: bool) -> tuple[str, ...]:
    """Layers and losses stand in the same sections of a file, so they share their names."""
    shared = issubclass(kind, Layer) and (both_ways or not issubclass(kind, Loss))
    return (Layer.plugin_group, Loss.plugin_group) if shared else (kind.plugin_group,)


def _normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def _target(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _checked(cls: Any, group: str) -> type[Plugin]:
    if not (isinstance(cls, type) and issubclass(cls, Plugin) and hasattr(cls, "plugin_group")):
        raise Error(f"{cls!r} is not a subclass of nn.Layer, nn.Loss or another kind of plugin")
    if cls.plugin_group != group:
        raise Error(f"{cls.__name__} belongs in the group {cls.plugin_group}, not {group}")
    if cls.api_version > API_VERSION:
        raise Error(
            f"{cls.__name__} needs version {cls.api_version} of the plugin API, and this "
            f"nntrainer-core has {API_VERSION}. Upgrade nntrainer-core."
        )
    cls.declared_properties()
    return cls
