"""Rounding error of 3x3 convolutions against float64: ours by Winograd, ours direct, PyTorch's.

    python bench/winograd_error.py PYTORCH_SITE_PACKAGES

Each cell is the root mean square error over that of the result, in units of 1e-7. Images have been
through a relu, and filters and derivatives are normal.
"""

import sys

import numpy as np

from nntrainer_core import kernels

sys.path += sys.argv[1:]
import torch

SAME = kernels.Window((3, 3), padding=(1, 1, 1, 1))
BATCH = 16


def ours(family, x, filters, dy):
    y, dx, dfilters = map(np.empty_like, (dy, x, filters))
    rest = SAME, np.empty(2**22, np.uint8)
    getattr(kernels, f"{family}_forward")(x, filters, None, y, *rest)
    getattr(kernels, f"{family}_derivative")(dy, filters, dx, *rest)
    getattr(kernels, f"{family}_gradient")(x, dy, dfilters, None, *rest)
    return y, dx, dfilters


def theirs(dtype, x, filters, dy):
    x, filters = (torch.tensor(a, dtype=dtype, requires_grad=True) for a in (x, filters))
    y = torch.conv2d(x.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1), padding=1)
    y = y.permute(0, 2, 3, 1)
    y.backward(torch.tensor(dy, dtype=dtype))
    return y.detach().numpy(), x.grad.numpy(), filters.grad.numpy()


def main():
    torch.set_num_threads(1)
    rng, worst = np.random.default_rng(0), np.zeros(3)
    print("| Images | Forward | Derivative | Gradient |")
    for side, channels in [(32, 64), (16, 128), (8, 256), (4, 512), (2, 512)]:
        x, dy = rng.standard_normal((2, BATCH, side, side, channels), np.float32)
        arrays = np.maximum(x, 0), rng.standard_normal((3, 3, channels, channels), np.float32), dy
        ways = ours("winograd", *arrays), ours("conv2d", *arrays), theirs(torch.float32, *arrays)
        cells = []
        for exact, *results in zip(theirs(torch.float64, *arrays), *ways, strict=True):
            errors = [result - exact for result in results]
            sizes = [np.linalg.norm(error) / np.linalg.norm(exact) * 1e7 for error in errors]
            cells.append(" / ".join(f"{size:.1f}" for size in sizes))
            worst = np.maximum(worst, [abs(error).max() / abs(exact).max() for error in errors])
        print(f"| {side}x{side}x{channels} |", " | ".join(cells), "|")
    print("Largest error over largest value:", " / ".join(f"{w:.1e}" for w in worst))


if __name__ == "__main__":
    main()
