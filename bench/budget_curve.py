"""Measures a model's step time under each budget of `plan --plot-budgets`, and draws both."""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

import nntrainer_core as nn
from nntrainer_plugins.commands.budgets import Point, budget_curve, draw_budgets
from nntrainer_plugins.pictures import check_picture


def bench(args: argparse.Namespace, point: Point) -> dict[str, float]:
    command = [sys.executable, "-m", "nntrainer_core", "bench", str(args.model), "--json"]
    command += ["--threads", str(args.threads), "--memory-budget", str(point.budget_bytes)]
    command += ["--seconds", args.seconds, *["--swap-dir", args.swap_dir] * point.swap]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", default="3", help="for each measurement")
    parser.add_argument("--swap-dir", default=".", help="on the storage to be measured")
    args = parser.parse_args()
    check_picture(args.picture)

    load = partial(nn.Model.load, args.model, threads=args.threads)
    expected = budget_curve(lambda **settings: load(**settings).plan())
    runs: dict[Point, list[dict[str, float]]] = {point: [] for point in expected}
    for _ in range(args.rounds):  # in turns, so that a slow minute harms all alike
        for point in expected:
            runs[point].append(bench(args, point))
    step_ms = {point: median(run["step_ms"] for run in runs[point]) for point in expected}
    # The largest budget changes nothing in the plan.
    most = max(point.budget_bytes for point in expected)
    unlimited_ms = median(ms for point, ms in step_ms.items() if point.budget_bytes == most)

    print("| Budget, MiB | Swap | Step, ms | Slowdown | Expected | Peak, MiB |")
    print("|---|---|---|---|---|---|")
    for point, ms in step_ms.items():
        peak_mib = max(run["peak_mib"] for run in runs[point])
        print(
            f"| {point.budget_bytes / 2**20:.1f} | {'yes' if point.swap else 'no'} | {ms:.1f} "
            f"| {ms / unlimited_ms:.2f} | {point.slowdown:.2f} | {peak_mib} |"
        )
    measured = [point._replace(slowdown=ms / unlimited_ms) for point, ms in step_ms.items()]
    draw_budgets(args.picture, args.model.stem, expected, measured)


if __name__ == "__main__":
    main()
