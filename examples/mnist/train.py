"""Train the network of lenet.ini from Python, on NumPy arrays."""

import argparse
from pathlib import Path

import numpy as np

import nntrainer_core as nn


def read_digits(folder, part):
    pixels = np.fromfile(folder / f"{part}-images.idx", np.uint8, offset=16)
    labels = np.fromfile(folder / f"{part}-labels.idx", np.uint8, offset=8)
    return pixels.reshape(-1, 28, 28) * np.float32(1 / 255), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where prepare.py wrote the digits")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    model = nn.Model(
        [
            nn.layer("input", name="image", input_shape="1:28:28"),
            nn.layer("conv2d", name="conv1", filters=8, kernel_size=5, activation="relu"),
            nn.layer("pooling2d", name="pool1", pooling="max", pool_size=2, stride=2),
            nn.layer("conv2d", name="conv2", filters=16, kernel_size=5, activation="relu"),
            nn.layer("pooling2d", name="pool2", pooling="max", pool_size=2, stride=2, flatten=True),
            nn.layer("fully_connected", name="hidden", unit=128, activation="relu"),
            nn.layer("dropout", name="drop", dropout_rate=0.3),
            nn.layer("fully_connected", name="digit", unit=10, activation="softmax"),
        ],
        loss="cross",
        optimizer="adam",
        scheduler=nn.scheduler("exponential", learning_rate=0.003, decay_rate=0.5, decay_steps=500),
        threads=args.threads,
    )
    model.summary()
    model.fit(*read_digits(args.folder, "train"), epochs=10)
    model.save(args.folder / "from-python.safetensors")

    score = model.evaluate(*read_digits(args.folder, "held-out"))
    print(score.confusion)
    print(f"held-out accuracy {score.accuracy:.1%}")


if __name__ == "__main__":
    main()
