"""LeNet's training step from a C program and from Python, fed from a file and from memory.

A step's time is that of a whole call for one epoch, over its steps, so it includes the feeding.
"""

import filecmp
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from turns import HERE, MODELS, common_parser, print_table

import nntrainer_core as nn
from nntrainer_capi.config import compiler_flags, linker_flags

STEPS, BATCH, PIXELS, CLASSES = 125, 32, 784, 10


def in_python(folder: Path, feed: str, threads: int, seconds: float) -> list[float]:
    model, path = nn.Model.load(MODELS["lenet"], threads=threads), folder / "samples.dat"
    data: list[object] = [nn.producer("file", path=path)]
    if feed == "generator":
        records = np.fromfile(path, np.float32).reshape(-1, PIXELS + CLASSES)
        data = [records[:, :PIXELS].reshape(-1, 28, 28).copy(), records[:, PIXELS:].copy()]
    model.fit(*data, shuffle=feed == "file")
    model.save(folder / "python.bin")
    times, end = list[float](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        model.fit(*data, epochs=1, shuffle=feed == "file")
        times.append(1e3 * (time.perf_counter() - start) / STEPS)
    return times


def in_c(folder: Path, feed: str, threads: int, seconds: float) -> list[float]:
    words = [MODELS["lenet"], "samples.dat", feed, f"threads={threads}", seconds, STEPS]
    output = subprocess.check_output([folder / "c_api", *map(str, words)], cwd=folder, env={})
    return list(map(float, output.split()))


def compare(folder: Path, feed: str, rounds: int, threads: int, seconds: float) -> dict[str, str]:
    c, python, arguments = [], [], (folder, feed, threads, seconds)
    for _ in range(rounds):
        c.append(median(in_c(*arguments)))
        with get_context("spawn").Pool(1) as fresh:
            python.append(median(fresh.apply(in_python, arguments)))
        print(f"{feed}: C {c[-1]:.4g} ms, Python {python[-1]:.4g} ms", file=sys.stderr)
    same = filecmp.cmp(folder / "c.bin", folder / "python.bin", shallow=False)
    return {
        "data": "a sample file" if feed == "file" else "a generator; in Python, arrays",
        "C, ms": f"{median(c):.3f}",
        "Python, ms": f"{median(python):.3f}",
        "ratio": f"{median(c) / median(python):.2f}",
        "weights": "identical" if same else "DIFFERENT",
    }


def main() -> None:
    args, rng = common_parser(__doc__).parse_args(), np.random.default_rng(0)
    labels = np.eye(CLASSES)[rng.integers(CLASSES, size=STEPS * BATCH)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        records = np.hstack([rng.random((len(labels), PIXELS)), labels], dtype=np.float32)
        records.tofile(folder / "samples.dat")
        flags = ["-O2", *compiler_flags(), *linker_flags()]
        subprocess.run(["cc", HERE / "c_api.c", *flags, "-o", folder / "c_api"], check=True)
        feeds = ("file", "generator")
        rows = [compare(folder, feed, args.rounds, args.threads, args.seconds) for feed in feeds]
    print_table(rows, args)


if __name__ == "__main__":
    main()
