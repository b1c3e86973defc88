"""Train VGG-16 or ResNet-18 on CIFAR's binary files. Run it again to go on after a stop."""

import argparse
import math
from pathlib import Path

import nntrainer_core as nn

BATCH_SIZE = 32


def conv(name, filters, kernel_size=3, activation="relu", **more):
    """A convolution and its batch normalization, which has the name."""
    return [
        nn.layer(
            "conv2d",
            name=f"{name}_conv",
            filters=filters,
            kernel_size=kernel_size,
            padding=kernel_size // 2,
            disable_bias=True,
            **more,
        ),
        # At the default momentum of 0.99, the moving statistics lag behind a short run.
        nn.layer("batch_normalization", name=name, momentum=0.9, activation=activation),
    ]


def vgg16(width):
    """The 13 convolutions of Simonyan and Zisserman (2015), and two of their 3 dense layers."""
    for stage, (factor, depth) in enumerate([(1, 2), (2, 2), (4, 3), (8, 3), (8, 3)], 1):
        for i in range(1, depth + 1):
            yield from conv(f"stage{stage}_{i}", factor * width)
        yield nn.layer("pooling2d", pooling="max", pool_size=2, stride=2)
    yield nn.layer("flatten")
    for _ in range(2):
        yield nn.layer("fully_connected", unit=8 * width, disable_bias=True)
        yield nn.layer("batch_normalization", momentum=0.9, activation="relu")


def resnet18(width):
    """He et al. (2016), with a 3 by 3 stem and no pooling after it, as small images need."""
    yield from conv("block0", width)
    for i, factor in enumerate([1, 1, 2, 2, 4, 4, 8, 8], 1):
        name, skip, filters = f"block{i}", f"block{i - 1}", factor * width
        stride = 2 if i in (3, 5, 7) else 1
        yield from conv(f"{name}_a", filters, stride=stride)
        yield from conv(f"{name}_b", filters, activation="none")
        if stride > 1:
            yield from conv(f"{name}_skip", filters, 1, "none", stride=stride, input_layers=skip)
            skip = f"{name}_skip"
        yield nn.layer("addition", name=name, input_layers=[f"{name}_b", skip], activation="relu")
    yield nn.layer("pooling2d", pooling="global_average", flatten=True)


NETWORKS = {"vgg16": vgg16, "resnet18": resnet18}


class Report:
    def on_epoch_end(self, run):
        print(f"epoch {run.epoch} of {run.last_epoch}: loss {run.loss:.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("folder", type=Path, help="such as cifar-10-batches-bin")
    parser.add_argument("--classes", type=int, default=10, help="100 or 20 for CIFAR-100")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--width", type=int, default=64, help="filters of the first layer")
    parser.add_argument("--rate", type=float, default=0.001, help="the highest learning rate")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    files = [*args.folder.glob("data_batch_*.bin"), *args.folder.glob("train.bin")]
    images = sum(file.stat().st_size for file in files) // 3073
    steps = args.epochs * math.ceil(images / BATCH_SIZE)
    if not steps:
        parser.error(f"{args.folder} has no training images in CIFAR's binary format")

    model = nn.Model(
        [
            nn.layer("input", input_shape="3:32:32"),
            nn.layer("preprocess_flip", flip_direction="horizontal"),
            *NETWORKS[args.network](args.width),
            nn.layer("fully_connected", name="head", unit=args.classes, activation="softmax"),
        ],
        loss="cross",
        optimizer=nn.optimizer("adamw", weight_decay=0.05),
        scheduler=nn.scheduler(
            "linear",
            max_learning_rate=args.rate,
            min_learning_rate=0,
            decay_steps=steps,
            warmup_steps=steps // 10,
        ),
        train_set=nn.producer("cifar", path=args.folder, split="train", standardize=True),
        test_set=nn.producer("cifar", path=args.folder, split="test"),
        batch_size=BATCH_SIZE,
        threads=args.threads,
        save_path=args.folder / f"{args.network}.safetensors",
    )
    print(f"{args.network} trains in {model.plan().arena_bytes / 2**20:.0f} MiB")
    callbacks = [Report(), nn.callback("stop_on_signal")]
    history = model.fit(epochs=args.epochs, resume=True, callbacks=callbacks)
    print(history.stopped or f"test accuracy {history.test.accuracy:.1%}")


if __name__ == "__main__":
    main()
