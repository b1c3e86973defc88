"""The built-in graph passes. The gaps in their order leave room for other people's."""

import nntrainer_core as nn
from nntrainer_plugins.passes.composites import expand_composites
from nntrainer_plugins.passes.default_inputs import connect_default_inputs
from nntrainer_plugins.passes.dense_activations import fuse_dense_activations
from nntrainer_plugins.passes.fusions import find_fusions
from nntrainer_plugins.passes.inline import realize_activations, realize_flattens
from nntrainer_plugins.passes.losses import attach_losses
from nntrainer_plugins.passes.winograd import forbid_winograd


@nn.hookimpl
def graph_passes() -> list[nn.Pass]:
    return [
        nn.Pass("default_inputs", 100, connect_default_inputs),
        # Each goes right after its layer, so the one that is added last runs first.
        nn.Pass("flatten", 200, realize_flattens),
        nn.Pass("activation", 300, realize_activations),
        nn.Pass("composites", 400, expand_composites),
        nn.Pass("winograd", 450, forbid_winograd),
        nn.Pass("loss", 500, attach_losses),
        nn.Pass("dense_activations", 700, fuse_dense_activations),
    ]


@nn.hookimpl
def fusions(network: nn.Network) -> list[nn.Fusion]:
    return list(find_fusions(network))
