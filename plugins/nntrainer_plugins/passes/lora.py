"""LoRA by pattern, and its way back into the weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.low_rank import Adaptable, ProjectionName

Reader = Callable[[], nn.Array]


class Lora(nn.ModelKeys):
    """Fixes the chosen layers' weights W, and learns W + (alpha / rank) A B (Hu et al., 2021).

    It adapts fully_connected and multi_head_attention, frozen or not. A starts from lecun_uniform
    and B at zero, so the model starts as its base.
    """

    lora: nn.Patterns = nn.prop(default=nn.Patterns(), help="The layers to adapt.")
    lora_rank: int = nn.prop(default=8, at_least=1, help="The columns of A, and the rows of B.")
    lora_alpha: int | None = nn.prop(default=None, at_least=1, help="By default the rank.")
    lora_projections: tuple[ProjectionName, ...] = nn.prop(
        default=("query", "value"), help="Those of each attention layer to adapt."
    )

    def validate(self) -> None:
        given = self.given_properties()
        if given and "lora" not in given:
            raise nn.Error("it needs the key lora too, to say which layers", key=next(iter(given)))
        if not self.lora_projections:
            raise nn.Error("found none, but it needs one or more", key="lora_projections")

    def properties_as_text(self) -> dict[str, str]:
        return super().properties_as_text() if self.lora else {}

    def rewrite(self, graph: nn.Graph, description: nn.Description) -> nn.Graph:
        able = [node.name for node in graph.nodes if isinstance(node.layer, Adaptable)]
        with nn.located(nn.place_of(self), "lora"):
            chosen = self.lora.matching(able, "fully_connected or multi_head_attention layer")
        owners = {_owner(graph, name) for name in chosen}
        return nn.Graph(
            self._adapted(node) if _owner(graph, node.name) in owners else node
            for node in graph.nodes
        )

    def _adapted(self, node: nn.Node) -> nn.Node:
        if not isinstance(node.layer, Adaptable):
            return node
        keys = {"lora_rank": self.lora_rank, "lora_alpha": self.lora_alpha, "trainable": True}
        layer = node.layer.starting_as_in_the_paper().with_properties(**keys)
        if "lora_projections" in layer.declared_properties():
            layer = layer.with_properties(lora_projections=self.lora_projections)
        assert isinstance(layer, Adaptable)
        factors = [f"{prefix}lora{x}" for prefix in layer.adapted_weights().values() for x in "AB"]
        return replace(node, layer=layer, trains={**node.trains, **dict.fromkeys(factors, True)})


def merge_low_rank(description: nn.Description, graph: nn.Graph) -> nn.Description:
    """For the key `lora` and for layers' own `lora_rank` alike."""
    weights = dict(description.first_weights)
    for node in graph.nodes:
        if not isinstance(layer := node.layer, Adaptable) or _owner(graph, node.name) != node.name:
            continue
        for key, prefix in layer.adapted_weights().items():
            a, b = (weights.pop(f"{node.name}/{prefix}lora{x}") for x in "ab")
            name = f"{node.name}/{key}"
            weights[name] = partial(_sum, weights[name], layer.lora_scale, a, b)
    return replace(
        description,
        layers=tuple(x.unadapted() if isinstance(x, Adaptable) else x for x in description.layers),
        model_keys={k: v for k, v in description.model_keys.items() if not isinstance(v, Lora)},
        first_weights=weights,
    )


def _sum(weight: Reader, scale: float, a: Reader, b: Reader) -> nn.Array:
    total, left, right = np.array(weight()), a() * np.float32(scale), b()
    rows, columns = total.shape
    scratch = np.empty(kernels.gemm_scratch_bytes(rows, columns, len(right), 1), np.uint8)
    kernels.gemm(left, right, total, scratch, accumulate=True)
    return total


def _owner(graph: nn.Graph, name: str) -> str:
    """The layer whose weights this one uses. The core reports a cycle, or a wrong name."""
    seen = set()
    while name not in seen and (source := graph[name].layer.shared_from) and source.node in graph:
        seen.add(name)
        name = source.node
    return name
