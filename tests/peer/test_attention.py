import random

import pytest
import torch
from torch.nn import functional

from tests.peer.harness import SEEDS, assert_like_torch

ROLES = ("query", "key", "value")


def draw_lengths(draw):
    """Whether the mask is causal, and the numbers of queries and keys."""
    causal, queries = draw.random() < 0.4, draw.choice([draw.randint(1, 40), 150])
    return causal, queries, queries if causal else draw.randint(1, 70)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    draw = random.Random(seed)
    (causal, queries, keys), scaled = draw_lengths(draw), draw.random() < 0.5
    channels, width = draw.randint(1, 2), draw.randint(1, 20)
    shapes = [(channels, queries, width), (channels, keys, width)]
    if seed % 2:
        shapes.insert(1, (channels, keys, draw.randint(1, 20)))
    assert_like_torch(
        "attention",
        lambda x, _: functional.scaled_dot_product_attention(
            x[0], x[-1], x[1], is_causal=causal, scale=None if scaled else 1
        ),
        seed=seed,
        input_shape=shapes,
        scaled_dot_product=scaled,
        causal_mask=causal,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_multi_head_attention_is_the_module_of_that_name(seed):
    draw = random.Random(seed)
    (causal, queries, keys), heads = draw_lengths(draw), draw.randint(1, 4)
    width, key_width, value_width = heads * draw.randint(1, 9), draw.randint(37, 45), 7
    masked, averaged, training = seed % 2, seed % 4 < 2, seed % 3 > 0
    module = torch.nn.MultiheadAttention(
        width, heads, kdim=key_width, vdim=value_width, batch_first=True
    )

    def peer(inputs, w):
        parameters = {f"{role[0]}_proj_weight": w[f"{role}_fc_weight"].T for role in ROLES}
        parameters["in_proj_bias"] = torch.cat([w[f"{role}_fc_bias"] for role in ROLES])
        parameters |= {"out_proj.weight": w["fc_weight"].T, "out_proj.bias": w["fc_bias"]}
        mask = torch.full((queries, keys), -torch.inf if causal else 0).triu(1).double()
        if masked:
            mask = mask + inputs[3].flatten(0, 1)
        options = {"attn_mask": mask, "average_attn_weights": averaged}
        sequences = tuple(x[:, 0] for x in inputs[:3])
        y, weights = torch.func.functional_call(module, parameters, sequences, options)
        return y[:, None], weights[:, None] if averaged else weights

    shapes = [(1, queries, width), (1, keys, key_width), (1, keys, value_width)]
    assert_like_torch(
        "multi_head_attention",
        peer,
        seed=seed,
        training=training,
        input_shape=shapes + [(heads, queries, keys)] * masked,
        num_heads=heads,
        causal_mask=causal,
        dropout_rate=0 if training else 0.5,
        return_attention_weight=draw.choice(["before", "after"]),
        average_attention_weight=averaged,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_multi_head_attention_of_any_widths_and_channels(seed):
    draw = random.Random(seed)
    (_, queries, keys), heads, channels = draw_lengths(draw), draw.randint(1, 4), draw.randint(1, 3)

    def peer(inputs, w):
        def project(name, x):
            return x @ w[f"{name}_weight"] + w.get(f"{name}_bias", 0)

        parts = [
            project(f"{role}_fc", x).unflatten(3, (heads, -1)).transpose(2, 3)
            for role, x in zip(ROLES, inputs, strict=False)
        ]
        mask = inputs[3].unflatten(1, (channels, heads))
        attended = functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        return project("fc", attended.transpose(2, 3).flatten(3))

    shapes = [(channels, rows, draw.randint(1, 30)) for rows in (queries, keys, keys)]
    assert_like_torch(
        "multi_head_attention",
        peer,
        seed=seed,
        input_shape=[*shapes, (channels * heads, queries, keys)],
        num_heads=heads,
        projected_key_dim=draw.randint(1, 20),
        projected_value_dim=draw.randint(1, 20),
        output_shape=draw.randint(1, 20),
        disable_bias=draw.random() < 0.3,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_multi_head_attention_with_low_rank_changes(seed):
    draw = random.Random(seed)
    (_, queries, keys), heads, rank = draw_lengths(draw), draw.randint(1, 4), draw.randint(1, 20)
    chosen, alpha = draw.sample([*ROLES, "output"], seed % 4 + 1), draw.randint(1, 20)

    def peer(inputs, w):
        assert sum("lora" in name for name in w) == 2 * len(chosen)

        def project(role, x):
            name = "fc" if role == "output" else f"{role}_fc"
            y = x @ w[f"{name}_weight"] + w[f"{name}_bias"]
            if role in chosen:
                y = y + alpha / rank * x @ w[f"{name}_loraA"] @ w[f"{name}_loraB"]
            return y

        parts = [
            project(role, x).unflatten(3, (heads, -1)).transpose(2, 3)
            for role, x in zip(ROLES, inputs, strict=True)
        ]
        attended = functional.scaled_dot_product_attention(*parts)
        return project("output", attended.transpose(2, 3).flatten(3))

    assert_like_torch(
        "multi_head_attention",
        peer,
        seed=seed,
        input_shape=[(2, rows, draw.randint(1, 30)) for rows in (queries, keys, keys)],
        num_heads=heads,
        projected_key_dim=draw.randint(1, 20),
        lora_rank=rank,
        lora_alpha=alpha,
        lora_projections=chosen,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_mol_attention(seed):
    draw = random.Random(seed)
    steps, components, limited, outputs = draw.randint(1, 40), draw.randint(1, 9), seed % 2, 2
    outputs -= seed % 3 == 0

    def peer(inputs, w):
        query, value, state = inputs[:3]
        p, u, shares = (torch.tanh(query @ w["fc_w"] + w["fc_bias"]) @ w["fc_proj_w"]).chunk(3, 3)
        means, scales = state + p.exp(), u.exp() + 1e-8
        t = torch.arange(1.0, steps + 1)[:, None]
        masses = ((t + 0.5 - means) / scales).sigmoid() - ((t - 0.5 - means) / scales).sigmoid()
        scores = (shares.softmax(3) * masses).sum(3, keepdim=True)
        if limited:
            scores = scores * (t <= inputs[3])
        return [scores.mT @ value, means][:outputs]

    shapes = [(1, 1, draw.randint(1, 20)), (1, steps, draw.randint(1, 40)), (1, 1, components)]
    assert_like_torch(
        "mol_attention",
        peer,
        seed=seed,
        input_shape=shapes + [(1, 1, 1)] * limited,
        input_range=(-1, 5),
        fixed_inputs=[3] * limited,
        outputs=outputs,
        unit=draw.randint(1, 20),
        mol_k=components,
        bias_initializer="he_normal",
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_positional_encoding(seed):
    draw = random.Random(seed)
    rows, width = draw.randint(1, 200), draw.randint(1, 70)
    angles = torch.outer(
        torch.arange(rows).double(), 10000 ** (-torch.arange(0, width, 2).double() / width)
    )
    codes = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]
    assert_like_torch(
        "positional_encoding",
        lambda inputs, _: inputs[0] + codes,
        seed=seed,
        input_shape=(draw.randint(1, 2), rows, width),
        max_timestep=rows + draw.randint(0, 3),
    )
