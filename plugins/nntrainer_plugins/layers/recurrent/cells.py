"""Layers that take one step, from states that are among their inputs."""

from dataclasses import replace
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.layers.recurrent.driver import Direction, has_backward
from nntrainer_plugins.layers.recurrent.kinds import Dropping, GruKind, LstmKind, Recurrent


def finalize_cell(layer: Recurrent, ctx: nn.InitContext, dropout_rate: float = 0.0) -> Direction:
    """Check the inputs, and make every request and declaration."""
    recurrence = replace(layer.recurrence(), dropout_rate=dropout_rate)
    names = ["x", "h", "c"] if isinstance(layer, LstmKind) else ["x", "h"]
    if len(ctx.input_shapes) != len(names):
        raise nn.Error(
            f"found {len(ctx.input_shapes)} inputs, but it needs {len(names)}: {', '.join(names)}",
            key="input_layers",
        )
    for name, shape in zip(names, ctx.input_shapes, strict=True):
        width = shape.width if name == "x" else layer.unit
        if tuple(shape.sample) != (1, 1, width):
            found = ":".join(map(str, shape.sample))
            raise nn.Error(
                f"the input {name} has the shape {found}, but it needs 1:1:{width}",
                key="input_layers",
            )
    ctx.set_outputs(ctx.input_shapes[1:])
    layer.request_weights(ctx)
    direction = Direction(recurrence, layer.unit, 1, has_backward(ctx))
    direction.request_tensors(ctx)
    ctx.declare(flops=direction.flops(ctx.input_shapes[0]))
    ctx.declare(
        gradient_reads=["input", "weights"],
        derivative_reads=["weights", *(f"input({i})" for i in range(1, len(names)))],
        independent_samples=True,
    )
    return direction


class Cell(Dropping):
    def finalize(self, ctx: nn.InitContext) -> None:
        self._direction = finalize_cell(self, ctx, self.live_dropout_rate(ctx))

    def forward(self, ctx: nn.RunContext) -> None:
        h, *c = ctx.outputs
        self._direction.forward(ctx, h, ctx.inputs[1:], *c)

    def backward(self, ctx: nn.RunContext) -> None:
        dh, *dc = ctx.output_grads
        self._direction.backward(ctx, dh, ctx.inputs[1:], *dc)

    def export(self, ctx: nn.ExportContext) -> Any:
        from nntrainer_plugins.layers.recurrent import exporting

        return exporting.step(ctx, self.recurrence(), *ctx.inputs)


class RnnCell(Cell):
    """One step of `rnn`: h' = f(x W_ih + b_ih + h W_hh + b_hh).

    x (B:1:1:F) and h (B:1:1:U) to h'.
    Weights: `weight_ih` (F, U), `weight_hh` (U, U), `bias_ih` and `bias_hh` (U).
    """

    replayable = True

    examples = (nn.Example(unit=5, dropout_rate=0.3, input_shape="7,5"),)


class LstmCell(LstmKind, Cell):
    """One step of `lstm`: c' = s(F) c + s(I) f(G), and h' = s(O) f(c').

    x (B:1:1:W), h and c (B:1:1:U) to h' and c'.
    Weights: `weight_ih` (W, 4U), `weight_hh` (U, 4U), `bias_ih` and `bias_hh` (4U).
    """

    replayable = True

    examples = (nn.Example(unit=5, input_shape="7,5,5"),)


class GruCell(GruKind, Cell):
    """One step of `gru`: h' = z h + (1 - z) g.

    x (B:1:1:F) and h (B:1:1:U) to h'.
    Weights: `weight_ih` (F, 3U), `weight_hh` (U, 3U), `bias_ih` and `bias_hh` (3U).
    """

    replayable = True

    examples = (nn.Example(unit=5, input_shape="7,5"),)
