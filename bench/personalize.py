"""`nntrainer personalize` against the same recipe in PyTorch, as whole processes.

The data is 20 Fashion-MNIST images a class, as PNG files. The contenders take turns. A first round,
which is not counted, fills the page cache, compiles the bytecode, and finds PyTorch's faster
layout. Afterwards each saved model is scored on further test images.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import PIL
from turns import HERE, Command, print_table

from nntrainer_plugins.backbones.hub_files import Snapshot
from nntrainer_plugins.commands.personalize import LEARNING_RATE
from nntrainer_plugins.personalizing.labelled import Labelled

NAME = "timm/resnet18.a1_in1k"
OURS = (sys.executable, "-m", "nntrainer_core")


def measure(name: str, command: Command) -> dict[str, Any]:
    """Its JSON, with the time from its start to its exit, and its peak resident memory."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["HF_HUB_OFFLINE"] = "1"  # or timm would ask the hub for a newer file
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed")
    cost = {"seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime}
    run = {**json.loads(output.splitlines()[-1]), **cost, "peak_mib": usage.ru_maxrss / 1024}
    shown = (f"{key} {run[key]:.4g}" for key in (*cost, "peak_mib", "accuracy") if key in run)
    print(f"{name}: {', '.join(shown)}", file=sys.stderr)
    return run


def write_job(work: Path, epochs: int, threads: int) -> None:
    """The command's own split and recipe, for the peer."""

    def listed(samples: Labelled, folder: Path) -> list[tuple[str, int]]:
        files = sorted(map(str, folder.glob("*/*.png")))
        return [(files[n], int(c)) for n, c in zip(samples.numbers, samples.classes, strict=True)]

    training, held = Labelled.of(work / "train").split(0.2, 0)
    job = {
        "name": NAME,
        "folder": str(Snapshot(NAME, "main").folder),
        "site": str(Path(PIL.__file__).parents[1]),
        "training": listed(training, work / "train"),
        "held_out": listed(held, work / "train"),
        "test": listed(Labelled.of(work / "test"), work / "test"),
        "classes": len(training.names),
        "batch_size": 32,
        "learning_rate": LEARNING_RATE,
        "epochs": epochs,
        "threads": threads,
    }
    (work / "job.json").write_text(json.dumps(job))


def compare(args: argparse.Namespace, work: Path) -> list[dict[str, str]]:
    folders = HERE.parent / "examples" / "fashion_folders.py"
    subprocess.run([sys.executable, folders, work, "--test", str(args.test)], check=True)
    common = ["--threads", str(args.threads), "--json"]
    personalize = [*OURS, "personalize", "--backbone", NAME, "--data", work / "train", *common]
    subprocess.run([*OURS, "plan", NAME], check=True, stdout=subprocess.DEVNULL)  # downloads it

    commands: dict[str, Command] = {}
    scoring: dict[str, Command] = {}
    for i, budget in enumerate(["none", *args.budgets]):
        name, saved = f"ours, budget {budget}", work / f"ours{i}.safetensors"
        commands[name] = [*personalize, "-o", saved, "--memory-budget", budget]
        scoring[name] = [*OURS, "eval", saved, "--data", work / "test", *common]
    ours = list(commands)
    write_job(work, measure(ours[0], commands[ours[0]])["epochs"], args.threads)
    peers = {"CPU torch": [args.peer_python, "--plain"], "timm": [args.vision_python]}
    for name, (python, *flags) in peers.items():
        peer = [python, HERE / "personalize_peer.py", work / "job.json", work / name, *flags]
        # The first run of all is slowed by a cold cache, so the usual loser has that one.
        layouts = {f"{name}, NCHW": peer, f"{name}, NHWC": [*peer, "--channels-last"]}
        seconds = {
            layout: measure(layout, command)["seconds"] for layout, command in layouts.items()
        }
        best = min(seconds, key=seconds.__getitem__)
        commands[best], scoring[best] = layouts[best], [*layouts[best], "--score"]

    rounds = [
        {name: measure(name, each) for name, each in commands.items()} for _ in range(args.rounds)
    ]

    def middle(name: str, key: str) -> float:
        return float(median(each[name][key] for each in rounds))

    def share(name: str, key: str) -> str:
        shares = (middle(name, key) / middle(peer, key) for peer in commands if peer not in ours)
        return " / ".join(f"{each:.2f}" for each in shares) if name in ours else ""

    return [
        {
            "": name,
            "held out": f"{(run.get('held_out') or run)['accuracy']:.1%}",
            f"{10 * args.test} test images": f"{measure(name, scoring[name])['accuracy']:.1%}",
            "seconds": f"{middle(name, 'seconds'):.2f}",
            "of the peers'": share(name, "seconds"),
            "CPU seconds": f"{middle(name, 'cpu'):.2f}",
            "peak MiB": f"{middle(name, 'peak_mib'):.0f}",
            "of their peaks": share(name, "peak_mib"),
        }
        for name, run in rounds[-1].items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vision-python", required=True, help="a Python that has timm")
    parser.add_argument("--peer-python", required=True, help="one with the CPU build of torch")
    parser.add_argument("--budgets", nargs="*", default=["64MiB"])
    parser.add_argument("--test", type=int, default=50, help="test images of each class")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        print_table(compare(args, Path(work)), args)


if __name__ == "__main__":
    main()
