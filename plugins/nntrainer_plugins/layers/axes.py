"""What the layers that work along an axis, in either layout, share."""

from collections.abc import Sequence

import nntrainer_core as nn

AXIS_NAMES = ("batch", "channel", "height", "width")
AXIS_HELP = "1 is the channel, 2 the height and 3 the width."


def logical(ctx: nn.RunContext, array: nn.Array) -> nn.Array:
    """A view of one of the layer's batches whose axes are batch, channel, height and width."""
    return array.transpose(0, 3, 1, 2) if ctx.layout == "nhwc" else array


def stretch(ctx: nn.RunContext, array: nn.Array, axis: int, start: int, length: int) -> nn.Array:
    """Part of a logical view."""
    return cut(logical(ctx, array), axis, start, length)


def cut(array: nn.Array, axis: int, start: int, length: int) -> nn.Array:
    return array[(*[slice(None)] * axis, slice(start, start + length))]


def resized(shape: nn.Shape, axis: int, length: int) -> nn.Shape:
    return shape.replace(**{AXIS_NAMES[axis]: length})


def two_inputs(ctx: nn.InitContext) -> Sequence[nn.Shape]:
    if (count := len(ctx.input_shapes)) != 2:
        found = "one input" if count == 1 else f"{count} inputs"
        raise nn.Error(f"found {found}, but this layer takes two", key="input_layers")
    return ctx.input_shapes


def repeats_into(small: nn.Shape, whole: nn.Shape) -> bool:
    return all(own in (length, 1) for own, length in zip(small, whole, strict=True))


def misfit(ctx: nn.InitContext, needed: str) -> nn.Error:
    shapes = ", ".join(map(str, ctx.input_shapes))
    return nn.Error(f"found the shapes {shapes}, but {needed}", key="input_layers")
