"""The time of a step against the memory budget, from the smallest budget to none."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import nntrainer_core as nn
from nntrainer_plugins.pictures import picture, printable

_INTERVALS = 6  # each point costs a search


class Point(NamedTuple):
    """`slowdown` is the time of a step over its time with no budget."""

    budget_bytes: int
    swap: bool
    slowdown: float

    def __str__(self) -> str:
        size, swap = nn.size_text(self.budget_bytes, round_up=True), ("without", "with")[self.swap]
        return f"{size:>11} {swap + ' swap:':13} {self.slowdown:.2f} times as long a step"


def budget_curve(plan_with: Callable[..., nn.Plan]) -> list[Point]:
    """`plan_with` takes settings as keywords. Planning never touches the swap directory."""
    most = plan_with(memory_budget=None, swap_dir=None).arena_bytes
    points: list[Point] = []
    for swap in (False, True):
        folder = tempfile.gettempdir() if swap else None
        smallest = plan_with(memory_budget="min", swap_dir=folder)
        least = smallest.arena_bytes
        found = {least: smallest.expected_slowdown}
        # Budgets under 5% apart would show nothing new.
        count = min(_INTERVALS, int(20 * (most / least - 1)))
        for size in (round(least * (most / least) ** (i / count)) for i in range(1, count)):
            found[size] = plan_with(memory_budget=size, swap_dir=folder).expected_slowdown
        found[most] = 1.0
        points += (Point(size, swap, round(slowdown, 3)) for size, slowdown in found.items())
    return points


def draw_budgets(
    path: Path, name: str, expected: Sequence[Point], measured: Sequence[Point] = ()
) -> None:
    most = max(point.budget_bytes for point in expected)
    power = min(max(most.bit_length() - 2, 0) // 10, 4)
    with picture(path, 7, 4) as figure:
        axes = figure.subplots()
        series = [(expected, "expected", (".-", ".--")), (measured, "measured", ("o", "s"))]
        for points, label, styles in series:
            for swap in (False, True):
                if chosen := sorted(point for point in points if point.swap == swap):
                    axes.plot(
                        [point.budget_bytes / 1024**power for point in chosen],
                        [point.slowdown for point in chosen],
                        styles[swap],
                        color=f"C{int(swap)}",
                        fillstyle="none" if label == "measured" else "full",
                        label=f"{label}, {('without', 'with')[swap]} swap",
                    )
        axes.set_xlim(0, 1.04 * most / 1024**power)
        axes.set_ylim(0, 1.15 * max(point.slowdown for point in (*expected, *measured)))
        axes.set_xlabel(f"memory budget ({('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]})")
        axes.set_ylabel("step time, relative to no budget")
        title = f"{printable(name)[:40]}: {nn.size_text(most)} with no budget"
        axes.set_title(title, loc="left")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
