"""Picking values by their index along one axis of 4-axis arrays."""

import math

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import Array, Call, Shape
from nntrainer_core.kernels._native import ffi


def take_forward(x: Array, index: Array, axis: int, out: Array, *, threads: int = 1) -> None:
    """out = np.take_along_axis(x, index, axis), for an axis from 1 to 3.

    Indices are floats, whose fractions are dropped. One that is out of range raises `Error`, and
    nothing is written. On the other axes, index is as long as x, or has length 1 and is repeated.
    """
    call = Call("take_forward", threads)
    whole = call.shape("x", x, 4)
    taken = _taken_shape(call, whole, index, axis)
    arrays = {"x": call.reads("x", x), "index": call.reads("index", index)}
    _run(call, whole, taken, index, axis, **arrays, out=call.writes("out", out, taken))


def take_derivative(dy: Array, index: Array, axis: int, dx: Array, *, threads: int = 1) -> None:
    """Each value of dx is the sum of dy over the places that took it."""
    call = Call("take_derivative", threads)
    whole = call.shape("dx", dx, 4)
    taken = _taken_shape(call, whole, index, axis)
    arrays = {"x": call.reads("dy", dy, taken), "index": call.reads("index", index)}
    _run(call, whole, taken, index, axis, **arrays, out=call.writes("dx", dx))


def _taken_shape(call: Call, whole: Shape, index: Array, axis: int) -> Shape:
    if not isinstance(axis, int) or not 1 <= axis <= 3:
        raise call.error(f"axis is {axis!r}, but must be 1, 2 or 3")
    own = call.shape("index", index, 4)
    taken = (*whole[:axis], own[axis], *whole[axis + 1 :])
    if 0 in taken[1:] or any(n not in (full, 1) for n, full in zip(own, taken, strict=True)):
        raise call.error(
            f"index has shape {own}, but must have values, and on each axis its length in {taken} "
            "or 1"
        )
    return taken


def _run(
    call: Call, whole: Shape, taken: Shape, indices: Array, axis: int, **arrays: object
) -> None:
    def steps(shape: Shape) -> list[int]:
        return [math.prod(shape[i + 1 :]) for i in range(4)]

    whole_steps, valid_count = steps(whole), ffi.new("size_t *")
    axis_step, whole_steps[axis] = whole_steps[axis], 0
    index_steps = [
        step * (n > 1) for step, n in zip(steps(indices.shape), indices.shape, strict=True)
    ]
    call.run(
        call.function,
        grid=(taken, whole_steps, index_steps, steps(taken)),
        length=whole[axis],
        axis_step=axis_step,
        index_count=indices.size,
        valid_count=valid_count,
        **arrays,
    )
    if not call.all_valid(valid_count, indices.size):
        raise Error(
            f"found the index {indices.flat[valid_count[0]]:g} in sample "
            f"{valid_count[0] // indices[0].size} of the batch, but the axis has {whole[axis]} "
            f"values, so it needs one from 0 to {whole[axis] - 1}"
        )
