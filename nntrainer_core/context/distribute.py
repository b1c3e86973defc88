"""`distribute`: a layer sees the rows of B:1:T:W as a batch of (B * T):1:1:W. No value moves."""

from collections.abc import Sequence

from nntrainer_core.errors import Error
from nntrainer_core.tensor import Shape


def row_count(input_shapes: Sequence[Shape]) -> int:
    if any(s.channel != 1 or s.height != input_shapes[0].height for s in input_shapes):
        raise Error(
            f"found the inputs {', '.join(map(str, input_shapes))}, but it needs 1:T:W, with one T",
            key="distribute",
        )
    return input_shapes[0].height


def folded(shape: Shape) -> Shape:
    return Shape(shape.batch * shape.height, 1, 1, shape.width)


def unfolded(shape: Shape, rows: int) -> Shape:
    if shape.sample_size != shape.width:
        raise Error(f"the layer gives {shape} for a row, but it needs 1:1:W", key="distribute")
    return Shape(shape.batch // rows, 1, rows, shape.width)
