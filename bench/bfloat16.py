"""What bfloat16 storage saves in memory, and what it costs in accuracy.

For each seed and setting, a small convolutional network with batch normalization is trained on five
classes of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017). The float32 one then gets a new head, has
its first three blocks frozen, and is tuned on the other five classes under each setting. Accuracy
is on the test images, and a difference is from float32 with the same seed.
"""

import argparse
from pathlib import Path
from statistics import mean, stdev

from dynamic_training import FIRST_CLASSES, NEW_CLASSES, read
from tabulate import tabulate

import nntrainer_core as nn

SETTINGS = "none", "activations", "frozen_weights", "activations,frozen_weights"
MODELS = "lenet", "mlp", "vgg16", "resnet18", "lstm", "transformer", "finetune", "mobilenet"
BLOCKS = (16, 2), (32, 1), (64, 2), (32, 1), (32, 1)  # filters and stride


def network(bfloat16: str, seed: int, threads: int, frozen_blocks: int = 0) -> nn.Model:
    layers = [nn.layer("input", input_shape="1:28:28")]
    for i, (filters, stride) in enumerate(BLOCKS):
        trainable = i >= frozen_blocks
        shape = {"filters": filters, "kernel_size": 3, "stride": stride, "padding": 1}
        norm = {"momentum": 0.9, "activation": "relu"}
        layers += [
            nn.layer("conv2d", name=f"conv{i}", disable_bias=True, trainable=trainable, **shape),
            nn.layer("batch_normalization", name=f"norm{i}", trainable=trainable, **norm),
        ]
    head = nn.layer("fully_connected", name="head", unit=5, activation="softmax")
    return nn.Model(
        [*layers, nn.layer("flatten"), head],
        loss="cross",
        optimizer="adam",
        batch_size=64,
        bfloat16=bfloat16,
        seed=seed,
        threads=threads,
    )


def accuracy_table(data: Path, seeds: int, threads: int) -> str:
    first, tuning = (
        read(data, "train", FIRST_CLASSES, 15000),
        read(data, "train", NEW_CLASSES, 5000),
    )
    tests = {"training": FIRST_CLASSES, "fine-tuning": NEW_CLASSES}
    test_sets = {task: read(data, "t10k", classes, 5000) for task, classes in tests.items()}
    scores: dict[tuple[str, str], list[float]] = {}
    arenas: dict[tuple[str, str], int] = {}

    def note(task: str, setting: str, model: nn.Model) -> None:
        accuracy = model.evaluate(*test_sets[task]).accuracy or 0
        scores.setdefault((task, setting), []).append(100 * accuracy)
        arenas[task, setting] = model.plan().arena_bytes

    for seed in range(seeds):
        trained = {setting: network(setting, seed, threads) for setting in SETTINGS[:2]}
        for setting, model in trained.items():
            model.fit(*first, epochs=2)
            note("training", setting, model)
        for setting in SETTINGS:
            model = network(setting, seed + 1000, threads, frozen_blocks=3)
            for name, values in trained["none"].weights.items():
                if not name.startswith("head/"):
                    model.weights[name] = values
            model.fit(*tuning, epochs=2)
            note("fine-tuning", setting, model)

    def spread(values: list[float], sign: str = "") -> str:
        return f"{mean(values):{sign}.2f}" + (f" ± {stdev(values):.2f}" if seeds > 1 else "")

    rows = []
    for (task, setting), values in scores.items():
        gains = [a - b for a, b in zip(values, scores[task, "none"], strict=True)]
        gain = "" if setting == "none" else spread(gains, "+")
        rows.append((task, setting, f"{arenas[task, setting] / 2**20:.2f}", spread(values), gain))
    heads = "task", "bfloat16", "arena MiB", "accuracy %", "difference"
    return tabulate(rows, heads, "github", disable_numparse=True)


def arena_table(threads: int) -> str:
    rows = []
    for name in MODELS:
        path = Path(__file__).parent / "models" / f"{name}.ini"
        plans = (nn.Model.load(path, bfloat16=each, threads=threads).plan() for each in SETTINGS)
        rows.append((name, *(f"{plan.arena_bytes / 2**20:.1f}" for plan in plans)))
    return tabulate(rows, ("arena MiB", *SETTINGS), "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seeds", type=int, default=5, help="0 for the benchmark's arenas alone")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    print(arena_table(args.threads), flush=True)
    if args.seeds:
        print(f"\n{accuracy_table(args.data, args.seeds, args.threads)}")


if __name__ == "__main__":
    main()
