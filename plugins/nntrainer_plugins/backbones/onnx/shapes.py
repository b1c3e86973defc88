"""What an operation's attributes say about shapes, for known values and for data alike."""

import math
from collections.abc import Callable

from nntrainer_plugins.backbones.onnx.graph import Op, axis_in
from nntrainer_plugins.backbones.onnx.values import MAX_RANK, Dims


def _reshape(op: Op, shape: Dims) -> Dims:
    target = op.setting("shape", 1)[: MAX_RANK + 1]
    if not op.attributes.get("allowzero"):
        target = [length or shape[axis] for axis, length in enumerate(target)]
    if target.count(-1) == 1:
        target[target.index(-1)] = math.prod(shape) // -math.prod(target)
    if min(target, default=0) < 0 or math.prod(target) != math.prod(shape):
        raise ValueError(f"the shape {shape} cannot become {tuple(target)}")
    return tuple(target)


def _flatten(op: Op, shape: Dims) -> Dims:
    axis = op.attributes.get("axis", 1)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def _squeeze(op: Op, shape: Dims) -> Dims:
    ones = [axis for axis, length in enumerate(shape) if length == 1]
    axes = {axis_in(axis, len(shape)) for axis in op.setting("axes", 1, ones)}
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def _unsqueeze(op: Op, shape: Dims) -> Dims:
    axes, lengths = op.setting("axes", 1)[: MAX_RANK + 1], list(shape)
    for axis in sorted(axis_in(axis, len(shape) + len(axes)) for axis in axes):
        lengths.insert(axis, 1)
    return tuple(lengths)


RESHAPES: dict[str, Callable[[Op, Dims], Dims]] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}


def broadcast(*shapes: Dims) -> Dims:
    """As NumPy does, but for any size."""
    rank = max(map(len, shapes))
    axes = [
        set(each) - {1} for each in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(lengths) > 1 for lengths in axes):
        raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not fit each other")
    return tuple(max(lengths, default=1) for lengths in axes)


def slices(op: Op, shape: Dims) -> dict[int, range]:
    starts, ends = op.setting("starts", 1), op.setting("ends", 2)
    axes, steps = (
        op.setting("axes", 3, range(len(starts))),
        op.setting("steps", 4, [1] * len(starts)),
    )
    kept = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = shape[axis := axis_in(axis, len(shape))]
        kept[axis] = range(length)[max(start, -length) : end : step]
    return kept


def splits(op: Op, shape: Dims) -> tuple[int, list[range]]:
    axis, count = op.axis(0, len(shape)), len(op.outputs)
    each, parts, start = -(-shape[axis] // count), [], 0
    for length in op.setting("split", 1, [each] * (count - 1) + [shape[axis] - each * (count - 1)]):
        parts.append(range(start, start := start + max(length, 0)))
    if start != shape[axis] or len(parts) != count:
        raise ValueError(f"its parts do not add up to the axis {axis} of {shape}")
    return axis, parts


def reduced_axes(op: Op, rank: int) -> list[int]:
    every = () if op.attributes.get("noop_with_empty_axes") else range(rank)
    return sorted({axis_in(axis, rank) for axis in op.setting("axes", 1) or every})
