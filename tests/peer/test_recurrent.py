import random

import pytest
import torch
from torch.func import functional_call

import nntrainer_core as nn
from nntrainer_sdk.conformance.layer_rig import Setting
from nntrainer_sdk.conformance.suite import rigs
from tests.peer.harness import SEEDS, assert_like_torch

# Our gates' columns, and PyTorch's rows.
ORDERS = {"rnn": ("h", "h"), "lstm": ("ifgo", "ifgo"), "gru": ("zrg", "rzg")}


def parameters(family, w, properties, prefix="", suffix=""):
    """Our weights as a PyTorch module names and orders them."""
    ours, theirs = ORDERS[family]
    ours = properties.get("gate_order", ours)
    zero = torch.zeros_like(w["weight_hh"][0])
    tensors = {
        "weight_ih": w[f"{prefix}weight_ih"].T,
        "weight_hh": w[f"{prefix}weight_hh"].T,
        "bias_ih": w.get(f"{prefix}bias_ih", w.get(f"{prefix}bias_h", zero)),
        "bias_hh": w.get(f"{prefix}bias_hh", zero),
    }
    return {
        name + suffix: torch.cat([tensor.chunk(len(ours))[ours.index(gate)] for gate in theirs])
        for name, tensor in tensors.items()
    }


def drawn(seed):
    draw = random.Random(seed)
    properties = {
        "unit": draw.randint(1, 70),
        "integrate_bias": draw.random() < 0.4,
        "disable_bias": draw.random() < 0.2,
    }
    return draw, properties, {"seed": seed, "batch": draw.randint(1, 9)}, draw.randint(1, 40)


def torch_step(family, w, properties, x, *states):
    """The new states, by PyTorch's own cell."""
    cell = getattr(torch.nn, f"{family.upper()}Cell")(x.shape[-1], properties["unit"])
    given = (x, states if family == "lstm" else states[0])
    new = functional_call(cell, parameters(family, w, properties), given)
    return list(new) if family == "lstm" else [new]


def forward_in_training(type_name, *, batch, seed, **example):
    """Our inputs and results in the very step that `assert_like_torch` runs, to read masks from."""
    (rig,) = rigs(type_name, [nn.Example(**example)], None, None)
    data = rig.data(batch, seed)
    return data.inputs, rig.run(Setting(batch_size=batch), data)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ORDERS)
def test_sequences(family, seed):
    draw, properties, run, width = drawn(seed)
    unit, whole, both = properties["unit"], seed % 3 == 0, seed % 4 > 0
    options = {"batch_first": True, "bidirectional": both}
    if family == "rnn":
        options["nonlinearity"] = properties["hidden_state_activation"] = draw.choice(
            ["tanh", "relu"]
        )
    if family == "lstm":
        properties |= {"gate_order": draw.choice(["ifgo", "fgio"]), "full_reverse_state": seed > 5}

    def peer(inputs, w):
        module = getattr(torch.nn, family.upper())(width, unit, **options)
        given = parameters(family, w, properties, "", "_l0")
        if both:
            given |= parameters(family, w, properties, "reverse_", "_l0_reverse")
        y = functional_call(module, given, inputs[0][:, 0])[0][:, None]
        if whole:
            return y
        reverse = y[:, :, :1] if properties.get("full_reverse_state", True) else y[:, :, -1:]
        return torch.cat([y[:, :, -1:, :unit], reverse[..., unit:]], 3)

    properties |= {
        "return_sequences": whole,
        "bidirectional": both,
        "input_shape": (1, draw.randint(1, 7), width),
    }
    assert_like_torch(family, peer, **run, **properties)
    assert_like_torch(family, peer, training=False, **run, **properties)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ORDERS)
def test_dropout_masks_the_h_that_recurs(family, seed):
    draw, properties, run, width = drawn(seed)
    steps = draw.randint(2, 5)
    properties |= {"dropout_rate": 0.25, "return_sequences": True, "input_shape": (1, steps, width)}
    kept = torch.tensor(forward_in_training(family, **run, **properties)[1]["output 0"] != 0)

    def peer(inputs, w):
        states = [torch.zeros(run["batch"], properties["unit"], dtype=torch.float64)] * 2
        hs = []
        for t in range(steps):
            states = torch_step(family, w, properties, inputs[0][:, 0, t], *states)
            states[0] = states[0] * kept[:, 0, t] / 0.75
            hs.append(states[0])
        return torch.stack(hs, 1)[:, None]

    assert_like_torch(family, peer, **run, **properties)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ORDERS)
def test_cells(family, seed):
    _, properties, run, width = drawn(seed)

    def peer(inputs, w):
        states = torch_step(family, w, properties, *(x[:, 0, 0] for x in inputs))
        return [state[:, None, None] for state in states]

    shapes = f"{width}" + f",{properties['unit']}" * (2 if family == "lstm" else 1)
    assert_like_torch(f"{family}cell", peer, input_shape=shapes, **run, **properties)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gru_that_resets_before_its_product(seed):
    """PyTorch has no such module."""
    draw, properties, run, width = drawn(seed)

    def peer(inputs, w):
        w_ih, w_hh, b_ih, b_hh = parameters("gru", w, properties).values()
        (wr, wz, wg), hs = w_hh.T.chunk(3, 1), [torch.zeros_like(w_hh[:1])]
        for a in (inputs[0][:, 0] @ w_ih.T + b_ih + b_hh).unbind(1):
            (ar, az, ag), h = a.chunk(3, 1), hs[-1]
            z, r = torch.sigmoid(az + h @ wz), torch.sigmoid(ar + h @ wr)
            hs.append(z * h + (1 - z) * torch.tanh(ag + (r * h) @ wg))
        return torch.stack(hs[1:], 1)[:, None]

    properties |= {"reset_after": False, "return_sequences": True}
    assert_like_torch("gru", peer, input_shape=(1, draw.randint(1, 7), width), **run, **properties)


@pytest.mark.parametrize("seed", SEEDS)
def test_zoneout(seed):
    _, properties, run, width = drawn(seed)
    properties |= {
        "hidden_state_zoneout_rate": 0.3,
        "cell_state_zoneout_rate": 0.6,
        "max_timestep": 1,
        "timestep": 0,
        "input_shape": f"{width}" + f",{properties['unit']}" * 2,
    }
    given, found = forward_in_training("zoneout_lstmcell", **run, **properties)

    def peer(inputs, w):
        new = torch_step("lstm", w, properties, *(x[:, 0, 0] for x in inputs))
        kept = [torch.tensor(found[f"output {i}"] == given[1 + i]) for i in (0, 1)]
        return [torch.where(kept[i], inputs[1 + i], new[i][:, None, None]) for i in (0, 1)]

    assert_like_torch("zoneout_lstmcell", peer, **run, **properties)
