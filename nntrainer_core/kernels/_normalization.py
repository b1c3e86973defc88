"""Layer, group and RMS normalization of x shaped (outer, runs, middle, width).

Statistics are over the runs and the width. gamma and beta are (groups, runs, width), or
(groups, runs, 1) for one weight to a run, and x[i] has those of group i % groups.
"""

import math

from nntrainer_core.kernels._call import NULL, Array, Call, Shape, check_sizes, check_threads
from nntrainer_core.kernels._native import lib


def normalization_scratch_bytes(shape: Shape, weight_shape: Shape, threads: int) -> int:
    """Enough for `normalization_backward` on `shape`, or on a smaller outer size."""
    name = "normalization_scratch_bytes"
    counts = math.prod(check_sizes(name, shape, 4)), math.prod(check_sizes(name, weight_shape, 3))
    sizes = check_sizes(name, counts, 2)
    return int(lib.nnk_normalization_scratch_bytes(*sizes, check_threads(name, threads)))


def _operands(call: Call, x: Array, gamma: Array) -> dict[str, object]:
    outer, runs, middle, width = shape = call.shape("x", x, 4)
    groups, weight_runs, weight_width = call.shape("gamma", gamma, 3)
    if runs * middle * width == 0:
        raise call.error(f"x has shape {shape}, but must have values along its last three axes")
    if not groups or outer % groups or weight_runs != runs or weight_width not in (1, width):
        raise call.error(
            f"gamma has shape {gamma.shape}, but must have shape (a divisor of {outer}, {runs}, "
            f"{width} or 1) since x is {shape}"
        )
    sizes = {"outer": outer, "runs": runs, "middle": middle, "width": width}
    sizes |= {"groups": groups, "weight_width": weight_width}
    return {"x": call.reads("x", x), "gamma": call.reads("gamma", gamma), **sizes}


def normalization_forward(
    x: Array,
    gamma: Array,
    beta: Array | None,
    epsilon: float,
    out: Array,
    *,
    centred: bool = True,
    threads: int = 1,
) -> None:
    """out = gamma d / √(mean(d²) + epsilon) + beta, with d = x - mean(x) if centred, and else x.

    out may be x.
    """
    call = Call("normalization_forward", threads)
    call.run(
        call.function,
        **_operands(call, x, gamma),
        beta=NULL if beta is None else call.reads("beta", beta, gamma.size),
        out=call.writes("out", out, x.shape, ("x",)),
        epsilon=epsilon,
        centred=bool(centred),
    )


def normalization_backward(
    x: Array,
    dy: Array,
    gamma: Array,
    epsilon: float,
    dx: Array | None,
    dgamma: Array | None,
    dbeta: Array | None,
    scratch: Array,
    *,
    centred: bool = True,
    threads: int = 1,
) -> None:
    """Whichever of the derivative and the two gradients are not None. dx may be dy."""
    call = Call("normalization_backward", threads)
    call.run(
        call.function,
        **_operands(call, x, gamma),
        dy=call.reads("dy", dy, x.shape),
        out=NULL if dx is None else call.writes("dx", dx, x.shape, ("dy",)),
        dgamma=NULL if dgamma is None else call.writes("dgamma", dgamma, gamma.size),
        dbeta=NULL if dbeta is None else call.writes("dbeta", dbeta, gamma.size),
        scratch=call.scratch(
            scratch, lib.nnk_normalization_scratch_bytes(x.size, gamma.size, threads)
        ),
        epsilon=epsilon,
        centred=bool(centred),
    )
