"""Find the chains of convolution, normalization, sum and activation that can share a pass."""

from collections import Counter
from collections.abc import Collection, Iterator

import nntrainer_core as nn
from nntrainer_core.kernels import FUSED_ACTIVATIONS, MASKED_ACTIVATIONS
from nntrainer_plugins.layers.activation import Activation
from nntrainer_plugins.layers.addition import Addition
from nntrainer_plugins.layers.batch_normalization import BatchNormalization
from nntrainer_plugins.layers.convolution import Conv1D, Conv2D
from nntrainer_plugins.layers.fused import (
    FusedAddition,
    FusedConvolution,
    FusedNormalization,
    Rectifier,
)


def find_fusions(network: nn.Network) -> Iterator[nn.Fusion]:
    search = _Search(network)
    for classes, match in (
        ((Conv2D, Conv1D), search.convolution),
        ((BatchNormalization,), search.normalization),
        ((Addition,), search.addition),
        ((Activation,), search.rectifier),
    ):
        # Backwards, so that a sum goes to the branch that runs last, and nothing has to wait.
        for name, final in reversed(network.nodes.items()):
            free = type(final.layer) in classes and final.node.inputs and name not in search.taken
            if free and (fusion := match(final)):
                search.taken.update(fusion.parts)
                yield fusion


