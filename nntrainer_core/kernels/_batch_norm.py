"""Batch normalization of x shaped (outer, C, inner). Statistics and weights have C elements."""

from nntrainer_core.kernels._call import NULL, Array, Call, Shape, check_sizes, check_threads
from nntrainer_core.kernels._native import lib


def batch_norm_scratch_bytes(shape: Shape, threads: int) -> int:
    """Enough for any of these functions on `shape`, or on a smaller outer size."""
    name = "batch_norm_scratch_bytes"
    outer, channels, inner = check_sizes(name, shape, 3)
    sizes = check_sizes(name, (outer * channels * inner, channels), 2)
    return int(lib.nnk_batch_norm_scratch_bytes(*sizes, check_threads(name, threads)))


def _run(call: Call, shape: Shape, scratch: Array, **fields: object) -> None:
    outer, channels, inner = shape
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
    *,
    threads: int = 1,
) -> None:
    """out = gamma (x - mean) / √(variance + epsilon) + beta. out may be x."""
    call = Call("batch_norm_forward", threads)
    _, channels, _ = shape = call.shape("x", x, 3)
    _run(
        call,
        shape,
        scratch,
        x=call.reads("x", x),
        mean=call.reads("mean", mean, channels),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        beta=call.reads("beta", beta, channels),
        out=call.writes("out", out, shape, ("x",)),
        epsilon=epsilon,
    )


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
    *,
    threads: int = 1,
) -> None:
    """The derivative and gradients when mean and variance are those of x. dx may be dy."""
    call = Call("batch_norm_backward", threads)
    _, channels, _ = shape = call.shape("x", x, 3)
    _run(
        call,
        shape,
        scratch,
        x=call.reads("x", x),
        dy=call.reads("dy", dy, shape),
        mean=call.reads("mean", mean, channels),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        out=NULL if dx is None else call.writes("dx", dx, shape, ("dy",)),
        dgamma=NULL if dgamma is None else call.writes("dgamma", dgamma, channels),
        dbeta=NULL if dbeta is None else call.writes("dbeta", dbeta, channels),
        epsilon=epsilon,
    )


def batch_norm_frozen_derivative(
    dy: Array,
    variance: Array,
    gamma: Array,
    epsilon: float,
    dx: Array,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """dx = dy gamma / √(variance + epsilon), for statistics that are constants. dx may be dy."""
    call = Call("batch_norm_frozen_derivative", threads)
    _, channels, _ = shape = call.shape("dy", dy, 3)
    _run(
        call,
        shape,
        scratch,
        dy=call.reads("dy", dy),
        variance=call.reads("variance", variance, channels),
        gamma=call.reads("gamma", gamma, channels),
        out=call.writes("dx", dx, shape, ("dy",)),
        epsilon=epsilon,
    )
