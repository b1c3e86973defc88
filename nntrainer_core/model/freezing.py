"""`Model.set_trainable`, as a change of the description, so that it is saved."""

from collections.abc import Sequence
from dataclasses import replace

from nntrainer_core.app_context import AppContext
from nntrainer_core.errors import Error
from nntrainer_core.graph import Description, Graph, Settings
from nntrainer_core.graph.patterns import Patterns, matches_layer
from nntrainer_core.manager.choosing import Names, stands_apart, with_choices
from nntrainer_core.manager.finalize import FinalNode
from nntrainer_core.model.compiling import rewritten_graph


def with_trainable(
    description: Description, app: AppContext, pattern: str, trainable: bool
) -> Description:
    """Whole layers get their own key, which NNTrainer reads too. The rest joins `freeze`."""
    if not isinstance(pattern, str) or "," in pattern or pattern.lstrip().startswith("!"):
        raise Error(f"found {pattern!r}, but it needs one pattern, such as 'conv*'")
    (pattern,) = Patterns.parse([pattern])
    settings = description.settings
    graph = rewritten_graph(description, app)
    found = Names(graph, settings).matching(pattern)
    whole = {layer.name for layer in description.layers if matches_layer(pattern, str(layer.name))}
    if (
        settings.freeze
        or settings.train_only
        or any(f.node.section not in whole for f, *_ in found)
    ):
        rules = [rule for rule in settings.freeze if rule.removeprefix("!") != pattern]
        settings = settings.with_properties(freeze=[*rules, "!" * bool(trainable) + pattern])
        with_choices(graph, settings)  # a model that is not planned yet must refuse it now too
    if apart := [(f, key) for f, key, is_whole in found if is_whole and stands_apart(f, key)]:
        settings = _singling_out(apart, graph, settings, bool(trainable))
    layers = tuple(
        layer.with_properties(trainable=trainable) if layer.name in whole else layer
        for layer in description.layers
    )
    return replace(description, layers=layers, settings=settings)


def _singling_out(
    weights: Sequence[tuple[FinalNode, str]], graph: Graph, settings: Settings, trainable: bool
) -> Settings:
    """Reach the weights that a pattern for their whole layer passes over, such as low-rank factors.

    Each gets a rule with its full name, so that those which are added later still train. To
    unfreeze a layer leaves what it fixes as it was before the layer was frozen.
    """
    by_name = {f"{final.node.name}/{key.lower()}": (final, key) for final, key in weights}
    rules = [rule for rule in settings.freeze if rule not in by_name]
    chosen = with_choices(graph, settings.with_properties(freeze=rules))
    for name, (final, key) in by_name.items():
        by_itself = key in final.trainable
        trains = chosen[final.node.name].trains.get(key, by_itself)
        if trains != trainable and (trains or by_itself):
            rules.append("!" * trainable + name)
    return settings.with_properties(freeze=rules)
