"""Write some of Fashion-MNIST's photos as PNG files, in a folder for each class."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

NAMES = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]


def write(source: Path, target: Path, part: str, each: int) -> None:
    """The first `each` images of every class of the part `train` or `t10k`."""
    with gzip.open(source / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    with gzip.open(source / f"{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
    for label, name in enumerate(NAMES):
        (target / name).mkdir(parents=True, exist_ok=True)
        for index in np.flatnonzero(labels == label)[:each]:
            Image.fromarray(images[index]).save(target / name / f"{index:05}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="it gets the folders train and test")
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--train", type=int, default=20, help="images of each class")
    parser.add_argument("--test", type=int, default=50, help="images of each class")
    args = parser.parse_args()
    write(args.source, args.target / "train", "train", args.train)
    write(args.source, args.target / "test", "t10k", args.test)
