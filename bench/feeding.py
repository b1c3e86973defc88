"""What feeding adds to a step, and how a run grows with its data and its layers.

python bench/feeding.py [--rounds N] [--threads N] [feeding] [data] [layers]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import nntrainer_core as nn

LENET = Path(__file__).with_name("models") / "lenet.ini"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def digits(folder: Path, count: int) -> dict[str, nn.Producer]:
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(count, 784), dtype=np.uint8), rng.integers(10, size=count)
    raw, images, labels = (folder / f"{count}.{name}" for name in ("dat", "images", "labels"))
    np.hstack([x / np.float32(255), np.eye(10, dtype="f4")[y]]).astype("<f4").tofile(raw)
    for path, values in (images, x), (labels, y.astype(np.uint8)):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        path.write_bytes(header + values.tobytes())
    return {
        "file": nn.producer("file", path=raw),
        "idx": nn.producer("idx", images=images, labels=labels),
    }


def feeding(folder: Path, rounds: int, threads: int) -> None:
    """The steps are timed inside the epoch, so that both figures see the same machine."""
    steps, model = 300, nn.Model.load(LENET, threads=threads)
    runtime, spent = model._runtime, [0.0]
    train = runtime.train

    def timed(program):
        start = time.perf_counter()
        loss = train(program)
        spent[0] += time.perf_counter() - start
        return loss

    runtime.train = timed
    for name, producer in digits(folder, steps * model.batch_size).items():
        found = []
        for _ in range(rounds):
            spent[0] = 0.0
            epoch = seconds(partial(model.fit, producer, epochs=1))
            found.append((epoch / spent[0], (epoch - spent[0]) / steps, spent[0] / steps))
        ratio, added, step = map(statistics.median, zip(*found, strict=True))
        print(
            f"lenet from {name}: an epoch takes {ratio:.3f} times its steps "
            f"({step * 1e6:.0f} us a step, {added * 1e6:.0f} us for all else)"
        )


def data(folder: Path, rounds: int, threads: int) -> None:
    model = nn.Model.load(LENET, threads=threads)
    small, large = digits(folder, 3200), digits(folder, 32000)
    for name in small:
        works = (partial(model.fit, each[name], epochs=1) for each in (small, large))
        compare(f"an epoch from {name}, 3,200 and 32,000 samples", *works, rounds=rounds)


def layers(folder: Path, rounds: int, threads: int) -> None:
    def stages(count: int) -> dict[str, float]:
        start = time.perf_counter()
        model = nn.Model.load(folder / f"{count}.ini", threads=threads)
        found = {"read": time.perf_counter() - start, "plan": seconds(model.plan)}
        found["first step"] = seconds(lambda: model.train_step(x, x))
        found["step"] = min(seconds(lambda: model.train_step(x, x)) for _ in range(3))
        return found

    x = np.ones((8, 16), np.float32)
    head = (
        "[Model]\nbatch_size=8\nloss=mse\n[Optimizer]\ntype=adam\n[x]\ntype=input\ninput_shape=16\n"
    )
    best = []
    for count in (200, 2000):
        dense = (f"[d{i}]\ntype=fully_connected\nunit=16\nactivation=tanh\n" for i in range(count))
        (folder / f"{count}.ini").write_text(head + "".join(dense))
        found = [stages(count) for _ in range(rounds)]
        best.append({stage: min(each[stage] for each in found) for stage in found[0]})
    for stage in best[0]:
        show(f"{stage}, 200 and 2,000 layers", best[0][stage], best[1][stage])


def compare(title: str, *works: Callable[[], object], rounds: int) -> None:
    show(title, *(min(seconds(work) for _ in range(rounds)) for work in works))


def show(title: str, small: float, large: float) -> None:
    print(f"{title}: {small * 1e3:.1f} and {large * 1e3:.1f} ms, {large / small:.1f} times")


def main() -> None:
    parts = {part.__name__: part for part in (feeding, data, layers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.parts or parts:
            parts[name](Path(folder), args.rounds, args.threads)


if __name__ == "__main__":
    main()
