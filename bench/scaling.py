"""Time a training step on several threads and on one, in turns of a few steps.

A third turn runs as many one-thread models at once. They share nothing but the machine, so their
gain over one is what its cores, caches and memory allow at that moment.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
from turns import MODELS, SEVEN, print_table

TURN_SECONDS = 0.05


@cache
def trainer(name: str, threads: int) -> partial[float]:
    import nntrainer_core as nn

    model, rng = nn.Model.load(MODELS[name], threads=threads), np.random.default_rng(0)
    x = rng.random((model.batch_size, *model.inputs[0].shape.sample), np.float32)
    y = rng.integers(model.labels[0].shape.width, size=model.batch_size)
    for _ in range(2):
        model.train_step(x, y)
    return partial(model.train_step, x, y)


def step_seconds(name: str, threads: int) -> float:
    step, times = trainer(name, threads), []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def steps_a_second(processes: Sequence[ProcessPoolExecutor], name: str, threads: int) -> float:
    turns = [process.submit(step_seconds, name, threads) for process in processes]
    return sum(1 / turn.result() for turn in turns)


def row(name: str, args: argparse.Namespace) -> dict[str, str]:
    with ExitStack() as stack:
        shared, *copies = (
            stack.enter_context(ProcessPoolExecutor(1)) for _ in range(1 + args.threads)
        )
        contenders = (copies[:1], 1), ([shared], args.threads), (copies, 1)
        _, *rounds = (
            [steps_a_second(processes, name, threads) for processes, threads in contenders]
            for _ in range(1 + args.rounds)
        )
    one, several, apart = np.transpose(rounds)
    low, gain, high = np.percentile(several / one, [25, 50, 75])
    return {
        "model": name,
        "one thread, ms": f"{1e3 / np.median(one):.4g}",
        "all, ms": f"{1e3 / np.median(several):.4g}",
        "gain": f"{gain:.2f}",
        "quartiles": f"{low:.2f} to {high:.2f}",
        "separate models": f"{np.median(apart / one):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=31)
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}. Choose from: {', '.join(MODELS)}.")
    print_table([row(name, args) for name in args.models or dict.fromkeys([*SEVEN, *MODELS])], args)


if __name__ == "__main__":
    main()
