"""What the attention layers share: their refusals, and the kernels' view of a sequence."""

from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


def check_input_count(ctx: nn.InitContext, *roles: str) -> None:
    """The last role is optional."""
    if len(ctx.input_shapes) not in (len(roles) - 1, len(roles)):
        raise nn.Error(
            f"found {len(ctx.input_shapes)} input(s), but it needs {', '.join(roles[:-1])} and "
            f"optionally {roles[-1]}, in that order",
            key="input_layers",
        )


def check_shape(role: str, found: nn.Shape, needed: tuple[int, int, int], why: str) -> None:
    if tuple(found.sample) != needed:
        found_text, needed_text = (":".join(map(str, axes)) for axes in (found.sample, needed))
        raise nn.Error(
            f"found a {role} of {found_text}, but it needs {needed_text} ({why})",
            key="input_layers",
        )


def check_causal(query: nn.Shape, key: nn.Shape) -> None:
    if query.height != key.height:
        raise nn.Error(
            f"found {query.height} queries and {key.height} keys, but a causal mask needs as many "
            "of each",
            key="causal_mask",
        )


def request_attention_scratch(
    ctx: nn.InitContext, query: tuple[int, int, int], value: tuple[int, int, int]
) -> None:
    """Both are (tokens, heads, width). Each channel of each sample is a sequence of its own."""
    sequences = ctx.input_shapes[0].batch * ctx.input_shapes[0].channel
    shapes = (sequences, *query), (sequences, *value)
    forward = kernels.attention_scratch_bytes(*shapes, ctx.threads, backward=False)
    backward = kernels.attention_scratch_bytes(*shapes, ctx.threads, backward=True)
    ctx.request_scratch(forward, "forward")
    ctx.request_scratch(backward, "backward")


def by_head(batch: nn.Array, heads: int = 1) -> nn.Array:
    """(B, C, T, heads * width) as (B * C, T, heads, width)."""
    return batch.reshape(-1, batch.shape[2], heads, batch.shape[3] // heads)


def exported_weights(ctx: nn.ExportContext, scores: Any, *, causal: bool) -> Any:
    """The attention weights for scores whose last axes are the queries and the keys."""
    if causal:
        scores = scores + np.triu(np.full(scores.shape[-2:], -np.inf, np.float32), 1)
    return ctx.activation("softmax", scores)
