from typing import Literal

import nntrainer_core as nn


class SqueezeExcite(nn.Composite):
    """Scales each channel by a gate: y = x gate(expand(relu(reduce(mean(x))))) (Hu et al., 2018).

    The mean is over the height and the width, and the shape stays. Layers with weights: the 1x1
    convolutions `reduce` (C to `filters`) and `expand` (back to C), each with a bias.
    """

    filters: int | None = nn.prop(
        default=None,
        at_least=1,
        help="Channels between the convolutions. By default a quarter of the input's, rounded up.",
    )
    gate: Literal["sigmoid", "hard_sigmoid"] = nn.prop(
        default="sigmoid", help="EfficientNet has sigmoid, and MobileNetV3 hard_sigmoid."
    )

    examples = (
        nn.Example(input_shape="6:2:3"),
        nn.Example(filters=3, gate="hard_sigmoid", input_shape="2:3:4"),
    )

    def compose(self, ctx: nn.ComposeContext) -> nn.Value:
        x, channels = ctx.input, ctx.input.shape.channel
        filters = self.filters or -(-channels // 4)
        y = ctx.add("pooling2d", x, name="mean", pooling="global_average")
        y = ctx.add("conv2d", y, name="reduce", filters=filters, kernel_size=1)
        y = ctx.add("activation", y, name="relu", activation="relu")
        y = ctx.add("conv2d", y, name="expand", filters=channels, kernel_size=1)
        y = ctx.add("activation", y, name="gate", activation=self.gate)
        return ctx.add("multiply", x, y, name="scale")
