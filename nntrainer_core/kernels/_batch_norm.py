"""Batch normalization of x shaped (outer, C, inner). Statistics and weights have C elements.

A residual, an activation and its mask are as for `channelwise`, and need inner = 1.
"""

from nntrainer_core.kernels._call import NULL, UINT8, Array, Call, Shape, check_sizes, check_threads
from nntrainer_core.kernels._channelwise import activation_fields, mask_shape
from nntrainer_core.kernels._native import lib


def batch_norm_scratch_bytes(shape: Shape, threads: int) -> int:
    """Enough for any of these functions on `shape`, or on a smaller outer size."""
    name = "batch_norm_scratch_bytes"
    outer, channels, inner = check_sizes(name, shape, 3)
    sizes = check_sizes(name, (outer * channels * inner, channels), 2)
    return int(lib.nnk_batch_norm_scratch_bytes(*sizes, check_threads(name, threads)))


def _run(call: Call, shape: Shape, scratch: Array, **fields: object) -> None:
    outer, channels, inner = shape
    if inner != 1 and any(fields.get(k) for k in ("residual", "dresidual", "mask", "activated")):
        raise call.error(f"the shape is {shape}, but a residual or activation needs inner = 1")
    needed = lib.nnk_batch_norm_scratch_bytes(outer * channels * inner, channels, call.threads)
    call.run(
        call.function,
        scratch=call.scratch(scratch, needed),
        outer=outer,
        channels=channels,
        inner=inner,
        **fields,
    )


def batch_norm_statistics(
    x: Array, mean: Array, variance: Array, scratch: Array, *, threads: int = 1
) -> None:
    """Each channel's mean and biased variance."""
    call = Call("batch_norm_statistics", threads)
    outer, channels, inner = shape = call.shape("x", x, 3)
    if outer * inner == 0:
        raise call.error(f"x has shape {shape}, but a mean needs at least one value")
    _run(
        call,
        shape,
        scratch,
        x=call.reads("x", x),
        batch_mean=call.writes("mean", mean, channels),
        batch_variance=call.writes("variance", variance, channels),
    )


def batch_norm_forward(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    beta: Array,
    epsilon: float,
    out: Array,
    scratch: Array,
    residual: Array | None = None,
    activation: str | None = None,
    mask: Array | None = None,
    *,
    threads: int = 1,
) -> None:
    """out = activation(gamma (x - mean) / √(variance + epsilon) + beta + residual).

    out may be x or residual.
    """
    call = Call("batch_norm_forward", threads)
    outer, channels, _ = shape = call.shape("x", x, 3)
    bits = mask_shape(outer, channels)
    _run(
        call,
        shape,
        scratch,
        x=call.reads("x", x),
        mean=call.reads("mean", mean, channels),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        beta=call.reads("beta", beta, channels),
        residual=NULL if residual is None else call.reads("residual", residual, shape),
        out=call.writes("out", out, shape, ("x", "residual")),
        mask=NULL if mask is None else call.writes("mask", mask, bits, (), UINT8),
        epsilon=epsilon,
        **activation_fields(call, activation, masked=mask is not None),
    )


def _derivatives(
    call: Call, dy: Array, mask: Array | None, dx: Array | None, dresidual: Array | None
) -> dict[str, object]:
    shape, bits = dy.shape, mask_shape(*dy.shape[:2])
    fields = {} if mask is None else {"mask": call.reads("mask", mask, bits, UINT8)}
    if dx is not None:
        fields["out"] = call.writes("dx", dx, shape, ("dy",))
    if dresidual is not None:
        fields["dresidual"] = call.writes("dresidual", dresidual, shape, ("dy",))
    return fields


def batch_norm_backward(
    x: Array,
    dy: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    epsilon: float,
    dx: Array | None,
    dgamma: Array | None,
    dbeta: Array | None,
    scratch: Array,
    dresidual: Array | None = None,
    mask: Array | None = None,
    activation: str | None = None,
    beta: Array | None = None,
    *,
    threads: int = 1,
) -> None:
    """The derivatives and gradients when mean and variance are those of x, in two passes.

    An activation's slopes come from its mask. Where there was no residual, `activation` and `beta`
    may be given instead, to find them again from x. One of dx and dresidual may be dy.
    """
    call = Call("batch_norm_backward", threads)
    _, channels, _ = shape = call.shape("x", x, 3)
    if activation and beta is None:
        raise call.error("an activation was given, and it needs beta")
    _run(
        call,
        shape,
        scratch,
        x=call.reads("x", x),
        dy=call.reads("dy", dy, shape),
        mean=call.reads("mean", mean, channels),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        beta=NULL if beta is None else call.reads("beta", beta, channels),
        **_derivatives(call, dy, mask, dx, dresidual),
        dgamma=NULL if dgamma is None else call.writes("dgamma", dgamma, channels),
        dbeta=NULL if dbeta is None else call.writes("dbeta", dbeta, channels),
        epsilon=epsilon,
        **activation_fields(call, activation),
    )


def batch_norm_frozen_derivative(
    dy: Array,
    variance: Array,
    gamma: Array,
    epsilon: float,
    dx: Array | None,
    scratch: Array,
    dresidual: Array | None = None,
    mask: Array | None = None,
    *,
    threads: int = 1,
) -> None:
    """For statistics that are constants: dresidual = dy under the mask, and
    dx = dresidual gamma / √(variance + epsilon). One of the two may be dy."""
    call = Call("batch_norm_frozen_derivative", threads)
    _, channels, _ = shape = call.shape("dy", dy, 3)
    _run(
        call,
        shape,
        scratch,
        dy=call.reads("dy", dy),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        **_derivatives(call, dy, mask, dx, dresidual),
        epsilon=epsilon,
    )


def batch_norm_fold(
    mean: Array,
    variance: Array,
    gamma: Array,
    beta: Array,
    epsilon: float,
    bias: Array | None,
    scale: Array,
    shift: Array,
    *,
    threads: int = 1,
) -> None:
    """The scale and shift for which x scale + shift is the normalization of x + bias."""
    call = Call("batch_norm_fold", threads)
    (channels,) = call.shape("mean", mean, 1)
    call.run(
        "batch_norm_fold",
        channels=channels,
        mean=call.reads("mean", mean),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        beta=call.reads("beta", beta, channels),
        bias=NULL if bias is None else call.reads("bias", bias, channels),
        scale=call.writes("scale", scale, channels),
        shift=call.writes("shift", shift, channels),
        epsilon=epsilon,
    )
