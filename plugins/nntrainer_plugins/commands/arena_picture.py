"""The arena over time: a box for each buffer, as wide as its life and as high as its bytes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

import nntrainer_core as nn
from nntrainer_plugins.pictures import picture, printable

# Light enough for black names. Related kinds have related colours.
_COLOURS = {
    "weight": "#b5b5b5",
    "state": "#8f8f8f",
    "optimizer": "#dedede",
    "swapped": "#c3a8e0",
    "data": "#8fd3a8",
    "activation": "#8fbfe8",
    "saved": "#c9ecf2",
    "derivative": "#f7b267",
    "gradient": "#ee8f8f",
    "scratch": "#f3eaa0",
    "buffer": "#8fbfe8",
}
_LABELS = {"swapped": "swapped weight or state", "state": "running statistics"}
_HATCHES = {"recomputed": "////", "written to swap": "....", "read from swap": "\\\\\\\\"}
_INK = "#333333"
_NAME_POINTS, _LINE_POINTS = 6, 7.5
_MOST_NAMES = 400
_MOST_SHAPES = 5000  # past which an SVG or PDF holds the boxes as one image


class _Box(NamedTuple):
    buffer: nn.Buffer
    offset: int
    kind: str
    mark: str = ""


def draw_plan(path: Path, plan: nn.Plan, name: str) -> None:
    """A training step, or else a prediction."""
    route = plan.routes.get("train") or plan.routes["predict"]
    steps, lifetimes = route.schedule.steps, route.lifetimes
    boxes = [
        _Box(nn.Buffer(tensor.name, tensor.size_bytes, 0, len(steps)), offset, tensor.kind)
        for tensor, offset in plan.persistent_offsets.items()
    ]
    written = {lifetimes.buffer_of[s.tensors[0].base] for s in steps if s.operation == "write"}
    for i, buffer in enumerate(lifetimes.buffers):
        first = steps[buffer.start]
        facts = zip(_HATCHES, (first.again, i in written, first.operation == "read"), strict=True)
        mark = next((mark for mark, holds in facts if holds), "")
        offset = plan.persistent_bytes + route.offsets[i]
        boxes.append(_Box(buffer, offset, route.owners[i].kind, mark))
    lines = {"arena": plan.arena_bytes, "lower bound": plan.lower_bound_bytes}
    if budget := plan.description.settings.memory_budget:
        lines["budget"] = budget.size_bytes or plan.arena_bytes
    what = "a training step" if plan.training else "a prediction"
    _draw(path, boxes, lines, f"{name}: {what}, batch of {plan.batch_size}", "operation")


def draw_problem(
    path: Path, buffers: Sequence[nn.Buffer], offsets: Sequence[int], name: str
) -> None:
    boxes = [_Box(buffer, at, "buffer") for buffer, at in zip(buffers, offsets, strict=True)]
    height, bound = nn.height_bytes(buffers, offsets), nn.lower_bound_bytes(buffers)
    _draw(path, boxes, {"arena": height, "lower bound": bound}, name, "time")


def _draw(path: Path, boxes: list[_Box], lines: dict[str, int], title: str, time: str) -> None:
    # A budget far above the arena would flatten the boxes, so then only the legend has it.
    top = max(1, *(size for size in lines.values() if size <= 3 * lines["arena"]))
    power = min((top.bit_length() - 2) // 10, 4) if top > 1 else 0
    unit = 1024**power
    with picture(path, 11, 6) as figure:
        axes = figure.subplots()
        start = min((box.buffer.start for box in boxes), default=0)
        axes.set_xlim(start, max([start + 1, *(box.buffer.end for box in boxes)]))
        axes.set_ylim(0, 1.03 * top / unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel(time)
        axes.set_ylabel(f"offset ({('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]})")
        axes.set_title(printable(title)[:100], loc="left")
        handles: list[Artist] = []
        styles = {"budget": ("#cc2222", "-"), "arena": (_INK, "--"), "lower bound": (_INK, ":")}
        for key, (colour, dashes) in styles.items():
            if key in lines:
                label = f"{key}, {nn.size_text(lines[key])}"
                handles.append(axes.axhline(lines[key] / unit, c=colour, ls=dashes, label=label))
        kinds, marks = {box.kind for box in boxes} - {"buffer"}, {box.mark for box in boxes}
        for kind in filter(kinds.__contains__, reversed(_COLOURS)):
            handles.append(Patch(facecolor=_COLOURS[kind], label=_LABELS.get(kind, kind)))
        for mark in filter(marks.__contains__, _HATCHES):
            handles.append(Patch(fc="white", ec=_INK, lw=0.3, hatch=_HATCHES[mark], label=mark))
        figure.legend(handles=handles, loc="outside right upper", frameon=False, fontsize=9)
        # Whether a name fits depends on the size of the axes, so that is settled first.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        _add_boxes(axes, boxes, unit)


def _add_boxes(axes: Axes, boxes: list[_Box], unit: int) -> None:
    rows = [(b.start, at / unit, b.end, (at + b.size_bytes) / unit) for b, at, _, _ in boxes]
    edges = np.array(rows, float).reshape(-1, 2, 2)
    pixels = axes.transData.transform(edges.reshape(-1, 2)).reshape(-1, 2, 2)
    points = (pixels[:, 1] - pixels[:, 0]) * 72 / axes.figure.dpi
    corners = edges.reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    for mark in dict.fromkeys(box.mark for box in boxes):
        chosen = [i for i, box in enumerate(boxes) if box.mark == mark]
        shapes = PolyCollection(
            list(corners[chosen]),
            facecolors=[_COLOURS[boxes[i].kind] for i in chosen],
            edgecolors=_INK,
            # An outline would black out a box that is hardly thicker than it.
            linewidths=np.where(points[chosen].min(axis=1) > 1.5, 0.3, 0),
            hatch=_HATCHES.get(mark),
            rasterized=len(boxes) > _MOST_SHAPES,
            snap=False,
        )
        axes.add_collection(shapes, autolim=False)

    font = FontProperties(size=_NAME_POINTS)
    roomy = np.flatnonzero(points.min(axis=1) >= _LINE_POINTS)
    for i in roomy[np.argsort(-points[roomy].prod(axis=1), kind="stable")][:_MOST_NAMES]:
        if fitted := _fitted(printable(boxes[i].buffer.name), font, *points[i]):
            # A name needs a plain ground to be read on a hatched box.
            ground = {"fc": _COLOURS[boxes[i].kind], "lw": 0, "pad": 0.3} if boxes[i].mark else None
            (x, y), (text, turn) = edges[i].mean(axis=0), fitted
            axes.text(x, y, text, font=font, ha="center", va="center", rotation=turn, bbox=ground)


def _fitted(name: str, font: FontProperties, width: float, height: float) -> tuple[str, int] | None:
    """The name, in one line or a line for each of its parts, and the angle at which it fits."""
    for lines in [name], re.split(r"(?<=[:/])(?=.)", name):
        sizes = (text_to_path.get_text_width_height_descent(x, font, ismath=False) for x in lines)
        length, depth = max(size[0] for size in sizes) + 3, len(lines) * _LINE_POINTS
        for turn, along, across in (0, width, height), (90, height, width):
            if length <= along and depth <= across:
                return "\n".join(lines), turn
    return None
