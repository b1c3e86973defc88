import math
from collections.abc import Sequence
from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.attending import (
    by_head,
    check_causal,
    check_input_count,
    check_shape,
    exported_weights,
    request_attention_scratch,
)
from nntrainer_plugins.layers.dropout import live_rate
from nntrainer_plugins.layers.low_rank import Adaptable, ProjectionName
from nntrainer_plugins.layers.projection import Projection

_ROLES = ("query", "key", "value")


class MultiHeadAttention(Adaptable):
    """y = concat(dropout(softmax(Q K^T / sqrt(dk) + mask)) V) W + b (Vaswani et al., 2017).

    Inputs: query B:1:Tq:Wq, key B:1:Tk:Wk, value B:1:Tk:Wv, and optionally a mask B:n:Tq:Tk for n
    heads. Q, K and V are their projections, of which head j has the j-th block of columns. Outputs:
    B:1:Tq:output_shape, and on request the attention weights, B:n:Tq:Tk or their mean B:1:Tq:Tk.
    With C channels each is a sequence of its own, and the mask and weights have C times as many.
    A mask of B:1:1:Tk, such as `padding_mask` gives, serves all heads and queries.

    Weights: `query_fc_weight` (Wq, n dk), `key_fc_weight` (Wk, n dk), `value_fc_weight` (Wv, n dv)
    and `fc_weight` (n dv, output_shape), each followed by its bias (`query_fc_bias` ... `fc_bias`).
    As in NNTrainer, the biases take the weights' initializer, regularizer and decay, so
    `bias_initializer` and `bias_decay` do nothing.

    With `lora_rank`, these are all fixed, and each of `lora_projections` gains s (x A) B as in
    fully_connected, with `query_fc_loraA`, `query_fc_loraB` ... `fc_loraB`. B starts at zero.
    """

    replayable = True

    num_heads: int = nn.prop(default=1, at_least=1, help="The number of heads, n.")
    projected_key_dim: int | None = nn.prop(
        default=None, at_least=1, help="dk, a head's width of queries and keys. By default Wq / n."
    )
    projected_value_dim: int | None = nn.prop(
        default=None, at_least=1, help="dv, a head's width of values. By default dk."
    )
    output_shape: int | None = nn.prop(
        default=None, at_least=1, help="The width of the output. By default Wq."
    )
    dropout_rate: float = nn.prop(
        default=0.0, at_least=0, at_most=1, help="Of the attention weights. Up to 0.001 is off."
    )
    return_attention_weight: Literal["none", "before", "after"] = nn.prop(
        default="none", help="Give the attention weights, before or after dropout, as output 1."
    )
    average_attention_weight: bool = nn.prop(default=True, help="Give their mean over the heads.")
    causal_mask: bool = nn.prop(default=False, help="Hide later keys from a query. Needs Tq = Tk.")
    lora_projections: tuple[ProjectionName, ...] = nn.prop(
        default=("query", "value"), help="Those that `lora_rank` adapts."
    )

    examples = (
        nn.Example(num_heads=2, input_shape="3:4,5:4,5:2,1:1:5"),
        nn.Example(
            lora_rank=2,
            lora_alpha=3,
            lora_projections="query,value,output",
            input_shape="3:4,2:5,2:2",
        ),
        nn.Example(num_heads=2, causal_mask=True, disable_bias=True, input_shape="3:4,3:5,3:2"),
        nn.Example(
            num_heads=2,
            projected_key_dim=3,
            projected_value_dim=2,
            output_shape=3,
            dropout_rate=0.25,
            return_attention_weight="after",
            input_shape="4:3,3:2,3:2,2:4:3",
        ),
    )

    def adapted_weights(self) -> dict[str, str]:
        chosen = self.lora_projections if self.lora_rank else ()
        prefixes = ("fc_" if role == "output" else f"{role}_fc_" for role in chosen)
        return {f"{prefix}weight": prefix for prefix in prefixes}

    def finalize(self, ctx: nn.InitContext) -> None:
        self._check_inputs(ctx)
        query, key, value = ctx.input_shapes[:3]
        heads, key_width = self.num_heads, self._key_width(query)
        value_width = self.projected_value_dim or key_width
        self._scale = key_width**-0.5
        self._rate = live_rate(self.dropout_rate, ctx)

        self._projections = {}
        widths = key_width, key_width, value_width
        for role, shape, width in zip(_ROLES, (query, key, value), widths, strict=True):
            self._projections[role] = self._project(ctx, f"{role}_fc", shape, heads * width)
            projected = shape.replace(width=heads * width).sample
            ctx.request_tensor(role, projected, per_sample=True)
            ctx.request_tensor(f"{role}_grad", projected, lifespan="backward", per_sample=True)
        attended = query.replace(width=heads * value_width)
        outputs = [query.replace(width=self.output_shape or query.width)]
        self._last = self._project(ctx, "fc", attended, outputs[0].width)
        kept = ctx.training and self._reads_input(ctx, "fc")
        ctx.request_tensor(
            "attended", attended.sample, lifespan="saved" if kept else "forward", per_sample=True
        )
        ctx.request_tensor("attended_grad", attended.sample, lifespan="backward", per_sample=True)
        request_attention_scratch(
            ctx, (query.height, heads, key_width), (value.height, heads, value_width)
        )

        if self.return_attention_weight != "none":
            maps = query.channel * (1 if self.average_attention_weight else heads)
            outputs.append(query.replace(channel=maps, width=key.height))
        ctx.set_outputs(outputs)
        products = [*zip((query, key, value), (heads * width for width in widths), strict=True)]
        products += [(attended, outputs[0].width + key.height)]
        products += [(query.replace(width=heads * key_width), key.height)]
        ctx.declare(flops=2 * sum(math.prod(left) * columns for left, columns in products))
        ctx.declare(
            gradient_reads=[
                "weights",
                *(
                    f"input({i})"
                    for i in range(len(ctx.input_shapes))
                    if i > 2 or self._reads_input(ctx, f"{_ROLES[i]}_fc")
                ),
            ],
            derivative_reads=["weights", *(["input(3)"] if len(ctx.input_shapes) > 3 else [])],
            independent_samples=True,
        )

    def _check_inputs(self, ctx: nn.InitContext) -> None:
        check_input_count(ctx, *_ROLES, "mask")
        query, key, value, *masks = ctx.input_shapes
        check_shape("key", key, (query.channel, key.height, key.width), "the query's channels")
        needed = key.channel, key.height, value.width
        check_shape("value", value, needed, "the key's channels and height")
        for mask in masks:
            needed = query.channel * self.num_heads, query.height, key.height
            if mask.sample != (query.channel, 1, key.height):
                check_shape("mask", mask, needed, "heads:queries:keys, or else 1:1:keys")
        if self.causal_mask:
            check_causal(query, key)

    def _key_width(self, query: nn.Shape) -> int:
        if self.projected_key_dim is None and query.width % self.num_heads:
            raise nn.Error(
                f"found {self.num_heads} heads, but it needs a divisor of the query's width, "
                f"{query.width}, or else a projected_key_dim",
                key="num_heads",
            )
        return self.projected_key_dim or query.width // self.num_heads

    def _project(self, ctx: nn.InitContext, name: str, x: nn.Shape, unit: int) -> Projection:
        weight, bias = f"{name}_weight", f"{name}_bias"
        self.request_weight(ctx, weight, (x.width, unit), trainable=self.trains(ctx, weight))
        if not self.disable_bias:
            self.request_weight(ctx, bias, (unit,), trainable=self.trains(ctx, bias))
        adapted = weight in self.adapted_weights()
        lora = self.request_low_rank(ctx, f"{name}_", x, unit) if adapted else None
        return Projection(ctx, weight, bias, math.prod(x[:3]), (x.width, unit), lora)

    def _reads_input(self, ctx: nn.InitContext, name: str) -> bool:
        """Whether a projection's gradients need what it was given."""
        return self.trains(ctx, f"{name}_weight") or f"{name}_weight" in self.adapted_weights()

    def forward(self, ctx: nn.RunContext) -> None:
        for role, x in zip(_ROLES, ctx.inputs, strict=False):
            self._projections[role].forward(ctx, x, ctx.tensors[role])
        kernels.attention_forward(
            *self._operands(ctx),
            self._heads(ctx, "attended"),
            _maps(ctx, ctx.outputs, 1),
            ctx.scratch,
            threads=ctx.threads,
        )
        self._last.forward(ctx, ctx.tensors["attended"], ctx.output)

    def backward(self, ctx: nn.RunContext) -> None:
        tensors = ctx.tensors
        self._last.backward(ctx, tensors["attended"], ctx.output_grad, tensors["attended_grad"])
        kernels.attention_backward(
            *self._operands(ctx),
            self._heads(ctx, "attended_grad"),
            _maps(ctx, ctx.output_grads, 1),
            self._heads(ctx, "query_grad"),
            self._heads(ctx, "key_grad"),
            self._heads(ctx, "value_grad"),
            _maps(ctx, ctx.input_grads, 3),
            ctx.scratch,
            threads=ctx.threads,
        )
        for role, x, dx in zip(_ROLES, ctx.inputs, ctx.input_grads, strict=False):
            self._projections[role].backward(ctx, x, tensors[f"{role}_grad"], dx)
        if (dbias := ctx.grads.get("key_fc_bias")) is not None:
            # This bias moves all of a row's scores alike, which softmax ignores. What was summed
            # for it is rounding, and Adam would make whole steps of that.
            kernels.fill(dbias, 0.0)

    def _heads(self, ctx: nn.RunContext, name: str) -> nn.Array:
        return by_head(ctx.tensors[name], self.num_heads)

    def _operands(
        self, ctx: nn.RunContext
    ) -> tuple[nn.Array, nn.Array, nn.Array, nn.Array | None, kernels.Attending]:
        query, key, value = (self._heads(ctx, role) for role in _ROLES)
        how = kernels.Attending(
            scale=self._scale,
            causal=self.causal_mask,
            rate=self._rate,
            key=ctx.random_key() if self._rate else 0,
            first_sample=ctx.first_sample * ctx.input_shape.channel,
            after_dropout=self.return_attention_weight == "after",
        )
        return query, key, value, _maps(ctx, ctx.inputs, 3), how

    def export(self, ctx: nn.ExportContext) -> Any:
        query, key, value = (
            self._projections[role]
            .export(ctx, x)
            .reshape(*x.shape[:3], self.num_heads, -1)
            .swapaxes(2, 3)
            for role, x in zip(_ROLES, ctx.inputs, strict=False)
        )
        scores = query @ key.swapaxes(3, 4) * self._scale
        for mask in ctx.inputs[3:]:
            scores = scores + mask.reshape(*scores.shape[:2], -1, *mask.shape[2:])
        weights = exported_weights(ctx, scores, causal=self.causal_mask)
        y = self._last.export(
            ctx, (weights @ value).swapaxes(2, 3).reshape(*ctx.input.shape[:3], -1)
        )
        if self.return_attention_weight == "none":
            return y
        if self.average_attention_weight:
            return y, weights.mean(2)
        return y, weights.reshape(weights.shape[0], -1, *weights.shape[3:])


def _maps(ctx: nn.RunContext, arrays: Sequence[nn.Array | None], index: int) -> nn.Array | None:
    """A mask, attention weights or a derivative of them, if there, as (B * C, heads, Tq, Tk)."""
    if index >= len(arrays) or (array := arrays[index]) is None:
        return None
    return array.reshape(ctx.input_shape.batch * ctx.input_shape.channel, -1, *array.shape[2:])
