"""Statistical bounds are five standard deviations, and the keys are fixed, so none is flaky."""

import math
from collections import Counter

import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact

KEY = 0xFEDC_BA98_7654_3210


def uniform(size, key, offset=0):
    kernels.random_uniform(out := np.empty(size, np.float32), 0, 1, key, offset)
    return out


def mask(shape, key, first_sample=0, rate=0.5):
    kernels.dropout(out := np.ones(shape, np.float32), out, rate, key, first_sample)
    return out != 0


def permutation(length, key):
    kernels.shuffled_indices(out := np.empty(length, np.int64), 0, length, key)
    return out


def assert_evenly_spread(counts):
    counts = np.asarray(counts)
    chi_squared, freedom = np.sum((counts - counts.mean()) ** 2) / counts.mean(), counts.size - 1
    assert chi_squared < freedom + 5 * math.sqrt(2 * freedom) + 5


def assert_unrelated(streams):
    correlations = np.corrcoef(streams) - np.eye(len(streams))
    assert np.abs(correlations).max() < 5 / math.sqrt(len(streams[0]))


def test_the_generator_is_threefry(isa):
    # The published words of Threefry-2x32-20 for a key and a counter of zero.
    assert (uniform(32, 0)[[0, 16]] * 2**24).tolist() == [0x6B200159 >> 8, 0x99BA4EFE >> 8]


@pytest.mark.parametrize("size", [0, *EDGES, 255, 256, 257, LONG])
@pytest.mark.parametrize("offset", [0, 31, 2**33 - 40])
def test_streams_do_not_depend_on_isa_or_threads(bench, size, offset):
    def run_uniform(threads):
        kernels.random_uniform(out := bench.output(size), -0.3, 0.9, KEY, offset, threads=threads)
        return out

    def run_normal(threads):
        kernels.random_normal(out := bench.output(size), 2.0, KEY, offset, threads=threads)
        return out

    bench.compare(run_uniform, run_uniform(1), tolerance=0)
    bench.compare(run_normal, run_normal(1), tolerance=2e-6)


def test_a_stream_can_be_drawn_in_pieces(isa):
    whole, pieces = np.empty((2, 1000), np.float32), np.empty((2, 1000), np.float32)
    for out, cuts in [(whole, [(0, 1000)]), (pieces, [(0, 7), (7, 300), (300, 1000)])]:
        for start, end in cuts:
            kernels.random_uniform(out[0, start:end], -1, 2, KEY, start)
            kernels.random_normal(out[1, start:end], 3, KEY, start)
    np.testing.assert_array_equal(pieces, whole)


def test_uniform_fills_its_range_evenly():
    kernels.random_uniform(x := np.empty(10**6, np.float32), -2, 3, KEY)
    assert -2 <= x.min() < x.max() <= 3
    assert_evenly_spread(np.histogram(x, 200, (-2, 3))[0])
    assert_evenly_spread(np.histogram2d(x[::2], x[1::2], 20)[0])


def test_normal_has_the_right_distribution():
    kernels.random_normal(x := np.empty(320_000, np.float32), 3.0, KEY)
    quantiles = np.array([(1 + math.erf(value / 3 / math.sqrt(2))) / 2 for value in x.tolist()])
    assert_evenly_spread(np.histogram(quantiles, 200, (0, 1))[0])
    # Elements 16 apart come from one counter.
    pairs = quantiles.reshape(-1, 2, 16)
    assert_evenly_spread(np.histogram2d(pairs[:, 0].ravel(), pairs[:, 1].ravel(), 20)[0])
    assert 4 < np.abs(x).max() / 3 < 6


def test_nearby_keys_and_samples_are_unrelated():
    keys = [0, 1, 2, 3, 2**32, 2**32 + 1, 2**63, 2**64 - 1]
    assert_unrelated([uniform(20_000, key, offset) for key in keys for offset in (0, 1, 16, 2**33)])
    assert_unrelated(np.concatenate([mask((4, 20_000), key) for key in keys]))
    assert_unrelated([np.arange(20_000), *(permutation(20_000, key) for key in keys)])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (50,), *((3, n) for n in EDGES), (7, 3, 1111)])
def test_dropout_scales_the_survivors(bench, shape):
    x = bench.normal(*shape)

    def run(threads):
        kernels.dropout(x, out := bench.output(*shape), 0.3, KEY, 5, threads=threads)
        return out

    bench.compare(run, exact(x) * mask(shape, KEY, 5, 0.3) / 0.7)


def test_a_samples_mask_does_not_depend_on_its_batch(isa):
    np.testing.assert_array_equal(mask((3, 301), KEY, 4), mask((9, 301), KEY)[4:7])


@pytest.mark.parametrize("rate", [0, 0.01, 0.5, 0.9, 1])
def test_dropout_drops_at_its_rate(isa, rate):
    dropped = ~mask((100, 1000), KEY, rate=rate)
    assert abs(dropped.mean() - rate) <= 5 * math.sqrt(rate * (1 - rate) / dropped.size)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 255, 256, 257, 1024, 1025, 5000])
def test_shuffling_gives_a_permutation_in_any_pieces(bench, isa, length):
    whole = permutation(length, KEY)
    assert sorted(whole) == list(range(length))
    start = length // 3
    piece = bench.output(length - start, dtype=np.int64)
    kernels.shuffled_indices(piece, start, length, KEY, threads=3)
    np.testing.assert_array_equal(piece, whole[start:])


def test_shuffling_a_huge_range_needs_no_memory():
    kernels.shuffled_indices(out := np.empty(2000, np.int64), 2**61, 2**63 - 1, KEY)
    assert_evenly_spread(np.histogram(out, 10, (0, 2.0**63))[0])


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_every_tiny_permutation_is_equally_likely(length):
    counts = Counter(tuple(permutation(length, key)) for key in range(4000))
    assert len(counts) == math.factorial(length)
    assert_evenly_spread(list(counts.values()))
