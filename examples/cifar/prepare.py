"""Write Fashion-MNIST in the binary format of CIFAR-10, to stand in for it.

Fashion-MNIST is the work of Han Xiao, Kashif Rasul and Roland Vollgraf, of Zalando Research.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

NAMES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


def read_idx(path, header_bytes):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def records(source, part, count):
    """A record is the class, then 32 by 32 bytes for each of red, green and blue."""
    labels = read_idx(source / f"{part}-labels-idx1-ubyte.gz", 8)[:count]
    images = read_idx(source / f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:count]
    grey = np.pad(images, ((0, 0), (2, 2), (2, 2))).reshape(-1, 1024)
    return np.column_stack([labels, grey, grey, grey])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--train", type=int, default=60_000, help="keep the first so many")
    parser.add_argument("--test", type=int, default=10_000, help="likewise")
    args = parser.parse_args()
    if not args.source.is_dir():
        parser.error(f"there is no {args.source}. Install Debian's dataset-fashion-mnist.")

    args.folder.mkdir(parents=True, exist_ok=True)
    records(args.source, "train", args.train).tofile(args.folder / "data_batch_1.bin")
    records(args.source, "t10k", args.test).tofile(args.folder / "test_batch.bin")
    (args.folder / "batches.meta.txt").write_text(NAMES.replace(" ", "\n") + "\n")
    print(f"{args.folder} has Fashion-MNIST (Xiao, Rasul and Vollgraf) in CIFAR's format")


if __name__ == "__main__":
    main()
