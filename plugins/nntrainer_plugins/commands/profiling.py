"""`--profile` and `--trace`, for the commands that run a model."""

import argparse
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import wraps
from typing import Any, TypeVar

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import path

C = TypeVar("C", bound=nn.Command)
Result = Mapping[str, Any]

_HEADS = ("mode", "layer", "phase", "calls", "total ms", "share", "mean", "min", "max", "GFLOP/s")


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="time each layer and phase")
    parser.add_argument(
        "--trace", metavar="FILE.json", type=path, help="profile, and write a Chrome trace"
    )


def profiled(
    run: Callable[[C, argparse.Namespace], Result],
) -> Callable[[C, argparse.Namespace], Result]:
    """For a `run` that calls `start_profile`. The profile ends with it, and is shown."""

    @wraps(run)
    def wrapped(command: C, args: argparse.Namespace) -> Result:
        if args.trace:
            if args.trace.suffix.lower() != ".json":
                raise nn.Error(f"cannot write {args.trace}: a trace needs the suffix .json")
            nn.check_writable(args.trace)
        args.measured = None
        with ExitStack() as args.profiling:
            result = run(command, args)
        if (profile := args.measured) is None:
            return result
        command.say(*_table(profile))
        if args.trace:
            profile.write_trace(args.trace)
            command.say(f"Saved the trace to {args.trace}")
        rows = [asdict(r) | {"mean_ms": r.mean_ms, "gflops": r.gflops} for r in profile.rows]
        totals = {"total_ms": profile.total_ms, "data_ms": profile.data_ms}
        return {**result, "profile": {**totals, "rows": rows}}

    return wrapped


def start_profile(args: argparse.Namespace, model: nn.Model) -> bool:
    """Returns whether the arguments ask for one."""
    if args.profile or args.trace:
        args.measured = args.profiling.enter_context(model.profile())
    return args.measured is not None


def _table(profile: nn.Profile) -> list[str]:
    """The most time first. A plugin's own events are in brackets, since their step has them too."""
    total_ms = profile.total_ms
    cells: list[tuple[str, ...]] = [(*_HEADS, "live")]
    for row in sorted(profile.rows, key=lambda row: -row.total_ms):
        names = row.mode, row.layer or "-", f"({row.phase})" if row.nested else row.phase
        totals = f"{row.calls:,}", f"{row.total_ms:.2f}", f"{row.total_ms / (total_ms or 1):.1%}"
        each = (f"{ms:.3f}" for ms in (row.mean_ms, row.min_ms, row.max_ms))
        speed = f"{row.gflops:.1f}" if row.gflops else "-"
        live = nn.size_text(row.live_bytes) if row.live_bytes else "-"
        cells.append((*names, *totals, *each, speed, live))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(f"{cell:{'<' if i < 3 else '>'}{widths[i]}}" for i, cell in enumerate(line))
        for line in cells
    ]
    waiting = f", of which {profile.data_ms:,.1f} ms waiting for data" if profile.data_ms else ""
    return [*lines, f"Profiled: {total_ms:,.1f} ms{waiting}"]
