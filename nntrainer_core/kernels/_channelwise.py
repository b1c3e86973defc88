"""One pass over (rows, width) for all that follows a convolution, and masks of a bit a value."""

from nntrainer_core.kernels._activations import ELEMENTWISE
from nntrainer_core.kernels._call import NULL, UINT8, Array, Call

# Those that are cheap enough to apply within another pass, and to evaluate again on the way back.
FUSED_ACTIVATIONS = ("relu", "relu6", "leaky_relu", "hard_swish", "swish")
# Those whose slope is 0 or 1, so that a bit holds it.
MASKED_ACTIVATIONS = ("relu", "relu6")


def mask_shape(rows: int, width: int) -> tuple[int, int]:
    """Of the uint8 array with a bit for each value, as `np.packbits(bitorder="little")` has it."""
    return rows, (width + 7) // 8


def activation_fields(call: Call, name: str | None, *, masked: bool = False) -> dict[str, int]:
    choices = MASKED_ACTIVATIONS if masked else (None, *FUSED_ACTIVATIONS)
    if name not in choices:
        needs = "with a mask it must" if masked else "must"
        raise call.error(f"activation is {name!r}, but {needs} be one of {choices}")
    return {"activated": 1, "kind": ELEMENTWISE[name].kind} if name else {}


def channelwise(
    x: Array,
    out: Array | None,
    scale: Array | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    activation: str | None = None,
    mask: Array | None = None,
    *,
    threads: int = 1,
) -> None:
    """out = activation(x scale + bias + residual), where scale and bias have a value a column.

    The mask gets the activation's slopes. out may be x or residual, or None for the mask alone.
    """
    call = Call("channelwise", threads)
    rows, width = shape = call.shape("x", x, 2)
    if (scale is None) != (bias is None):
        raise call.error("only one of scale and bias was given, but it needs both or neither")
    call.run(
        "channelwise",
        rows=rows,
        width=width,
        x=call.reads("x", x),
        scale=NULL if scale is None else call.reads("scale", scale, width),
        bias=NULL if bias is None else call.reads("bias", bias, width),
        residual=NULL if residual is None else call.reads("residual", residual, shape),
        out=NULL if out is None else call.writes("out", out, shape, ("x", "residual")),
        mask=NULL if mask is None else call.writes("mask", mask, mask_shape(*shape), (), UINT8),
        **activation_fields(call, activation, masked=mask is not None),
    )


def apply_mask(mask: Array, dy: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = dy where the mask has a bit, and otherwise 0. dx may be dy."""
    call = Call("apply_mask", threads)
    rows, width = shape = call.shape("dy", dy, 2)
    call.run(
        "apply_mask",
        rows=rows,
        width=width,
        mask=call.reads("mask", mask, mask_shape(*shape), UINT8),
        dy=call.reads("dy", dy),
        out=call.writes("dx", dx, shape, ("dy",)),
    )
