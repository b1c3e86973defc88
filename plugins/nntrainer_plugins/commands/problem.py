"""`nntrainer plan FILE.csv`."""

import argparse
from collections.abc import Sequence
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.problem_file import read_problem
from nntrainer_plugins.planners.packed import Packed

# Here the layout is the whole job, so it gets seconds where a model's gets hundredths.
EFFORT = 60
_ALIGNMENT_BYTES = 64  # planners count on sizes that are multiples of this
_FOR_MODELS = (
    "batch_size threads accumulate_steps memory_budget swap_dir bfloat16 inference plot_budgets"
)


def plan_problem(args: argparse.Namespace) -> dict[str, Any]:
    for key in _FOR_MODELS.split():
        if getattr(args, key) not in (None, False):
            flag = key.replace("_", "-")
            raise nn.Error(f"--{flag} is for a model, but {args.model} is a placement problem")
    name = "packed" if args.planner is None else args.planner
    planner = _planner(name, dict(args.set))
    buffers = read_problem(args.model)
    with nn.located(nn.Place(f"{name} planner")):
        offsets = _place(planner, buffers)
    height, bound = nn.height_bytes(buffers, offsets), nn.lower_bound_bytes(buffers)
    width = max([2, *(len(buffer.name) for buffer in buffers)])
    nn.Command.say(
        f"{'id':{width}}  offset",
        *(f"{buffer.name:{width}}  {at}" for buffer, at in zip(buffers, offsets, strict=True)),
        "",
        f"Arena: {height:,} bytes for {nn.counted(len(buffers), 'buffer')}"
        + (f", {height / bound:.3f} times the lower bound of {bound:,}" if bound else ""),
    )
    if args.plot:
        from nntrainer_plugins.commands.arena_picture import draw_problem

        draw_problem(args.plot, buffers, offsets, args.model.name)
    return {
        "arena_bytes": height,
        "lower_bound_bytes": bound,
        "unshared_bytes": sum(buffer.size_bytes for buffer in buffers),
        "offsets": offsets,
    }


def _planner(name: str, overrides: dict[str, str]) -> nn.Planner:
    app = nn.AppContext.default()
    properties: dict[str, Any] = {"effort": EFFORT} if app.find(nn.Planner, name) is Packed else {}
    for target, value in overrides.items():
        section, _, key = target.lower().partition(".")
        if section != "planner" or not key:
            raise nn.Error(f"found --set {target}, but a placement problem takes only planner.KEY")
        properties[key] = value
    with nn.located(nn.Place("planner")):
        return app.find(nn.Planner, name)(**properties)


def _place(planner: nn.Planner, buffers: Sequence[nn.Buffer]) -> list[int]:
    """Sizes are scaled and not rounded up, so that the layout has no padding."""
    scale = _ALIGNMENT_BYTES if any(b.size_bytes % _ALIGNMENT_BYTES for b in buffers) else 1
    scaled = tuple(b._replace(size_bytes=b.size_bytes * scale) for b in buffers)
    try:
        offsets = list(planner.place(scaled))
        nn.validate_layout(scaled, offsets)
    except nn.Error as error:
        error.cause += f" (it was given the sizes times {scale})" * (scale > 1)
        raise
    except Exception as error:
        raise nn.Error(f"place raised {type(error).__name__}: {error}") from error
    return [int(offset) // scale for offset in offsets]
