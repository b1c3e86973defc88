"""Load a checkpoint, and draw some held-out digits above what it takes them for."""

import argparse
from pathlib import Path

import numpy as np

import nntrainer_core as nn

SHADES = " .:+#@"
PER_ROW, ROWS = 3, 2


def drawn(image: nn.Array) -> list[str]:
    """A character is twice as tall as it is wide, so it stands for two rows of pixels."""
    ink = image[2:26, 2:26].reshape(12, 2, 24).mean(axis=1)  # MNIST's margins are nearly empty
    return ["".join(SHADES[round(value * (len(SHADES) - 1))] for value in row) for row in ink]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("folder", type=Path, help="where prepare.py wrote the digits")
    args = parser.parse_args()

    count = PER_ROW * ROWS
    pixels = np.fromfile(args.folder / "held-out-images.idx", np.uint8, count * 784, offset=16)
    labels = np.fromfile(args.folder / "held-out-labels.idx", np.uint8, count, offset=8)
    images = pixels.reshape(-1, 28, 28) / 255  # as the idx producer scales them

    model = nn.Model.load(args.checkpoint, optimizer=None)
    probabilities = model.predict(images)

    panels = []
    for image, label, p in zip(images, labels, probabilities, strict=True):
        verdict = "right" if p.argmax() == label else f"but it is {label}"
        panels.append([*drawn(image), f"{p.argmax()} ({p.max():.1%}), {verdict}".center(24)])
    for start in range(0, len(panels), PER_ROW):
        for parts in zip(*panels[start : start + PER_ROW], strict=True):
            print("  ".join(parts).rstrip())
        print()


if __name__ == "__main__":
    main()
