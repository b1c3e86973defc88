"""Speed of the kernels of sequence models, at shapes from lstm, gru and transformer."""

import numpy as np
import pytest

from nntrainer_core import kernels
from tests.benchmarks.test_kernels import THREADS, measure, normal

PASSES = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@PASSES
@pytest.mark.parametrize(
    ("cell", "batch", "steps", "units"),
    [("lstm", 32, 64, 256), ("lstm", 1, 64, 256), ("gru", 16, 100, 150)],
)
def test_recurrence(benchmark, cell, batch, steps, units, backward):
    recurrence = kernels.Recurrence(cell)
    width = recurrence.gate_count * units
    gates, dgates = normal(batch, steps, width), normal(batch, steps, width)
    out, previous, extra, recalled = (normal(batch, steps, units) for _ in range(4))
    weight = normal(width, units)
    weight /= units
    scratch = np.empty(kernels.recurrent_scratch_bytes(recurrence, batch, units, THREADS), np.uint8)

    def advance(threads):
        arrays = gates, weight, None, out, scratch
        kernels.recurrent_forward(recurrence, *arrays, recalled=recalled, threads=threads)

    def retreat(threads):
        arrays = gates, weight, out, dgates, previous, extra, scratch
        kernels.recurrent_backward(recurrence, *arrays, recalled=recalled, threads=threads)

    advance(THREADS)
    measure(benchmark, "GFLOP/s", 2 * gates.size * units, retreat if backward else advance)


@PASSES
def test_attention(benchmark, backward):
    """Two products forward and five backward, where the scores are made again."""
    shape = _, tokens, _, width = 16, 128, 4, 64
    query, key, value, out, *grads = (normal(*shape) for _ in range(7))
    size = kernels.attention_scratch_bytes(shape, shape, THREADS, backward=backward)
    operands = query, key, value, None, kernels.Attending(scale=width**-0.5), out, None
    flops, scratch = 2 * query.size * tokens, np.empty(size, np.uint8)
    if backward:
        arguments = *operands, *grads, None, scratch
        measure(benchmark, "GFLOP/s", 5 * flops, kernels.attention_backward, *arguments)
    else:
        measure(benchmark, "GFLOP/s", 2 * flops, kernels.attention_forward, *operands, scratch)


@PASSES
def test_layer_normalization(benchmark, backward):
    x, dy, out = (normal(2048, 1, 1, 256) for _ in range(3))
    gamma, beta, dgamma = (normal(1, 1, 256) for _ in range(3))
    scratch = np.empty(kernels.normalization_scratch_bytes(x.shape, gamma.shape, THREADS), np.uint8)
    if backward:
        arguments = x, dy, gamma, 1e-3, out, dgamma, beta, scratch
        measure(benchmark, "GB/s", 3 * x.nbytes, kernels.normalization_backward, *arguments)
    else:
        arguments = x, gamma, beta, 1e-3, out
        measure(benchmark, "GB/s", 2 * x.nbytes, kernels.normalization_forward, *arguments)
