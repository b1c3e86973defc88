"""Contenders that take turns, each in a fresh process.

Step times drift by tens of percent on a shared machine, so only medians over such rounds compare.
"""

import argparse
import json
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from tabulate import tabulate

HERE = Path(__file__).resolve().parent
MODELS = {path.stem: path for path in sorted((HERE / "models").glob("*.ini"))}
SEVEN = ("lenet", "mlp", "vgg16", "resnet18", "finetune", "lstm", "transformer")
LAYOUTS = ("torch", "torch-nhwc")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Results:
    """The JSON that each contender printed, round by round."""

    runs: Mapping[str, Sequence[Mapping[str, Any]]]

    def median(self, contender: str, key: str = "step_ms") -> float:
        return float(median(run[key] for run in self.runs[contender]))

    @property
    def pytorch(self) -> str:
        """Its faster layout."""
        return min((name for name in LAYOUTS if name in self.runs), key=self.median)


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="for each run, after its warm-up")
    return parser


def ours(model: str, args: argparse.Namespace, *flags: str) -> Command:
    return [sys.executable, "-m", "nntrainer_core", "bench", "--json", *_on(model, args), *flags]


def peer(name: str, python: str, model: str, args: argparse.Namespace) -> Command:
    return [python, HERE / "peer.py", "--peer", name, *_on(model, args)]


def pytorch(model: str, args: argparse.Namespace) -> dict[str, Command]:
    """Without a convolution, the two layouts are one."""
    layouts = LAYOUTS if "= conv" in MODELS[model].read_text() else LAYOUTS[:1]
    return {name: peer(name, args.peer_python, model, args) for name in layouts}


def take_turns(title: str, rounds: Sequence[Mapping[str, Command]]) -> Results:
    runs: dict[str, list[Mapping[str, Any]]] = {}
    for number, commands in enumerate(rounds, 1):
        for name, command in commands.items():
            runs.setdefault(name, []).append(_run(command))
        times = ", ".join(f"{name} {runs[name][-1]['step_ms']:.4g} ms" for name in commands)
        print(f"{title}, round {number} of {len(rounds)}: {times}", file=sys.stderr)
    return Results(runs)


def print_table(rows: Sequence[Mapping[str, str]], args: argparse.Namespace) -> None:
    from nntrainer_core import kernels

    align = ["left"] + ["right"] * (len(rows[0]) - 1)
    print(f"\n{_processor()}, {kernels.isa()}; threads {args.threads}, rounds {args.rounds}\n")
    print(tabulate(rows, "keys", "github", colalign=align, disable_numparse=True))


def _on(model: str, args: argparse.Namespace) -> Command:
    return [MODELS[model], "--threads", str(args.threads), "--seconds", str(args.seconds)]


def _run(command: Command) -> Mapping[str, Any]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} gave status {done.returncode}:\n{done.stderr}")
    run: Mapping[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return run


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
