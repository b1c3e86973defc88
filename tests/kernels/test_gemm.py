import itertools

import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, THREADS, assert_close, exact

# Sums of up to a few thousand float32 products, against the largest result.
TOLERANCE = 4e-6

layouts = pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])


def matrix(bench, rows, columns, transposed, gap=0):
    """With a gap, the matrix is a view whose rows have NaN between them."""
    if transposed:
        return matrix(bench, columns, rows, False, gap).T
    whole = np.full((rows, gap + columns), np.nan)
    whole[:, gap:] = 0.5 + bench.rng.standard_normal((rows, columns))
    return bench.input(whole)[:, gap:]


def check(bench, m, n, k, layout, *, gap=0, extras=False, threads=THREADS):
    a, b = matrix(bench, m, k, layout[0] == "T", gap), matrix(bench, k, n, layout[1] == "T", gap)
    bias, before = bench.normal(n), bench.normal(m, n)

    def run(threads):
        scratch = bench.scratch(kernels.gemm_scratch_bytes(m, n, k, threads))
        out = bench.writable(before) if extras else bench.output(m, n)
        options = {"bias": bias, "accumulate": True} if extras else {}
        kernels.gemm(a, b, out, scratch, threads=threads, **options)
        return out

    expected = np.einsum("ik,kj->ij", exact(a), exact(b)) + extras * (exact(before) + bias)
    bench.compare(run, expected, tolerance=TOLERANCE, threads=threads)


@layouts
@pytest.mark.parametrize("extras", [False, True])
def test_every_edge_of_a_tile(bench, layout, extras):
    for m, n in itertools.product(range(8), (0, *EDGES)):
        check(bench, m, n, 5, layout, extras=extras, threads=[1])


@layouts
def test_edges_of_strips_and_blocks(bench, layout):
    for m in (23, 24, 25, 47, 48, 49):
        check(bench, m, 20, 9, layout, threads=[1])
    for k in (0, 1, 3, 4, 15, 16, 17, 255, 256, 257, 513, 576, 577):
        check(bench, 7, 19, k, layout, threads=[1])
        check(bench, 7, 19, k, layout, extras=True, threads=[1])
    for n in (127, 128, 129, 143, 144, 145, 530):
        check(bench, 7, n, 256, layout, extras=True, threads=[1])


@layouts
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(500, 10, 300), (3, 700, 300), (100, 140, 110), (31, 22, 3001), (1, 900, 600), (900, 300, 1)],
    ids=["tall", "wide", "square", "deep", "one row", "outer"],
)
@pytest.mark.parametrize("extras", [False, True])
def test_each_way_of_sharing_among_threads(bench, layout, m, n, k, extras):
    check(bench, m, n, k, layout, extras=extras)


@layouts
@pytest.mark.parametrize(("m", "n", "k"), [(13, 21, 10), (1, 9, 4), (9, 1, 4), (5, 6, 1)])
def test_strided_views(bench, layout, m, n, k):
    check(bench, m, n, k, layout, gap=3, threads=[1])


def test_bias_without_accumulating_does_not_read_the_output(bench, isa):
    a, b, bias, out = (
        bench.normal(7, 300),
        bench.normal(300, 9),
        bench.normal(9),
        bench.output(7, 9),
    )
    kernels.gemm(a, b, out, bench.scratch(kernels.gemm_scratch_bytes(7, 9, 300, 1)), bias=bias)
    assert_close(out, exact(a) @ exact(b) + bias, TOLERANCE)


@pytest.mark.parametrize("threads", [1, 2, 5, kernels.MAX_THREADS])
def test_scratch_never_shrinks_as_the_product_grows(threads):
    sizes = [0, 1, 6, 17, 64, 200, 257, 577, 1023, 1024, 5000, 70_000]
    table = np.reshape(
        [kernels.gemm_scratch_bytes(*mnk, threads) for mnk in itertools.product(sizes, repeat=3)],
        (len(sizes),) * 3,
    )
    assert all((np.diff(table, axis=axis) >= 0).all() for axis in range(3))
    assert table.max() <= threads * 2**19
    assert kernels.gemm_scratch_bytes(32, 10, 84, threads) < 2**15
