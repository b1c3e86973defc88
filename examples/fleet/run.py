"""Four devices with uneven shares of Fashion-MNIST train together, and one is killed half-way."""

import argparse
import gzip
import re
import signal
import sys
from pathlib import Path

import numpy as np
from loopback import Loopback

import nntrainer_core as nn

CLIENTS, ROUNDS = 4, 6
CLASSES = "top, trouser, pullover, dress, coat, sandal, shirt, sneaker, bag, boot"


def starting_model():
    layers = [
        nn.layer("input", input_shape="1:28:28", flatten=True),
        nn.layer("fully_connected", name="hidden", unit=100, activation="relu"),
        nn.layer("fully_connected", name="head", unit=10, activation="softmax"),
    ]
    return nn.Model(
        layers,
        loss="cross",
        optimizer=nn.optimizer("sgd", learning_rate=0.05),
        class_names=CLASSES,
        input_scaling=[{"pixels": True}],
        threads=1,
    )


def read(source, part):
    images, labels = (
        np.frombuffer(gzip.decompress((source / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:]


def owners(labels):
    """Each class is dealt out in proportions from Dirichlet(0.3), so a client has few of most."""
    random, owner = np.random.default_rng(0), np.empty(len(labels), int)
    for label in range(10):
        rows = np.flatnonzero(labels == label)
        owner[rows] = random.choice(CLIENTS, len(rows), p=random.dirichlet([0.3] * CLIENTS))
    return owner


def equip(folder, x, y):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    starting_model().save(folder / "start.safetensors")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the shares, the logs and the result")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the fleet is ended too
    try:
        (x, y), test = read(args.data, "train"), read(args.data, "t10k")
    except OSError as error:
        sys.exit(f"{error}. Install Debian's dataset-fashion-mnist, or give --data.")

    owner, devices, alone = owners(y), {}, []
    for i in range(CLIENTS):
        share = x[owner == i], y[owner == i]
        devices[f"client{i}"] = equip(args.folder / f"client{i}", *share)
        history = starting_model().fit(*share, epochs=ROUNDS, valid_set=test)
        alone.append(max(epoch.validation.accuracy for epoch in history))
        counts = " ".join(f"{count:4}" for count in np.bincount(share[1], minlength=10))
        print(f"client{i} has {counts} of each class, and alone reaches {alone[-1]:.4f}")

    server, finished = equip(args.folder / "server", *test), False
    with Loopback(args.folder / "flower") as fleet:
        fleet.start_link()
        fleet.start_nodes(devices)
        for line in fleet.run(Path(__file__).parent / "app", folder=server, rounds=ROUNDS):
            if found := re.search(r"Round \d+: .*|Received \d+ results and \d+ failures", line):
                print(found[0], flush=True)
            if f"Round {ROUNDS // 2}:" in line:
                fleet.kill("client0")
                print("Killed client0. Flower takes up to a minute to give it up.", flush=True)
            finished |= f"Round {ROUNDS}:" in line
    if not finished:
        sys.exit(f"The run failed. See {fleet.folder / 'run.log'}")

    together = nn.Model.load(server / "fleet.safetensors", threads=1).evaluate(*test).accuracy
    print(f"Together {together:.4f}, and the best alone {max(alone):.4f}")
    print(f"The model is {server / 'fleet.safetensors'}")
    sys.exit(0 if together > max(alone) else "The fleet did no better than a client alone.")


if __name__ == "__main__":
    main()
