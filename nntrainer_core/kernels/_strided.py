"""Copies, arithmetic and sums on views: slices, transpositions and broadcasts of up to 4 axes.

All the arrays of a call have the same number of axes, and any strides that are not negative.
"""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from nntrainer_core.errors import suggestion
from nntrainer_core.kernels._call import Array, Call, Pointer, Shape
from nntrainer_core.kernels._native import lib

Operation: TypeAlias = Literal[
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "exceeds"
]
# The fields of `struct nnk_grid`: each axis's length, and its step in a, in b and in out.
Grid: TypeAlias = tuple[Shape, ...]

_AXES: int = lib.NNK_AXES
_OPERATIONS: dict[str, int] = {
    "add": lib.NNK_ADD,
    "subtract": lib.NNK_SUBTRACT,
    "multiply": lib.NNK_MULTIPLY,
    "divide": lib.NNK_DIVIDE,
    "maximum": lib.NNK_MAXIMUM,
    "minimum": lib.NNK_MINIMUM,
    "exceeds": lib.NNK_EXCEEDS,
}


def strided_copy(x: Array, out: Array, *, factor: float = 1.0, threads: int = 1) -> None:
    """out = factor x. An axis of length 1 is repeated. out may be x."""
    _run(_StridedCall("strided_copy", threads), lib.NNK_FIRST, {"x": x}, out, factor)


def strided_combine(
    operation: Operation, a: Array, b: Array, out: Array, *, threads: int = 1
) -> None:
    """out = a op b. An axis of length 1 is repeated. out may be a or b.

    `maximum` and `minimum` keep a NaN. `exceeds` is 1 where a > b, 1/2 where a = b, and else 0.
    """
    call = _StridedCall("strided_combine", threads)
    if operation not in _OPERATIONS:
        hint = suggestion(str(operation), _OPERATIONS)
        raise call.error(f"there is no operation {operation!r}. {hint}")
    _run(call, _OPERATIONS[operation], {"a": a, "b": b}, out, 1.0)


def strided_sum(
    x: Array, out: Array, *, times: Array | None = None, factor: float = 1.0, threads: int = 1
) -> None:
    """out = factor Σ x times, over the axes on which out has length 1. `times` may be repeated."""
    call = _StridedCall("strided_sum", threads)
    if times is None:
        _run(call, lib.NNK_FIRST, {"x": x}, out, factor, summing=True)
    else:
        _run(call, lib.NNK_MULTIPLY, {"x": x, "times": times}, out, factor, summing=True)


class _View(NamedTuple):
    """`steps` are in floats, and 0 on an axis of length 1. `extent` is how far they reach."""

    shape: Shape
    steps: Shape
    extent: int


@lru_cache(maxsize=4096)
def _view(shape: Shape, strides: Shape) -> _View:
    steps = tuple(stride // 4 if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
    last = sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
    return _View(shape, steps, 0 if 0 in shape else last + 1)


class _StridedCall(Call):
    __slots__ = ()

    def view(self, name: str, array: Array) -> tuple[Pointer, _View]:
        shape = self.shape(name, array)
        if len(shape) > _AXES:
            raise self.error(f"{name} has shape {shape}, but must have at most {_AXES} axes")
        start = self.reads(name, array[(slice(1),) * len(shape)])
        view = _view(shape, array.strides)
        if min(view.steps) < 0 or not array.flags.aligned:
            raise self.error(
                f"{name} has strides {array.strides}, but must be an aligned view of a contiguous "
                "array, in rising order; pass a copy of it"
            )
        self._spans[-1] = (name, start, start + view.extent)
        return start, view

    def result(self, out: Array, sources: list[_View]) -> tuple[Pointer, _View]:
        """`out` may lie on one of the `sources` only if it is the same view."""
        start, view = self.view("out", out)
        if not out.flags.writeable:
            raise self.error("out is read-only, but must be writable")
        end = start + view.extent
        for (name, other_start, other_end), other in zip(self._spans, sources, strict=False):
            if start < other_end and other_start < end and (start, view) != (other_start, other):
                raise self.error(f"out overlaps {name}, but must be apart from it or the same view")
        return start, view


def _run(
    call: _StridedCall,
    operation: int,
    inputs: dict[str, Array],
    out: Array,
    factor: float,
    summing: bool = False,
) -> None:
    starts, views = zip(*(call.view(name, x) for name, x in inputs.items()), strict=True)
    target, result = call.result(out, list(views))
    shape = views[0].shape if summing else result.shape
    grids = _grids(shape, views[0], views[-1], result)
    if grids is None:
        found = ", ".join(f"{name} {x.shape}" for name, x in {**inputs, "out": out}.items())
        raise call.error(
            f"the shapes are {found}, but each axis must have its length in {shape} or 1"
        )
    kept, summed = grids
    if operation == lib.NNK_FIRST and factor == 1 and (sizes := _transposition(grids)):
        batch, columns, rows = sizes
        call.run("transpose", x=starts[0], out=target, batch=batch, rows=rows, columns=columns)
        return
    call.run(
        "strided_combine" if summed[0] == (1,) * _AXES else "strided_sum",
        operation=operation,
        kept=kept,
        summed=summed,
        a=starts[0],
        b=starts[-1],
        out=target,
        factor=factor,
    )


@lru_cache(maxsize=4096)
def _grids(shape: Shape, a: _View, b: _View, out: _View) -> tuple[Grid, Grid] | None:
    """The axes that out has and those that it lacks, or None if the views do not fit `shape`."""
    for view in (a, b, out):
        if len(view.shape) != len(shape):
            return None
        if any(own not in (n, 1) for own, n in zip(view.shape, shape, strict=True)):
            return None
    kept: list[Shape] = []
    summed: list[Shape] = []
    for axis, own in zip(
        zip(shape, a.steps, b.steps, out.steps, strict=True), out.shape, strict=True
    ):
        if axis[0] != 1:
            (summed if own == 1 else kept).append(axis)
    return _grid(sorted(kept, key=lambda x: -x[3])), _grid(sorted(summed, key=lambda x: -x[1]))


def _grid(axes: list[Shape]) -> Grid:
    """Neighbours that every array crosses in even steps become one axis, for longer rows."""
    joined: list[Shape] = []
    for length, *steps in axes:
        outer = (
            joined.pop()[0] if joined and joined[-1][1:] == tuple(length * s for s in steps) else 1
        )
        joined.append((outer * length, *steps))
    return tuple(zip(*[(1, 0, 0, 0)] * (_AXES - len(joined)), *joined, strict=True))


def _transposition(grids: tuple[Grid, Grid]) -> Shape | None:
    """out's shape, if the copy only transposes whole matrices: that kernel spares the cache."""
    ((outer, batch, columns, rows), x_steps, _, out_steps), summed = grids
    size = rows * columns if batch > 1 else 0
    if x_steps == (0, size, 1, columns) and out_steps == (0, size, rows, 1):
        return (batch, columns, rows) if outer == 1 and summed[0] == (1,) * _AXES else None
    return None
