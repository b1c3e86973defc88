"""Permutations that cost nothing: a row of pixels is what NHWC holds in memory anyway."""

from collections.abc import Iterator

import nntrainer_core as nn
from nntrainer_plugins.layers.flatten import Flatten
from nntrainer_plugins.layers.passing import PassingLayer
from nntrainer_plugins.layers.reordering import Permute
from nntrainer_plugins.layers.views import Reshape


class Interleaved(PassingLayer):
    """From a row in height, width, channel order to an image, or back."""

    replayable = True

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.declare(layout="nhwc", view=True)


def find_interleaved(network: nn.Network) -> Iterator[nn.Fusion]:
    """A row reshaped and then permuted by 3,1,2, or an image permuted by 2,3,1 and flattened."""
    taken = {node.prediction.node for node in network.graph.nodes if node.prediction}
    for name, first in network.nodes.items():
        readers = network.graph.consumers[name]
        if len(readers) != 1 or name in taken or not first.node.inputs:
            continue
        second = network.nodes[readers[0].name]
        if first.rows or second.rows:
            continue
        if (_reshapes(first, first.input_shapes[0]) and _permutes(second, (3, 1, 2))) or (
            _permutes(first, (2, 3, 1)) and _reshapes(second, *second.contract.output_shapes[:1])
        ):
            taken.add(second.node.name)
            yield nn.Fusion(Interleaved(), (name, second.node.name), first.node.inputs)


def _reshapes(final: nn.FinalNode, row: nn.Shape | None = None) -> bool:
    return type(final.layer) in (Reshape, Flatten) and row is not None and row.layouts_coincide


def _permutes(final: nn.FinalNode, direction: tuple[int, int, int]) -> bool:
    return type(final.layer) is Permute and final.layer.direction == direction
