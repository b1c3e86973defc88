"""Euclidean lengths of feature vectors, and the nearest-centroid classifier."""

import math

from nntrainer_core.kernels._call import Array, Call


def l2_normalize(x: Array, out: Array, epsilon: float, *, threads: int = 1) -> None:
    """out = x / (‖x‖₂ + epsilon) for each sample of (B, ...); zeros stay zeros. out may be x."""
    call = Call("l2_normalize", threads)
    shape = call.shape("x", x)
    call.run(
        call.function,
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        rows=shape[0],
        width=math.prod(shape[1:]),
        factor=epsilon,
    )


def centroid_update(
    x: Array, labels: Array, means: Array, counts: Array, *, threads: int = 1
) -> None:
    """Each row of x (B, N) joins the running mean (K, N) of the class at which its label peaks."""
    call = Call("centroid_update", threads)
    (samples, width), classes = call.shape("x", x, 2), call.shape("means", means, 2)[0]
    if not classes:
        raise call.error(f"means has shape {means.shape}, but must have at least one class")
    call.run(
        call.function,
        x=call.reads("x", x),
        labels=call.reads("labels", labels, (samples, classes)),
        means=call.writes("means", means, (classes, width)),
        counts=call.writes("counts", counts, classes),
        samples=samples,
        classes=classes,
        width=width,
    )


def centroid_scores(x: Array, means: Array, counts: Array, out: Array, *, threads: int = 1) -> None:
    """out[b, k] = -‖x[b] - means[k]‖₂, or the lowest finite float32 where counts[k] is 0."""
    call = Call("centroid_scores", threads)
    (samples, width), classes = call.shape("x", x, 2), call.shape("means", means, 2)[0]
    call.run(
        call.function,
        x=call.reads("x", x),
        means=call.reads("means", means, (classes, width)),
        counts=call.reads("counts", counts, classes),
        out=call.writes("out", out, (samples, classes)),
        samples=samples,
        classes=classes,
        width=width,
    )
