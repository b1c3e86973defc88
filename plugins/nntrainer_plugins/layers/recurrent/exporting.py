"""The cells as an export states them."""

from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core.kernels import Recurrence
from nntrainer_plugins.layers.recurrent.driver import Direction

# For each cell, ONNX's operator, and which of our gates is at each of its places.
_OPERATORS = {
    "rnn": ("RNN", [0]),
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "lstm_fgio": ("LSTM", [2, 3, 0, 1]),
    "gru": ("GRU", [0, 1, 2]),
    "gru_reset_before": ("GRU", [0, 1, 2]),
}
# Those that every ONNX runtime has inside these operators.
_FUNCTIONS = {"relu", "sigmoid", "tanh"}


def step(ctx: nn.ExportContext, how: Recurrence, x: Any, h: Any, c: Any = None) -> list[Any]:
    """The next h, and an LSTM's next c."""
    w_ih, w_hh, b_ih, b_hh = _weights(ctx, how)
    return _advance(ctx, how, x @ w_ih + b_ih, w_hh, b_hh, h, c)


def sequence(ctx: nn.ExportContext, direction: Direction, every_step: bool) -> Any:
    """One operator where ONNX has one, and else each step written out."""
    how, unit, x = direction.recurrence, direction.unit, ctx.input[:, :, -direction.steps :]
    w_ih, w_hh, b_ih, b_hh = _weights(ctx, how)
    if ctx.format == "onnx" and {how.activation, how.gate_activation} <= _FUNCTIONS:
        ys = _operator(ctx, direction, x)
        return ys if every_step else ys[:, :, :1] if how.reverse else ys[:, :, -1:]
    gates, zeros = x @ w_ih + b_ih, np.zeros((1, 1, 1, unit), np.float32)
    states, hs = [zeros, zeros], []
    for t in range(direction.steps)[:: -1 if how.reverse else 1]:
        states = _advance(ctx, how, gates[:, :, t : t + 1], w_hh, b_hh, *states)
        hs.append(states[0])
    return np.concatenate(hs[:: -1 if how.reverse else 1], 2) if every_step else hs[-1]


def _weights(ctx: nn.ExportContext, how: Recurrence) -> list[nn.Array]:
    prefix = "reverse_" if how.reverse else ""
    w_ih, w_hh = (ctx.weights[f"{prefix}weight_{side}"] for side in ("ih", "hh"))
    zeros = np.zeros(w_hh.shape[1], np.float32)
    b_ih = ctx.weights.get(f"{prefix}bias_ih", ctx.weights.get(f"{prefix}bias_h", zeros))
    return [w_ih, w_hh, b_ih, ctx.weights.get(f"{prefix}bias_hh", zeros)]


def _advance(
    ctx: nn.ExportContext,
    how: Recurrence,
    given: Any,
    weight: nn.Array,
    bias: nn.Array,
    h: Any,
    c: Any = None,
) -> list[Any]:
    """`given` is the input's share of the gates."""
    unit, apply = len(weight), ctx.activation
    f, s = how.activation, how.gate_activation
    blocks = [np.s_[..., i * unit : (i + 1) * unit] for i in range(how.gate_count)]
    recalled = h @ weight + bias
    gates = given + recalled
    if how.cell == "rnn":
        return [apply(f, gates)]
    if how.cell.startswith("lstm"):
        i, o, forget, g = (gates[blocks[place]] for place in _OPERATORS[how.cell][1])
        c = apply(s, forget) * c + apply(s, i) * apply(f, g)
        return [apply(s, o) * apply(f, c), c]
    z, p, last = apply(s, gates[blocks[0]]), apply(s, gates[blocks[1]]), blocks[2]
    reset = p * recalled[last] if how.cell == "gru" else (p * h) @ weight[last] + bias[last]
    return [z * h + (1 - z) * apply(f, given[last] + reset)]


def _operator(ctx: nn.ExportContext, direction: Direction, x: Any) -> Any:
    how, unit = direction.recurrence, direction.unit
    operator, gates = _OPERATORS[how.cell]
    columns = np.arange(len(gates) * unit).reshape(-1, unit)[gates].ravel()
    w_ih, w_hh, b_ih, b_hh = (each[..., columns].T[None] for each in _weights(ctx, how))
    f, s = how.activation.title(), how.gate_activation.title()
    ys = ctx.onnx(
        operator,
        *(x[:, 0].swapaxes(0, 1), w_ih, w_hh, np.concatenate([b_ih, b_hh], 1)),
        shape=(direction.steps, 1, x.shape[0], unit),
        hidden_size=unit,
        direction="reverse" if how.reverse else "forward",
        activations={"RNN": [f], "GRU": [s, f], "LSTM": [s, f, f]}[operator],
        **({"linear_before_reset": 1} if how.cell == "gru" else {}),
    )
    return ys.swapaxes(0, 2)
