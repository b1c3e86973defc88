"""Speed of the fused passes on two threads, on the largest activation of resnet18."""

import numpy as np
import pytest

from nntrainer_core import kernels
from tests.benchmarks.test_kernels import THREADS, measure, normal

ROWS, CHANNELS = 64 * 32 * 32, 64


@pytest.mark.parametrize(
    "name", ["relu", "relu backward", "residual", "residual backward", "folded", "mask"]
)
def test_fused_pass(benchmark, name):
    x, y, z = (normal(ROWS, CHANNELS, 1) for _ in range(3))
    mean, gamma, beta, dgamma, dbeta = (normal(CHANNELS) for _ in range(5))
    constants = mean, np.ones(CHANNELS, np.float32), gamma
    mask = np.full(kernels.mask_shape(ROWS, CHANNELS), 0x5A, np.uint8)
    scratch = np.empty(kernels.batch_norm_scratch_bytes(x.shape, THREADS), np.uint8)
    forward = kernels.batch_norm_forward, x, *constants, beta, 1e-3, y, scratch
    backward = kernels.batch_norm_backward, x, z, *constants, 1e-3, y, dgamma, dbeta, scratch
    rows, others = x[..., 0], z[..., 0]
    passes, *call = {
        "relu": (2, *forward, None, "relu"),
        "relu backward": (5, *backward, None, None, "relu", beta),
        "residual": (3, *forward, z, "relu", mask),
        "residual backward": (6, *backward, z, mask),
        "folded": (3, kernels.channelwise, rows, rows, gamma, beta, others, "relu"),
        "mask": (2, kernels.apply_mask, mask, others, others),
    }[name]
    measure(benchmark, "GB/s", passes * x.nbytes, *call)
