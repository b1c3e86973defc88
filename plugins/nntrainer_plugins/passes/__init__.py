"""The built-in graph passes. The gaps in their order leave room for other people's."""

from collections.abc import Callable, Iterable

import nntrainer_core as nn
from nntrainer_plugins.passes.composites import expand_composites
from nntrainer_plugins.passes.default_inputs import connect_default_inputs
from nntrainer_plugins.passes.inline import realize_activations, realize_flattens
from nntrainer_plugins.passes.losses import attach_losses


@nn.hookimpl
def graph_passes() -> list[nn.Pass]:
    return [
        nn.Pass("default_inputs", 100, connect_default_inputs),
        # Each goes right after its layer, so the one that is added last runs first.
        nn.Pass("flatten", 200, realize_flattens),
        nn.Pass("activation", 300, realize_activations),
        nn.Pass("composites", 400, expand_composites),
        nn.Pass("loss", 500, attach_losses),
        nn.Pass("dense_activations", 700, _dense_activations),
    ]


# Under its own name, the module `fusions` would replace it as soon as that is imported.
@nn.hookimpl(specname="fusions")
def offer_fusions(network: nn.Network) -> list[nn.Fusion]:
    if not _uses(network.graph, ["activation", "batch_normalization", "convolution"]):
        return []
    from nntrainer_plugins.passes.fusing import find_fusions

    return list(find_fusions(network))


@nn.hookimpl(specname="fusions")
def offer_views(network: nn.Network) -> list[nn.Fusion]:
    if not _uses(network.graph, ["reordering"]):
        return []
    from nntrainer_plugins.passes.interleaved import find_interleaved

    return list(find_interleaved(network))


@nn.hookimpl
def adapter_merge() -> Callable[[nn.Description, nn.Graph], nn.Description]:
    from nntrainer_plugins.passes.lora import merge_low_rank

    return merge_low_rank


def _dense_activations(
    graph: nn.Graph, description: nn.Description, app: nn.AppContext
) -> nn.Graph:
    if not _uses(graph, ["fully_connected"]):
        return graph
    from nntrainer_plugins.passes.dense_activations import fuse_dense_activations

    return fuse_dense_activations(graph, description, app)


def _uses(graph: nn.Graph, modules: Iterable[str]) -> bool:
    """A fusion imports the layers that it matches, which a model without them is spared."""
    used = {type(node.layer).__module__ for node in graph.nodes}
    return any(f"nntrainer_plugins.layers.{module}" in used for module in modules)
