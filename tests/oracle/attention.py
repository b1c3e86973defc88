"""The attention layers.

The generator gives a node inputs of one shape, and finds a dropout mask only in an output. So it
draws no additive mask, no dropout, and for mol_attention a sequence of one step.
"""

import math

import numpy as np

from tests.oracle.functions import sigmoid
from tests.oracle.kinds import MisfitError, exact, kind, sometimes
from tests.oracle.layers import draw_weighted


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(query, key, value, scale, causal, mask=0.0, factors=1.0, rounding=exact):
    """On (..., tokens, width). Returns the output, the weights before dropout, and `back`, which
    gives the derivatives of query, key, value and mask."""
    scores = rounding(scale * query @ key.swapaxes(-1, -2) + mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    p = softmax(scores)

    def back(dy, dweights=0.0):
        dp = dy @ value.swapaxes(-1, -2) * factors + dweights
        dscores = p * (dp - rounding(np.sum(p * dp, -1, keepdims=True), dp))
        dquery, dkey = scale * dscores @ key, scale * dscores.swapaxes(-1, -2) @ query
        return dquery, dkey, (p * factors).swapaxes(-1, -2) @ dy, dscores

    return (p * factors) @ value, p, back


def draw_attention(random, shape):
    return sometimes(random, 0.5, scaled_dot_product=[True], causal_mask=[True])


@kind(draw=draw_attention, inputs=(2, 3), frequency=0.7)
def attention(site, query, value, key=None, *, scaled_dot_product=False, causal_mask=False):
    scale = query.shape[3] ** -0.5 if scaled_dot_product else 1
    keys = value if key is None else key
    y, _, attend_back = attend(query, keys, value, scale, causal_mask, rounding=site.rounding)

    def back(dy):
        dquery, dkey, dvalue, _ = attend_back(dy)
        return [dquery, dvalue + dkey] if key is None else [dquery, dvalue, dkey]

    return y, back


def projected(site, x, unit, weight, bias, *, l2, decay, bias_l2, bias_decay, lora=None):
    """x W + b and its `back`. `bias` may be None. `lora` is the rank and scale of a change to W."""
    spread = math.sqrt(3 / x.shape[-1])
    w = site.weight(weight, (x.shape[-1], unit), spread=spread, l2=l2, decay=decay)
    b = site.weight(bias, unit, l2=bias_l2, decay=bias_decay) if bias else 0
    if lora:
        rank, scale = lora
        names = [weight.replace("weight", f"lora{letter}") for letter in "AB"]
        first = site.weight(names[0], (len(w), rank), spread=spread, l2=l2, decay=decay)
        second = site.weight(names[1], (rank, unit), l2=l2, decay=decay)
        w = w + scale * first @ second

    def back(dy):
        site.grads[weight] = whole = np.einsum("bchi,bcho->io", x, dy)
        if lora:
            site.grads |= {names[0]: scale * whole @ second.T, names[1]: scale * first.T @ whole}
        if bias:
            site.grads[bias] = dy.sum((0, 1, 2))
        return dy @ w.T

    return x @ w + b, back


def penalties(
    weight_regularizer="none", weight_regularizer_constant=1.0, weight_decay=0.0, bias_decay=0.0
):
    l2 = weight_regularizer_constant if weight_regularizer == "l2norm" else 0.0
    return {"l2": l2, "decay": weight_decay, "bias_l2": 0.0, "bias_decay": bias_decay}


def draw_multi_head_attention(random, shape):
    heads = random.choice([1, 2, 3])
    sizes = (1, 2, 5)
    return (
        {"num_heads": heads}
        | sometimes(random, 1 if shape[2] % heads else 0.3, projected_key_dim=sizes)
        | sometimes(random, 0.3, projected_value_dim=sizes, output_shape=sizes, causal_mask=[True])
        | sometimes(random, 0.4, return_attention_weight=("before", "after"))
        | sometimes(random, 0.5, average_attention_weight=[False])
        | draw_weighted(random)
    )


@kind(draw=draw_multi_head_attention, inputs=(3,))
def multi_head_attention(
    site,
    *xs,
    num_heads=1,
    projected_key_dim=None,
    projected_value_dim=None,
    output_shape=None,
    return_attention_weight="none",
    average_attention_weight=True,
    causal_mask=False,
    disable_bias=False,
    lora_rank=None,
    lora_alpha=None,
    lora_projections=("query", "value"),
    **weighted,
):
    if xs[1].shape[2] == 1:  # With one key, half of the gradients are zero and show nothing.
        raise MisfitError
    terms = penalties(**weighted)
    terms |= {"bias_l2": terms["l2"], "bias_decay": terms["decay"]}

    def project(name, x, unit):
        bias = None if disable_bias else f"{name}_bias"
        adapted = (
            lora_rank and (name.removesuffix("fc").rstrip("_") or "output") in lora_projections
        )
        lora = (lora_rank, (lora_alpha or lora_rank) / lora_rank) if adapted else None
        return projected(site, x, unit, f"{name}_weight", bias, **terms, lora=lora)

    def split(x):
        return x.reshape(*x.shape[:3], num_heads, -1).swapaxes(2, 3)

    def join(x):
        return x.swapaxes(2, 3).reshape(*x.shape[:2], x.shape[3], -1)

    dk = projected_key_dim or xs[0].shape[3] // num_heads
    widths = {"query_fc": dk, "key_fc": dk, "value_fc": projected_value_dim or dk}
    parts = [project(n, x, num_heads * widths[n]) for n, x in zip(widths, xs, strict=True)]
    attended, p, attend_back = attend(
        *(split(y) for y, _ in parts), dk**-0.5, causal_mask, rounding=site.rounding
    )
    y, last_back = project("fc", join(attended), output_shape or xs[0].shape[3])
    maps = p.mean(2, keepdims=True) if average_attention_weight else p

    def back(dy, dmaps=None):
        dp = 0 if dmaps is None else dmaps.reshape(maps.shape) * maps.size / p.size
        derivatives = attend_back(split(last_back(dy)), dp)[:3]
        dxs = [part(join(d)) for (_, part), d in zip(parts, derivatives, strict=True)]
        if lora_rank:
            site.grads = {key: grad for key, grad in site.grads.items() if "lora" in key}
        return dxs

    returned = maps.reshape(len(p), -1, *p.shape[3:])
    return (y if return_attention_weight == "none" else [y, returned]), back


def mixture(parameters, state, value, length=np.inf):
    """On (B, 3, K), (B, K), (B, T, W) and (B, 1). Returns the output, the means, and `back`, which
    gives the derivatives of the first three."""
    p, u, w = parameters.swapaxes(0, 1)
    means, scales, shares = state + np.exp(p), np.exp(u) + 1e-8, softmax(w)
    steps = np.arange(1, value.shape[1] + 1)
    upper, lower = ((steps + e - means[..., None]) / scales[..., None] for e in (0.5, -0.5))
    masses = sigmoid(upper) - sigmoid(lower)
    scores = np.einsum("bk,bkt->bt", shares, masses) * (steps <= length)

    def back(dy, dmeans=0.0):
        dscores = (np.einsum("bw,btw->bt", dy, value) * (steps <= length))[:, None]
        dupper, dlower = (dscores * sigmoid(z) * sigmoid(-z) for z in (upper, lower))
        dmeans = dmeans + shares / scales * np.sum(dlower - dupper, 2)
        dscales = shares / scales * np.sum(dlower * lower - dupper * upper, 2)
        dshares = np.sum(dscores * masses, 2)
        dw = shares * (dshares - np.sum(shares * dshares, 1, keepdims=True))
        dparameters = np.stack([dmeans * np.exp(p), dscales * np.exp(u), dw], 1)
        return dparameters, dmeans, scores[..., None] * dy[:, None]

    return np.einsum("bt,btw->bw", scores, value), means, back


def draw_mol_attention(random, shape):
    return {"unit": random.choice([2, 5]), "mol_k": shape[2]} | draw_weighted(random)


@kind(draw=draw_mol_attention, inputs=(3,), frequency=2, shape=(1, 1, 8))
def mol_attention(site, query, value, state, *, unit, mol_k, disable_bias=False, **weighted):
    if state.shape[1:] != (1, 1, mol_k):
        raise MisfitError
    terms, bias = penalties(**weighted), None if disable_bias else "fc_bias"
    before, hidden_back = projected(site, query, unit, "fc_w", bias, **terms)
    hidden = np.tanh(before)
    parameters, parameters_back = projected(site, hidden, 3 * mol_k, "fc_proj_w", None, **terms)
    y, _, mixture_back = mixture(parameters.reshape(-1, 3, mol_k), state[:, 0, 0], value[:, 0])

    def back(dy):
        dparameters, dstate, dvalue = mixture_back(dy[:, 0, 0])
        dhidden = parameters_back(dparameters.reshape(parameters.shape))
        return [hidden_back(dhidden * (1 - hidden**2)), dvalue[:, None], dstate[:, None, None]]

    return y[:, None, None], back


def position_codes(rows, width):
    columns = np.arange(width)
    angles = np.arange(rows)[:, None] / 10000 ** (2 * (columns // 2) / width)
    return np.where(columns % 2, np.cos(angles), np.sin(angles))


@kind(draw=lambda random, shape: {"max_timestep": shape[1] + random.randrange(3)}, frequency=0.5)
def positional_encoding(site, x, *, max_timestep):
    return x + position_codes(*x.shape[2:]), lambda dy: dy
