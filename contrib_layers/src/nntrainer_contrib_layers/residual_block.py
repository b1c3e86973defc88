import nntrainer_core as nn


class ResidualBlock(nn.Composite):
    """ResNet's basic block: relu(bn(conv(relu(bn(conv(x))))) + shortcut(x)) (He et al., 2016).

    B:C:H:W to B:filters:ceil(H / stride):ceil(W / stride). The shortcut is x itself where the shape
    stays, and otherwise a 1x1 convolution with batch normalization. Layers with weights: `conv1`,
    `norm1`, `conv2`, `norm2`, and perhaps `projection` and `projection_norm`.
    """

    filters: int | None = nn.prop(
        default=None, at_least=1, help="Channels of the output. By default the input's."
    )
    kernel_size: int = nn.prop(default=3, at_least=1, help="Of both convolutions. It is odd.")
    stride: int = nn.prop(default=1, at_least=1, help="Of the first convolution and the shortcut.")
    momentum: float = nn.prop(default=0.9, above=0, below=1, help="Of the batch normalizations.")
    epsilon: float = nn.prop(default=1e-5, above=0, help="Of the batch normalizations.")

    examples = (
        nn.Example(input_shape="2:3:4"),
        nn.Example(filters=3, stride=2, input_shape="2:5:4"),
    )

    def validate(self) -> None:
        if self.kernel_size % 2 == 0:
            raise nn.Error(
                f"found {self.kernel_size}, but it needs an odd number, to keep the input's size",
                key="kernel_size",
            )

    def compose(self, ctx: nn.ComposeContext) -> nn.Value:
        shortcut = x = ctx.input
        filters = self.filters or x.shape.channel

        def normalized(x: nn.Value, conv: str, norm: str, size: int, stride: int) -> nn.Value:
            # The normalization would cancel a bias.
            x = ctx.add(
                "conv2d",
                x,
                name=conv,
                filters=filters,
                kernel_size=size,
                stride=stride,
                padding=size // 2,
                disable_bias=True,
                weight_initializer="he_normal",
            )
            settings = {"momentum": self.momentum, "epsilon": self.epsilon}
            return ctx.add("batch_normalization", x, name=norm, axis=1, **settings)

        y = normalized(x, "conv1", "norm1", self.kernel_size, self.stride)
        y = ctx.add("activation", y, name="relu1", activation="relu")
        y = normalized(y, "conv2", "norm2", self.kernel_size, 1)
        if self.stride > 1 or filters != x.shape.channel:
            shortcut = normalized(x, "projection", "projection_norm", 1, self.stride)
        y = ctx.add("addition", y, shortcut, name="sum")
        return ctx.add("activation", y, name="relu2", activation="relu")
