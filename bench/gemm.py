"""Time the three products of a dense layer here and in NumPy's BLAS, in turn, in one process.

The shapes are those of the models in models/. A rate is GFLOP/s in the fastest round,
which is how the ceiling is taken too. The ratio is the median over the rounds, each of which times
the two within moments of each other.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

from ceiling import ceiling
from tabulate import tabulate

# Rows, inputs and units.
LAYERS = {
    "large": [(1024, 1024, 1024), (2048, 2048, 2048)],
    "lenet": [(32, 256, 120), (32, 120, 84), (32, 84, 10)],
    "mlp": [(64, 3072, 2048), (64, 2048, 2048), (64, 2048, 100)],
    "vgg16": [(64, 512, 256), (64, 256, 100)],
    "resnet18": [(64, 512, 100)],
    "lstm": [(2048, 128, 1024), (32, 256, 1024), (32, 256, 10)],
    "transformer": [(2048, 64, 256), (2048, 256, 256), (2048, 256, 1024), (2048, 1024, 256)],
    "activity": [(32, 561, 100), (32, 100, 100), (32, 100, 6)],
    "dense1": [(1, 784, 512), (1, 512, 512), (1, 512, 10)],
    "dense5": [(5, 1280, 1024), (5, 1024, 256), (5, 256, 10)],
}
ROUND_SECONDS = 0.002


def round_seconds(run: Callable[[int], object], calls: int, threads: int) -> float:
    clock = time.thread_time if threads == 1 else time.perf_counter  # which other programs move
    run(1)  # wakes the threads
    start = clock()
    run(calls)
    return (clock() - start) / calls


def compare(sizes: tuple[int, int, int], product: str, threads: int, rounds: int) -> list[float]:
    """Our rate, NumPy's, and the ratio. Ours is replayed from C, as it is in a model."""
    import numpy as np

    from nntrainer_core import kernels
    from nntrainer_core.kernels.recording import Formulas, Recording, Replay

    def normal(*shape: int) -> np.ndarray:
        """Starts on a cache line, as an array in the arena does."""
        room = np.random.default_rng(0).standard_normal(math.prod(shape) + 16, np.float32)
        return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)

    rows, inputs, units = sizes
    x, w, y = normal(rows, inputs), normal(inputs, units), normal(rows, units)
    a, b, out = {"x W": (x, w, y), "dy W'": (y, w.T, x), "x' dy": (x.T, y, w)}[product]
    scratch = np.empty(kernels.gemm_scratch_bytes(len(a), b.shape[1], len(b), threads), np.uint8)
    recording = Recording(Formulas())
    recording.take(partial(kernels.gemm, a, b, out, scratch, threads=threads))

    def numpy(calls: int) -> None:
        for _ in range(calls):
            np.dot(a, b, out=out)

    calls = math.ceil(ROUND_SECONDS / round_seconds(numpy, 1, threads))
    replays = {count: Replay([recording] * count) for count in (1, calls)}
    contenders = [lambda count: replays[count].run(), numpy]
    seconds = [[round_seconds(run, calls, threads) for run in contenders] for _ in range(rounds)]
    rates = [2e-9 * math.prod(sizes) / min(times) for times in zip(*seconds, strict=True)]
    return [*rates, statistics.median(theirs / ours for ours, theirs in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of: {', '.join(LAYERS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    if unknown := set(options.models) - set(LAYERS):
        parser.error(f"there is no model {min(unknown)}")
    # OpenBLAS reads these when NumPy is imported. Left alone, its threads would spin through our
    # turn; 2^20 cycles still bridge its own calls.
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"

    rows, peak = [], 0.0
    for model in options.models or LAYERS:
        for sizes in LAYERS[model]:
            # Taken only once, in a slow moment, the ceiling would flatter every rate.
            peak = max(peak, options.threads * ceiling()["gflops_per_core"])
            for product in ("x W", "dy W'", "x' dy"):
                rates = compare(sizes, product, options.threads, options.rounds)
                rows.append(((model, *sizes, product), rates))
    table = [(*names, *rates, rates[0] / peak) for names, rates in rows]
    headers = [
        "model",
        "rows",
        "inputs",
        "units",
        "product",
        "ours",
        "NumPy",
        "ratio",
        "of ceiling",
    ]
    print(tabulate(table, headers, "github", floatfmt=".2f"))
    print(f"The ceiling is {peak:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
