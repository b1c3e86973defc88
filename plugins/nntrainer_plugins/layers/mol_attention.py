import math
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.attending import check_input_count, check_shape
from nntrainer_plugins.layers.projection import Projection
from nntrainer_plugins.layers.weighted import WeightedLayer


class MolAttention(WeightedLayer):
    """Attention that moves along a sequence, by a mixture of logistics (Vasquez and Lewis, 2019).

    The thirds p, u and w of tanh(query fc_w + fc_bias) fc_proj_w give K logistic distributions,
    with means state + e^p, scales e^u + 1e-8 and shares softmax(w). Step t = 1 ... T scores the
    mixture's mass between t - 1/2 and t + 1/2, and y is the sum of the values times their scores.

    Inputs: query B:1:1:D, value B:1:T:W, state B:1:1:K, and optionally a length B:1:1:1, past which
    steps score 0. A length is a plain number or, as NNTrainer takes it, the bits of a uint32.
    Outputs: B:1:1:W, and if a second is read the means, which are the next state.

    Weights: `fc_w` (D, unit), `fc_bias` (unit), `fc_proj_w` (unit, 3 K).
    """

    replayable = True

    unit: int = nn.prop(at_least=1, help="The width of the hidden layer.")
    mol_k: int = nn.prop(at_least=1, help="The number of distributions, K.")

    examples = (
        nn.Example(unit=4, mol_k=3, input_shape="5,4:6,3", outputs=2),
        nn.Example(unit=3, mol_k=2, input_shape="4,5:4,2,1", input_range=(0, 4), fixed_inputs=[3]),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        check_input_count(ctx, "query", "value", "state", "length")
        query, value, state, *lengths = ctx.input_shapes
        check_shape("query", query, (1, 1, query.width), "one row")
        check_shape("value", value, (1, value.height, value.width), "one channel")
        check_shape("state", state, (1, 1, self.mol_k), "mol_k wide")
        for length in lengths:
            check_shape("length", length, (1, 1, 1), "one number")
        self._output_count = 2 if ctx.outputs_used > 1 else 1
        ctx.set_outputs([(value.width,), state][: self._output_count])

        hidden, mixture = (query.width, self.unit), (self.unit, 3 * self.mol_k)
        self.request_weight(ctx, "fc_w", hidden)
        self.request_bias(ctx, self.unit, "fc_bias")
        self.request_weight(ctx, "fc_proj_w", mixture)
        self._to_hidden = Projection(ctx, "fc_w", "fc_bias", query.batch, hidden)
        self._to_mixture = Projection(ctx, "fc_proj_w", None, query.batch, mixture)
        for name, shape in ("hidden", (self.unit,)), ("mixture", (3, self.mol_k)):
            ctx.request_tensor(name, shape, per_sample=True)
            ctx.request_tensor(f"{name}_grad", shape, lifespan="backward", per_sample=True)
        ctx.request_scratch(
            kernels.mixture_attention_scratch_bytes(query.batch, value.height, self.mol_k)
        )
        ctx.declare(
            flops=2 * (query.batch * (math.prod(hidden) + math.prod(mixture)) + math.prod(value))
        )
        ctx.declare(
            gradient_reads=["input", "weights"],
            derivative_reads=["weights", *(f"input({i})" for i in range(1, len(ctx.input_shapes)))],
            fixed_inputs=[3] if lengths else [],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        hidden = ctx.tensors["hidden"]
        self._to_hidden.forward(ctx, ctx.input, hidden)
        kernels.activation_forward("tanh", hidden, hidden, threads=ctx.threads)
        self._to_mixture.forward(ctx, hidden, ctx.tensors["mixture"])
        kernels.mixture_attention_forward(
            *_operands(ctx),
            ctx.output[:, 0, 0],
            ctx.outputs[1] if len(ctx.outputs) > 1 else None,
            ctx.scratch,
            threads=ctx.threads,
        )

    def backward(self, ctx: nn.RunContext) -> None:
        dquery, dvalue, dstate = (ctx.input_grads[i] for i in range(3))
        hidden, dhidden = ctx.tensors["hidden"], ctx.tensors["hidden_grad"]
        kernels.mixture_attention_backward(
            *_operands(ctx),
            ctx.output_grad[:, 0, 0],
            ctx.output_grads[1] if len(ctx.output_grads) > 1 else None,
            ctx.tensors["mixture_grad"],
            dstate,
            dvalue,
            ctx.scratch,
            threads=ctx.threads,
        )
        self._to_mixture.backward(ctx, hidden, ctx.tensors["mixture_grad"], dhidden)
        kernels.activation_derivative("tanh", hidden, dhidden, dhidden, threads=ctx.threads)
        self._to_hidden.backward(ctx, ctx.input, dhidden, dquery)

    def export(self, ctx: nn.ExportContext) -> Any:
        query, value, state, *lengths = ctx.inputs
        mixture = self._to_mixture.export(ctx, np.tanh(self._to_hidden.export(ctx, query)))
        p, u, w = (mixture[..., i * self.mol_k : (i + 1) * self.mol_k] for i in range(3))
        means, scales = state + np.exp(p), np.exp(u) + 1e-8
        steps = np.arange(1, value.shape[2] + 1)
        upper, lower = (
            ctx.activation("sigmoid", (steps[:, None] + edge - means) / scales)
            for edge in (0.5, -0.5)
        )
        scores = ((upper - lower) * ctx.activation("softmax", w)).sum(3)[:, :, None]
        for length in lengths:
            scores = scores * (steps <= np.where(length < 1e-30, length.view(np.uint32), length))
        return [scores @ value, means][: self._output_count]


def _operands(ctx: nn.RunContext) -> tuple[nn.Array, nn.Array, nn.Array, nn.Array | None]:
    _, value, state, *lengths = ctx.inputs
    return ctx.tensors["mixture"], state[:, 0, 0], value[:, 0], lengths[0] if lengths else None
