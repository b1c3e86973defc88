"""What has many listeners. Modules in the entry-point group `nntrainer` implement these hooks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

from nntrainer_core.errors import Error
from nntrainer_core.graph import Description, Graph
from nntrainer_core.manager import Fusion, Network

if TYPE_CHECKING:
    from nntrainer_core.app_context.registry import AppContext

hookspec = pluggy.HookspecMarker("nntrainer")
hookimpl = pluggy.HookimplMarker("nntrainer")


@dataclass(frozen=True)
class Pass:
    """A rewrite of the graph. Passes run by rising `order`, and by name where that ties."""

    name: str
    order: int
    run: Callable[[Graph, Description, "AppContext"], Graph]


class Hooks:
    """An implementation takes only the arguments that it wants. `run` is an `nn.TrainingRun`."""

    @hookspec
    def register_plugins(self, app: "AppContext") -> None:
        """Call `app.register` for types that have no entry point of their own."""

    @hookspec(firstresult=True)
    def distribution_for(self, group: str, name: str) -> str | None:
        """Name the distribution to install for a type that is missing, if you know it."""

    @hookspec
    def graph_passes(self) -> Iterable[Pass]:
        """Give passes to run on every model."""
        return ()

    @hookspec
    def fusions(self, network: Network) -> Iterable[Fusion]:
        """Give the nodes of a finalized network that should run as one."""
        return ()

    @hookspec
    def adapter_merge(self) -> Callable[[Description, Graph], Description] | None:
        """Give a function that takes your kind of adapter out of a model, for `Model.merged`.

        It gets the graph after all passes, and a description whose `first_weights` read the model.
        """

    @hookspec
    def on_fit_begin(self, run: Any) -> None:
        """The model is planned and the data sets are open."""

    @hookspec
    def on_epoch_begin(self, run: Any) -> None:
        """Before an epoch's first batch."""

    @hookspec
    def on_step_end(self, run: Any) -> None:
        """After a batch's updates."""

    @hookspec
    def on_epoch_end(self, run: Any) -> None:
        """After validation, and before `save_path` is written. `run.history[-1]` is the result."""

    @hookspec
    def on_fit_end(self, run: Any) -> None:
        """The run is over, finished or not."""

    @hookspec
    def on_profile_event(self, event: Any) -> None:
        """An `nn.ProfileEvent`, soon after its end, while a model is being profiled."""


class HookManager(pluggy.PluginManager):
    """Takes a method for a hook by its name alone, so that a missing decorator is not silent."""

    def __init__(self) -> None:
        super().__init__("nntrainer")
        self.add_hookspecs(Hooks)

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> Any:
        return None if name[0] == "_" else super().parse_hookspec_opts(module_or_class, name)

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        marked = super().parse_hookimpl_opts(plugin, name)
        named = name in vars(Hooks) and name[0] != "_" and callable(getattr(plugin, name))
        return {} if marked is None and named else marked


def listeners(installed: pluggy.PluginManager, callbacks: Iterable[object]) -> pluggy.HookRelay:
    """The hooks of one run: the installed ones, then the callbacks in their order."""
    if not isinstance(callbacks, Iterable):
        raise Error(f"found {callbacks!r}, but it needs a list", key="callbacks")
    manager = HookManager()
    # Registering one takes as long as a small model's step, so those with no events are left out.
    plugins = [
        plugin
        for _, plugin in installed.list_name_plugin()
        if any(hook.name.startswith("on_") for hook in installed.get_hookcallers(plugin) or ())
    ]
    for callback in reversed([*plugins, *callbacks]):  # pluggy calls the last one first
        if isinstance(callback, type):
            raise Error(f"found a class, but it needs {callback.__name__}()", key="callbacks")
        try:
            manager.register(callback, name=str(id(callback)))
        except (pluggy.PluginValidationError, ValueError):
            raise Error(
                f"{type(callback).__name__} must be listed once, and the argument of its methods "
                "must be called `run`",
                key="callbacks",
            ) from None
        if not manager.get_hookcallers(callback) and callback not in plugins:
            events = ", ".join(name for name in vars(Hooks) if name.startswith("on_"))
            raise Error(f"the callback {callback!r} has none of these methods: {events}")
    return manager.hook