class _Search:
    """Each of the public methods gives the fusion that starts at a node, if there is one."""

    def __init__(self, network: nn.Network) -> None:
        self.taken: set[str] = set()
        self._network = network
        self._applied: set[str] = set()  # activations that the node before them applies
        self._predicted = {node.prediction.node for node in network.graph.nodes if node.prediction}
        self._position = {name: i for i, name in enumerate(network.nodes)}
        weights = (w for final in network.nodes.values() for w in final.contract.weights.values())
        self._uses = Counter(request.tensor for request in weights)

    def convolution(self, first: nn.FinalNode) -> nn.Fusion | None:
        if first.has_backward:
            if not self._takes_over(first, ["relu"]):
                return None
            return _fusion(FusedConvolution(first.layer, None, "relu"), [first], first.node.inputs)
        chain, epsilon = [first], None
        norm = self._next(chain, BatchNormalization)
        if norm and not norm.training and not norm.has_backward:
            assert isinstance(norm.layer, BatchNormalization)
            if norm.layer.axis_of(norm.input_shapes[0]) == 1:
                chain.append(norm)
                epsilon = norm.layer.epsilon
        total = self._next_sum(chain)
        residual = _add_sum(chain, total) if total and not total.has_backward else ()
        activation = self._add_activation(chain, FUSED_ACTIVATIONS)
        if len(chain) == 1:
            return None
        layer = FusedConvolution(first.layer, epsilon, activation)
        return _fusion(layer, chain, first.node.inputs + residual)

    def normalization(self, first: nn.FinalNode) -> nn.Fusion | None:
        assert isinstance(first.layer, BatchNormalization)
        if first.layer.axis_of(first.input_shapes[0]) == 2:
            return None
        chain = [first]
        total = self._next_sum(chain)
        residual = _add_sum(chain, total) if total else ()
        needs_bits = chain[-1].has_backward and bool(residual or not first.training)
        choices = MASKED_ACTIVATIONS if needs_bits else FUSED_ACTIVATIONS
        activation = self._add_activation(chain, choices)
        if len(chain) == 1 or self._reorders_statistics(chain):
            return None
        # Only the first input can share bytes with the output. An x that is kept never does, and
        # the residual's derivative is then the one that can stay where the output's is.
        leads = residual and first.trained and self._network.nodes[residual[0].node].has_backward
        inputs = residual + first.node.inputs if leads else first.node.inputs + residual
        index = (0 if leads else 1) if residual else None
        masked = needs_bits and activation is not None
        layer = FusedNormalization(first.layer, index, activation, masked=masked)
        return _fusion(layer, chain, inputs)

    def addition(self, first: nn.FinalNode) -> nn.Fusion | None:
        if len(first.node.inputs) < 2:
            return None
        chain = [first]
        if first.has_backward:
            activation = self._takes_over(first, MASKED_ACTIVATIONS)
        else:
            activation = self._add_activation(chain, FUSED_ACTIVATIONS)
        if activation is None:
            return None
        return _fusion(FusedAddition(first.layer, activation), chain, first.node.inputs)

    def rectifier(self, final: nn.FinalNode) -> nn.Fusion | None:
        if not final.has_backward or final.layer.activation not in MASKED_ACTIVATIONS:
            return None
        applied, masked = final.node.name in self._applied, not self._is_kept(final)
        if not (applied or masked):
            return None
        layer = Rectifier(final.layer, applied=applied, masked=masked)
        return _fusion(layer, [final], final.node.inputs)

    def _next(self, chain: list[nn.FinalNode], cls: type[nn.Layer]) -> nn.FinalNode | None:
        """The only reader of the chain's result, if it is of that class and sees the same array."""
        first, last = chain[0], chain[-1].node.name
        readers = self._network.graph.consumers[last]
        if len(readers) != 1 or last in self._predicted or readers[0].name in self.taken:
            return None
        reader = self._network.nodes[readers[0].name]
        alike = reader.rows == first.rows and _same_layout(first, reader)
        return reader if type(reader.layer) is cls and alike else None

    def _next_sum(self, chain: list[nn.FinalNode]) -> nn.FinalNode | None:
        total = self._next(chain, Addition)
        return total if total and len(total.node.inputs) == 2 else None

    def _add_activation(self, chain: list[nn.FinalNode], choices: Collection[str]) -> str | None:
        follower = self._next(chain, Activation)
        if follower is None or follower.layer.activation not in choices:
            return None
        chain.append(follower)
        return follower.layer.activation

    def _takes_over(self, first: nn.FinalNode, choices: Collection[str]) -> str | None:
        """Leave the next activation in the graph for its derivative, but apply it in `first`."""
        chain = [first]
        if activation := self._add_activation(chain, choices):
            self._applied.add(chain[-1].node.name)
        return activation

    def _reorders_statistics(self, chain: list[nn.FinalNode]) -> bool:
        """Whether a normalization would be put off, maybe past another that moves its averages."""
        first, last = chain[0], chain[-1]
        shared = self._uses[first.contract.weights["moving_mean"].tensor] > 1
        distance = self._position[last.node.name] - self._position[first.node.name]
        return first.training and shared and distance >= len(chain)

    def _is_kept(self, final: nn.FinalNode) -> bool:
        """Whether another node's backward pass reads this one's output, or a view of it."""
        values = [final]
        while values:
            value = values.pop()
            for node in self._network.graph.consumers[value.node.name]:
                reader = self._network.nodes[node.name]
                declared = reader.contract.declarations
                if not _same_layout(value, reader):
                    continue
                reads = set(declared.gradient_reads if reader.trained else ())
                reads.update(declared.derivative_reads if any(reader.needs_input_grads) else ())
                if "input" in reads:
                    return True
                if declared.view and len(node.inputs) == 1:
                    values.append(reader)
        return False


def _same_layout(source: nn.FinalNode, reader: nn.FinalNode) -> bool:
    return source.layout == reader.layout or source.contract.output_shapes[0].layouts_coincide


def _add_sum(chain: list[nn.FinalNode], total: nn.FinalNode) -> tuple[nn.Connection, ...]:
    """Returns the sum's other input."""
    residual = tuple(source for source in total.node.inputs if source.node != chain[-1].node.name)
    chain.append(total)
    return residual


def _fusion(
    layer: nn.Layer, chain: list[nn.FinalNode], inputs: tuple[nn.Connection, ...]
) -> nn.Fusion:
    return nn.Fusion(layer, tuple(final.node.name for final in chain), inputs)
