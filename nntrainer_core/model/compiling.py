"""From a description to a plan, through the passes and the planner that the registry has."""

import warnings
from functools import partial

from nntrainer_core import kernels
from nntrainer_core.app_context import AppContext, Pass
from nntrainer_core.context import Scheduler, calling, place_of, set_place
from nntrainer_core.errors import Error, Place, PluginError, located
from nntrainer_core.graph import Description, Graph, ModelKeys, Node, run_order, size_text
from nntrainer_core.manager import Fusion, Network, Plan, make_plan, paused_collector
from nntrainer_core.planner import Planner


def rewritten_graph(description: Description, app: AppContext) -> Graph:
    """After every pass."""
    graph = Graph(
        Node(str(layer.name), layer, layer.input_layers, str(layer.name))
        for layer in description.layers
    )
    passes = [each for offered in app.hooks.hook.graph_passes() for each in offered]
    for name, keys in description.model_keys.items():
        passes.append(Pass(name, keys.order, partial(_rewrite_by, keys)))
    for rewrite in sorted(passes, key=lambda each: (each.order, each.name)):
        graph = rewrite.run(graph, description, app)
        run_order(graph)  # refuses a cycle, which a later pass would take for another fault
    return graph


def _rewrite_by(keys: ModelKeys, graph: Graph, description: Description, _: AppContext) -> Graph:
    with calling(keys, "rewrite"):
        if not isinstance(result := keys.rewrite(graph, description), Graph):
            raise PluginError(f"returned {type(result).__name__}, but it must return an nn.Graph")
    return result


@paused_collector()
def compile_plan(description: Description, app: AppContext) -> Plan:
    settings, graph = description.settings, rewritten_graph(description, app)
    if settings.train_only or settings.freeze or settings.rate_factors:
        from nntrainer_core.manager.choosing import with_choices

        graph = with_choices(graph, settings)
    with located(place_of(settings), "planner"):
        planner = app.create(Planner, settings.planner)
    set_place(planner, Place(f"{settings.planner} planner"))
    threads = settings.threads or kernels.default_threads()

    def find_fusions(network: Network) -> list[Fusion]:
        return [each for offered in app.hooks.hook.fusions(network=network) for each in offered]

    planned = partial(make_plan, graph, description, planner, threads, find_fusions)
    if settings.memory_budget is None and not planner.exercises:
        return planned()
    from nntrainer_core.manager.budget import within_budget

    plan = within_budget(planned(), lambda nodes: planned(lean=nodes), planner)
    for name, size_bytes in plan.outside_bytes.items() if settings.memory_budget else ():
        warnings.warn(
            f"the memory budget holds for the arena alone, and '{name}' takes about "
            f"{size_text(size_bytes)} outside it",
            stacklevel=1,
        )
    return plan


def choose_scheduler(description: Description, app: AppContext) -> Scheduler | None:
    """The model's own, or the one that the optimizer's keys stand for."""
    optimizer, scheduler = description.optimizer, description.scheduler
    if optimizer is None:
        return None
    decay = {"decay_rate": optimizer.decay_rate, "decay_steps": optimizer.decay_steps}
    given = [key for key, value in decay.items() if value is not None]
    place = place_of(optimizer) or Place()
    if scheduler is not None:
        if given:
            raise Error(
                "the model has a scheduler, so set the decay there", key=given[0], place=place
            )
        rate = optimizer.given_properties().get("learning_rate")
        if rate is not None and rate != getattr(scheduler, "learning_rate", None):
            message = f"{place.text('learning_rate')}: ignored, because the scheduler sets the rate"
            warnings.warn(message, stacklevel=1)
        return scheduler
    if len(given) == 1:
        missing = next(key for key in decay if key not in given)
        raise Error(f"no value was given, and {given[0]} needs it", key=missing, place=place)
    name, keys = ("exponential", decay) if given else ("constant", {})
    return app.create(Scheduler, name, learning_rate=optimizer.learning_rate, **keys)
