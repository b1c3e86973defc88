"""Scores and times of `nntrainer plan` on a folder of placement problems.

A score is the arena over a capacity in which each problem is known to fit. The default is that of
the eleven challenging problems of MiniMalloc (github.com/google/minimalloc).
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--capacity", type=int, default=2**20, help="in bytes")
    parser.add_argument("--effort", help="of the packed planner; 0 is greedy")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.csv"))):
        parser.error(f"{args.folder} holds no .csv file")
    options = ["--set", f"planner.effort={args.effort}"] if args.effort else []
    print("| Problem | Buffers | Score | Arena / bound | Seconds |\n|---|---|---|---|---|")
    scores = []
    for path in paths:
        command = [sys.executable, "-m", "nntrainer_core", "plan", str(path), "--json", *options]
        start = time.perf_counter()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds, result = time.perf_counter() - start, json.loads(output.splitlines()[-1])
        scores.append(result["arena_bytes"] / args.capacity)
        ratio = result["arena_bytes"] / result["lower_bound_bytes"]
        count = len(result["offsets"])
        print(f"| {path.stem} | {count} | {scores[-1]:.3f} | {ratio:.3f} | {seconds:.1f} |")
    print(f"\nMean score: {mean(scores):.3f}")


if __name__ == "__main__":
    main()
