"""The properties and weights of each kind of cell, which its layer over sequences shares."""

from typing import Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.dropout import live_rate
from nntrainer_plugins.layers.weighted import WeightedLayer

# Those whose derivative follows from their output, which is all that is saved.
RecurrentActivation = Literal[
    "none",
    "relu",
    "sigmoid",
    "tanh",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "softplus",
    "hard_sigmoid",
]


class Recurrent(WeightedLayer):
    unit: int = nn.prop(at_least=1, help="The width of the state, U.")
    hidden_state_activation: RecurrentActivation = nn.prop(
        default="tanh", help="The function f that makes the new state."
    )
    integrate_bias: bool = nn.prop(
        default=False, help="Have one bias, `bias_h`, in place of `bias_ih` and `bias_hh`."
    )

    def recurrence(self) -> kernels.Recurrence:
        return kernels.Recurrence("rnn", self.hidden_state_activation)

    def request_weights(self, ctx: nn.InitContext, prefix: str = "") -> None:
        width = self.recurrence().gate_count * self.unit
        self.request_weight(ctx, f"{prefix}weight_ih", (ctx.input_shapes[0].width, width))
        self.request_weight(ctx, f"{prefix}weight_hh", (self.unit, width), order=(1, 0))
        for name in ["bias_h"] if self.integrate_bias else ["bias_ih", "bias_hh"]:
            self.request_bias(ctx, width, prefix + name)


class Dropping(Recurrent):
    dropout_rate: float = nn.prop(
        default=0.0,
        at_least=0,
        at_most=1,
        help="In training, masks each new h, which also recurs masked. Up to 0.001 is off.",
    )

    def live_dropout_rate(self, ctx: nn.InitContext) -> float:
        return live_rate(self.dropout_rate, ctx)


class Gated(Recurrent):
    recurrent_activation: RecurrentActivation = nn.prop(
        default="sigmoid", help="The function s of the gates."
    )

    def gated(self, cell: str) -> kernels.Recurrence:
        return kernels.Recurrence(cell, self.hidden_state_activation, self.recurrent_activation)


class LstmKind(Gated):
    def recurrence(self) -> kernels.Recurrence:
        return self.gated("lstm")


class GruKind(Gated):
    reset_after: bool = nn.prop(
        default=True, help="Apply the reset gate after the recurrent product, not to h before it."
    )

    def recurrence(self) -> kernels.Recurrence:
        return self.gated("gru" if self.reset_after else "gru_reset_before")
