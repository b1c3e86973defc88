"""Layers that run a cell over a whole sequence, from a state of zero."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.recurrent.driver import Direction, has_backward
from nntrainer_plugins.layers.recurrent.kinds import Dropping, GruKind, LstmKind


class OverSequence(Dropping):
    return_sequences: bool = nn.prop(default=False, help="Give every step's h, not just the last.")
    bidirectional: bool = nn.prop(
        default=False,
        help="Also run backwards, with a second set of weights named `reverse_...`. The output is "
        "then 2U wide, forward half first, and both halves follow the input's order.",
    )

    def reverse_reads_all(self) -> bool:
        """Whether the reverse half of an output that is no sequence has seen the whole input."""
        return True

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        if shape.channel != 1:
            raise nn.Error(
                f"the input has {shape.channel} channels, but it needs one sequence, shaped "
                "1:steps:features",
                key="input_layers",
            )
        recurrence = replace(self.recurrence(), dropout_rate=self.live_dropout_rate(ctx))
        forward = Direction(recurrence, self.unit, shape.height, has_backward(ctx))
        self._directions = [forward]
        if self.bidirectional:
            steps = shape.height if self.return_sequences or self.reverse_reads_all() else 1
            reverse = replace(recurrence, reverse=True)
            self._directions.append(replace(forward, recurrence=reverse, steps=steps))

        height = shape.height if self.return_sequences else 1
        ctx.set_output((1, height, len(self._directions) * self.unit))
        for direction in self._directions:
            self.request_weights(ctx, direction.prefix)
            direction.request_tensors(ctx)
        ctx.declare(flops=sum(direction.flops(shape) for direction in self._directions))
        ctx.declare(
            gradient_reads=["input", "weights"],
            derivative_reads=["weights"],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        for direction in self._directions:
            direction.forward(ctx, ctx.output)

    def backward(self, ctx: nn.RunContext) -> None:
        for direction in self._directions:
            direction.backward(ctx, ctx.output_grad)

    def export(self, ctx: nn.ExportContext) -> Any:
        from nntrainer_plugins.layers.recurrent import exporting

        halves = [exporting.sequence(ctx, each, self.return_sequences) for each in self._directions]
        return np.concatenate(halves, 3)


class Rnn(OverSequence):
    """h' = f(x W_ih + b_ih + h W_hh + b_hh) at each step, from h = 0 (Elman, 1990).

    B:1:T:F to B:1:1:U, or to B:1:T:U with `return_sequences`.
    Weights: `weight_ih` (F, U), `weight_hh` (U, U), `bias_ih` and `bias_hh` (U).
    """

    replayable = True

    examples = (
        nn.Example(unit=5, input_shape="1:4:3"),
        nn.Example(unit=3, bidirectional=True, disable_bias=True, input_shape="1:3:4"),
    )


class Lstm(LstmKind, OverSequence):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), from h = c = 0.

    The column blocks of x W_ih + b_ih + h W_hh + b_hh are the input, forget, candidate and output
    gates, I, F, G and O. Then c' = s(F) c + s(I) f(G), and h' = s(O) f(c').

    B:1:T:W to B:1:1:U, or to B:1:T:U with `return_sequences`.
    Weights: `weight_ih` (W, 4U), `weight_hh` (U, 4U), `bias_ih` and `bias_hh` (4U).
    """

    replayable = True

    max_timestep: int | None = nn.prop(
        default=None, at_least=1, help="At most T. It changes nothing: every step is run."
    )
    gate_order: Literal["ifgo", "fgio"] = nn.prop(
        default="ifgo", help="The order of the gates' columns. NNTrainer 0.2 had fgio."
    )
    full_reverse_state: bool = nn.prop(
        default=False,
        help="With `bidirectional` and no `return_sequences`, give the reverse state that has "
        "seen every step. Set it in new models: NNTrainer's has seen only the last step.",
    )

    examples = (
        nn.Example(unit=5, gate_order="fgio", integrate_bias=True, input_shape="1:4:3"),
        nn.Example(unit=3, bidirectional=True, input_shape="1:3:4"),
        nn.Example(
            unit=3, bidirectional=True, return_sequences=True, dropout_rate=0.3, input_shape="1:3:4"
        ),
    )

    def recurrence(self) -> kernels.Recurrence:
        return self.gated("lstm" if self.gate_order == "ifgo" else "lstm_fgio")

    def reverse_reads_all(self) -> bool:
        return self.full_reverse_state

    def finalize(self, ctx: nn.InitContext) -> None:
        steps = ctx.input_shape.height
        if self.max_timestep is not None and self.max_timestep > steps:
            raise nn.Error(
                f"found {self.max_timestep}, but it needs at most the input's {steps} steps",
                key="max_timestep",
            )
        super().finalize(ctx)


class Gru(GruKind, OverSequence):
    """The gated recurrent unit (Cho et al., 2014), from h = 0.

    The column blocks of a = x W_ih + b_ih and r = h W_hh + b_hh are the update gate, the reset
    gate and the candidate. With z = s(a_z + r_z) and p = s(a_r + r_r), h' = z h + (1 - z) g, where
    g = f(a_g + p r_g), or f(a_g + (p h) W_hg + b_hg) without `reset_after`.

    B:1:T:F to B:1:1:U, or to B:1:T:U with `return_sequences`.
    Weights: `weight_ih` (F, 3U), `weight_hh` (U, 3U), `bias_ih` and `bias_hh` (3U).
    """

    replayable = True

    examples = (
        nn.Example(unit=5, bidirectional=True, return_sequences=True, input_shape="1:4:3"),
        nn.Example(unit=4, reset_after=False, dropout_rate=0.3, input_shape="1:3:4"),
    )
