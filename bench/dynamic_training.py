"""What dynamic training saves, and what it costs in accuracy, when a model is fine-tuned.

For each seed, a small convolutional network is trained on five classes of Fashion-MNIST (Xiao,
Rasul and Vollgraf, 2017). It then gets a new head, and all of it is tuned on the other five, once
for each setting. Accuracy is on the test images of those five. Debian's dataset-fashion-mnist has
the files.
"""

import argparse
import gzip
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

import numpy as np
from tabulate import tabulate

import nntrainer_core as nn

FIRST_CLASSES, NEW_CLASSES = (0, 1, 4, 5, 8), (2, 3, 6, 7, 9)
SETTINGS: list[dict[str, Any]] = [{}] + [
    {"dynamic_mode": mode, "dynamic_reduction": reduction, "dynamic_threshold": threshold}
    for mode, reduction, thresholds in (
        ("derivative", "norm", (3e-6, 1e-5, 3e-5)),
        ("derivative", "max", (3e-5, 1e-4)),
        ("gradient", "norm", (3e-3, 1e-2)),
        ("gradient", "max", (3e-2, 1e-1)),
    )
    for threshold in thresholds
]


def read(folder: Path, part: str, classes: tuple[int, ...], most: int) -> tuple[nn.Array, nn.Array]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)
        for name, header_bytes in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    rows = np.flatnonzero(np.isin(labels, classes))[:most]
    return images.reshape(-1, 28, 28)[rows] / np.float32(255), np.searchsorted(
        classes, labels[rows]
    )


def network(**settings: Any) -> nn.Model:
    convolution = {"kernel_size": 3, "stride": 2, "padding": 1, "activation": "relu"}
    layers = [
        nn.layer("conv2d", filters=16, input_shape="1:28:28", **convolution),
        nn.layer("conv2d", filters=32, flatten=True, **convolution),
        nn.layer("fully_connected", unit=128, activation="relu"),
        nn.layer("fully_connected", name="head", unit=5, activation="softmax"),
    ]
    return nn.Model(layers, loss="cross", optimizer="adam", batch_size=32, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--samples", type=int, default=3000, help="to tune on, for three epochs")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    first = read(args.data, "train", FIRST_CLASSES, 5 * args.samples)
    tuning = read(args.data, "train", NEW_CLASSES, args.samples)
    test = read(args.data, "t10k", NEW_CLASSES, 5000)
    results: list[list[tuple[float, float, float]]] = [[] for _ in SETTINGS]
    for seed in range(args.seeds):
        pretrained = network(seed=seed, threads=args.threads)
        pretrained.fit(*first)
        for settings, runs in zip(SETTINGS, results, strict=True):
            model = network(seed=seed + 1000, threads=args.threads, **settings)
            for name, values in pretrained.weights.items():
                if not name.startswith("head/"):
                    model.weights[name] = values
            seconds = sum(epoch.seconds for epoch in model.fit(*tuning, epochs=3))
            skipped = mean(model.skipped_updates.values() or [0]) / model.updates
            runs.append((seconds, skipped, 100 * (model.evaluate(*test).accuracy or 0)))

    rows = []
    for settings, runs in zip(SETTINGS, results, strict=True):
        times, shares, accuracies = zip(*runs, strict=True)
        ratios = [seconds / plain[0] for seconds, plain in zip(times, results[0], strict=True)]
        spread = f" ± {stdev(accuracies):.2f}" if len(runs) > 1 else ""
        name = " ".join(map(str, settings.values())) or "off"
        figures = f"{mean(shares):.0%}", f"{median(times):.2f}", f"{median(ratios):.2f}"
        rows.append((name, *figures, f"{mean(accuracies):.2f}{spread}"))
    heads = "mode, reduction, threshold", "skipped", "seconds", "time ratio", "accuracy %"
    print(tabulate(rows, heads, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
