"""The properties that layers with a weight and a bias share."""

from collections.abc import Sequence
from typing import Literal

import nntrainer_core as nn


class Fixable(nn.Layer):
    fixed_weights: bool = nn.prop(
        default=False, help="Its weights are constants, which stay even if the layer is unfrozen."
    )


class WeightedLayer(Fixable):
    weight_initializer: nn.InitializerName = nn.prop(
        default="xavier_uniform", help="How the weights start."
    )
    bias_initializer: nn.InitializerName = nn.prop(default="zeros", help="How the bias starts.")
    weight_regularizer: Literal["none", "l2norm"] = nn.prop(
        default="none", help="l2norm adds c / 2 * sum(w^2) to the loss, leaving out the bias."
    )
    weight_regularizer_constant: float = nn.prop(default=1.0, at_least=0, help="That c.")
    weight_decay: float = nn.prop(
        default=0.0, at_least=0, help="Adds this times the weight to its gradient."
    )
    bias_decay: float = nn.prop(default=0.0, at_least=0, help="The same for the bias.")
    disable_bias: bool = nn.prop(default=False, help="Leave out the bias.")

    @property
    def has_bias(self) -> bool:
        return not self.disable_bias

    def request_weight(
        self,
        ctx: nn.InitContext,
        name: str,
        shape: Sequence[int],
        order: Sequence[int] | None = None,
        *,
        init: nn.InitializerName | None = None,
        trainable: bool = True,
    ) -> None:
        l2 = self.weight_regularizer_constant if self.weight_regularizer == "l2norm" else 0.0
        ctx.request_weight(
            name,
            shape,
            init=init or self.weight_initializer,
            trainable=trainable and not self.fixed_weights,
            order=order,
            l2=l2,
            decay=self.weight_decay,
        )

    def request_bias(
        self, ctx: nn.InitContext, length: int, name: str = "bias", *, trainable: bool = True
    ) -> None:
        if self.has_bias:
            ctx.request_weight(
                name,
                (length,),
                init=self.bias_initializer,
                trainable=trainable and not self.fixed_weights,
                decay=self.bias_decay,
            )
