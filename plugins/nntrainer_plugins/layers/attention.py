import math
from typing import Any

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


class Attention(nn.Layer):
    """y = softmax(query key^T) value (Luong, Pham and Manning, 2015). It has no weights.

    Inputs: query B:C:Tq:D, value B:C:Tv:Dv, and optionally key B:C:Tv:D, which is otherwise the
    value. The output is B:C:Tq:Dv. Each channel attends to itself alone.
    """

    replayable = True

    scaled_dot_product: bool = nn.prop(default=False, help="Divide the scores by sqrt(D).")
    causal_mask: bool = nn.prop(default=False, help="Hide later keys from a query. Needs Tq = Tv.")

    examples = (
        nn.Example(input_shape="1:5:4,1:3:6,1:3:4"),
        nn.Example(scaled_dot_product=True, causal_mask=True, input_shape="2:4:3,2:4:3"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        check_input_count(ctx, "query", "value", "key")
        query, value, key = *ctx.input_shapes[:2], ctx.input_shapes[-1]
        self._has_key = len(ctx.input_shapes) == 3
        needed = query.channel, value.height, value.width if self._has_key else query.width
        check_shape("value", value, needed, "to match the query")
        needed = query.channel, value.height, query.width
        check_shape("key", key, needed, "the value's height and the query's width")
        if self.causal_mask:
            check_causal(query, key)
        scale = query.width**-0.5 if self.scaled_dot_product else 1.0
        self._how = kernels.Attending(scale, self.causal_mask)

        ctx.set_output(query.replace(width=value.width))
        request_attention_scratch(
            ctx, (query.height, 1, query.width), (value.height, 1, value.width)
        )
        if not self._has_key:
            ctx.request_tensor("key_grad", key.sample, lifespan="backward", per_sample=True)
        ctx.declare(flops=2 * math.prod(query[:3]) * value.height * (query.width + value.width))
        ctx.declare(derivative_reads=["input"], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        query, value, key = (by_head(ctx.inputs[i]) for i in (0, 1, -1))
        y = by_head(ctx.output)
        kernels.attention_forward(
            query, key, value, None, self._how, y, None, ctx.scratch, threads=ctx.threads
        )

    def backward(self, ctx: nn.RunContext) -> None:
        query, value, key = (by_head(ctx.inputs[i]) for i in (0, 1, -1))
        grads = [ctx.input_grads[i] for i in (0, 1, -1)]
        dquery, dvalue, dkey = (None if each is None else by_head(each) for each in grads)
        if not self._has_key and dvalue is not None:
            dkey = by_head(ctx.tensors["key_grad"])
        kernels.attention_backward(
            *(query, key, value, None, self._how),
            *(by_head(ctx.output_grad), None),
            *(dquery, dkey, dvalue, None),
            ctx.scratch,
            threads=ctx.threads,
        )
        if not self._has_key and dvalue is not None and dkey is not None:
            kernels.add(dvalue, dkey, dvalue, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        scores = ctx.input @ ctx.inputs[-1].swapaxes(2, 3)
        if self.scaled_dot_product:
            scores = scores * self._how.scale
        return exported_weights(ctx, scores, causal=self.causal_mask) @ ctx.inputs[1]
