"""Time a training step here and in PyTorch, side by side.

Step times drift by tens of percent on a shared machine, so the contenders take turns, each in a
fresh process, and the table holds medians over the rounds.
"""

import argparse
import json
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from tabulate import tabulate

HERE = Path(__file__).resolve().parent
OURS = "nntrainer"
PEERS = ("torch", "torch-nhwc")

Run = Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """One model's runs, by contender."""

    model: str
    runs: Mapping[str, Sequence[Run]]

    def median(self, contender: str, key: str) -> float:
        return float(median(run[key] for run in self.runs[contender]))

    @property
    def rival(self) -> str:
        """PyTorch's faster layout."""
        return min(PEERS, key=lambda peer: self.median(peer, "step_ms"))

    @property
    def speedup(self) -> float:
        return self.median(self.rival, "step_ms") / self.median(OURS, "step_ms")

    def row(self) -> dict[str, str]:
        peak_mib, rival_mib = self.median(OURS, "peak_mib"), self.median(self.rival, "peak_mib")
        arena_bytes = self.median(OURS, "arena_bytes")
        return {
            "model": self.model,
            **{f"{name}\nms": f"{self.median(name, 'step_ms'):.2f}" for name in (OURS, *PEERS)},
            "speed\nratio": f"{self.speedup:.2f}",
            f"{OURS}\npeak MiB": f"{peak_mib:.0f}",
            "PyTorch\npeak MiB": f"{rival_mib:.0f}",
            "memory\nratio": f"{peak_mib / rival_mib:.2f}",
            "arena\nMiB": f"{arena_bytes / 2**20:.1f}",
            "arena /\nbound": f"{arena_bytes / self.median(OURS, 'lower_bound_bytes'):.3f}",
        }


def measure(contender: str, model: Path, args: argparse.Namespace) -> Run:
    if contender == OURS:
        command = [sys.executable, "-m", "nntrainer_core", "bench", "--json"]
    else:
        command = [args.peer_python, str(HERE / "peer.py"), "--peer", contender]
    command += [str(model), "--threads", str(args.threads), "--seconds", str(args.seconds)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{contender} failed on {model.name}, status {done.returncode}:\n{done.stderr}")
    run: Run = json.loads(done.stdout.splitlines()[-1])
    return run


def compare(model: Path, args: argparse.Namespace) -> Comparison:
    runs: dict[str, list[Run]] = {name: [] for name in (OURS, *PEERS)}
    for number in range(1, args.rounds + 1):
        for name, own in runs.items():
            own.append(measure(name, model, args))
        times = ", ".join(f"{name} {own[-1]['step_ms']:.2f} ms" for name, own in runs.items())
        print(f"{model.stem}, round {number} of {args.rounds}: {times}", file=sys.stderr)
    return Comparison(model.stem, runs)


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def main() -> None:
    known = {path.stem: path for path in sorted((HERE / "models").glob("*.ini"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=list(known))
    parser.add_argument("--peer-python", required=True, help="a Python that has torch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="for each run, after its warm-up")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = [compare(known[name], args) for name in args.models]
    rows = [result.row() for result in results]
    align = ["left"] + ["right"] * (len(rows[0]) - 1)
    isa = results[0].runs[OURS][0]["isa"]
    print(
        f"\n{processor()}, {isa} kernels, float32; threads {args.threads}, rounds {args.rounds}\n"
    )
    print(tabulate(rows, "keys", colalign=align, disable_numparse=True))
    print("\nRatios are ours over those of PyTorch's faster layout.")
    print(f"Geometric mean of the speed ratios: {geometric_mean(r.speedup for r in results):.2f}")


if __name__ == "__main__":
    main()
