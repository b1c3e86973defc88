import itertools

import numpy as np
import pytest

from nntrainer_core import Error, kernels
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
        check(bench, m, 1400, 9, layout, threads=[1])
    for k in (0, 1, 3, 4, 15, 16, 17, 255, 256, 257, 513, 576, 577):
        check(bench, 7, 19, k, layout, threads=[1])
        check(bench, 7, 19, k, layout, extras=True, threads=[1])
    for n in (127, 128, 129, 143, 144, 145, 530):
        check(bench, 7, n, 256, layout, extras=True, threads=[1])


@layouts
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (500, 10, 300),
        (3, 700, 300),
        (100, 140, 110),
        (31, 22, 3001),
        (64, 100, 512),
        (1, 900, 600),
        (13, 520, 515),
        (900, 300, 1),
    ],
    ids=["tall", "wide", "square", "deep", "just deep enough", "one row", "few rows", "outer"],
)
@pytest.mark.parametrize("extras", [False, True])
def test_each_way_of_sharing_among_threads(bench, layout, m, n, k, extras):
    check(bench, m, n, k, layout, extras=extras)


@layouts
@pytest.mark.parametrize(("m", "n", "k"), [(13, 21, 10), (1, 9, 4), (9, 1, 4), (5, 6, 1)])
def test_strided_views(bench, layout, m, n, k):
    check(bench, m, n, k, layout, gap=3, threads=[1])


@layouts
def test_edges_of_the_skinny_products(bench, layout):
    """Either side of each rule that picks an algorithm, and of those algorithms' own blocks."""
    for m, n in itertools.product(range(1, 8), (1, 3, 4, 5, 49, 100)):
        check(bench, m, n, 37, layout, extras=(m + n) % 2, threads=[1])
    for m, k in (18, 31), (19, 8), (19, 9), (6, 32), (36, 300), (37, 300), (2, 4097), (3, 0):
        check(bench, m, 21, k, layout, extras=True, threads=[1])
    for m, n, k in (1, 4100, 17), (3, 2050, 33), (40, 1, 33), (300, 1, 1100):
        check(bench, m, n, k, layout, gap=1, threads=[1, 3])
        check(bench, m, n, k, layout, extras=True, threads=[1, 3])


@pytest.mark.parametrize("layout", ["NN", "TN"])
def test_edges_of_the_small_products(bench, layout):
    """With 16 lanes: tiles of 8 rows by 1 to 3 vectors, the last of which moves up to fit."""
    for m, n in itertools.product((15, 16, 17, 23), (2, 16, 17, 32, 48, 49, 64, 65, 100)):
        check(bench, m, n, (m + n) % 11, layout, gap=n % 3, extras=m % 2, threads=[1])
    for k in 247, 248:
        check(bench, 32, 64, k, layout, threads=[1, 2])


@layouts
def test_operands_large_enough_to_be_fetched_ahead(bench, layout):
    check(bench, 41, 470, 290, layout, threads=[1, 2])
    check(bench, 4200, 17, 33, layout, threads=[1, 2])
    check(bench, 601, 450, 20, layout, threads=[1, 2])
    check(bench, 259, 1030, 256, layout, threads=[1])


@pytest.mark.parametrize("threads", [4, 8, kernels.MAX_THREADS])
def test_many_threads(bench, threads):
    for m, n, k, layout in (300, 330, 200, "TN"), (2, 1500, 1100, "NT"), (20, 20, 17_000, "NN"):
        check(bench, m, n, k, layout, threads=[threads])


def test_a_row_repeated_by_a_stride_of_zero(bench, isa):
    a, row, out = bench.normal(3, 40), bench.normal(9), bench.output(3, 9)
    b = np.broadcast_to(row, (40, 9))
    kernels.gemm(a, b, out, bench.scratch(kernels.gemm_scratch_bytes(3, 9, 40, 1)))
    assert_close(out, exact(a) @ exact(b), TOLERANCE)


# Packed in several blocks, streamed or by dots, turned to a row, summed over tasks, small, empty.
SHAPES = [(25, 300, 300), (5, 70, 40), (50, 1, 40), (20, 22, 3001), (19, 20, 9)]
SHAPES += [(4, 5, 0), (0, 5, 4)]


@pytest.mark.parametrize("layout", ["NN", "NT"])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_an_activation_or_its_slope_follows_the_product_once(bench, layout, m, n, k):
    a, b = matrix(bench, m, k, False), matrix(bench, k, n, layout == "NT")
    bias, at = bench.input(bench.rng.standard_normal(n) - k / 4), bench.normal(m, n)

    def run(threads):
        scratch = bench.scratch(kernels.gemm_scratch_bytes(m, n, k, threads))
        y, dx = bench.output(m, n), bench.output(m, n)
        kernels.gemm(a, b, y, scratch, bias=bias, activation="leaky_relu", threads=threads)
        kernels.gemm(a, b, dx, scratch, activation="tanh", slope_at=at, threads=threads)
        # Scaled back, so that a slope that was applied twice would show.
        return np.where(y < 0, 100 * y, y) + np.float32(k / 4), dx

    product = exact(a) @ exact(b)
    expected = product + bias + k / 4, product * (1 - exact(at) ** 2)
    bench.compare(run, *expected, tolerance=TOLERANCE, threads=[1, 3])


@pytest.mark.parametrize(("m", "n", "k"), [*SHAPES, (20, 451, 301), (200, 19, 7001), (0, 451, 301)])
def test_the_sums_of_b_come_with_the_product(bench, m, n, k):
    a, b = matrix(bench, m, k, True), matrix(bench, k, n, False)

    def run(threads):
        scratch = bench.scratch(kernels.gemm_scratch_bytes(m, n, k, threads))
        out, sums = bench.output(m, n), bench.output(n)
        kernels.gemm(a, b, out, scratch, b_sums=sums, threads=threads)
        return out, sums

    bench.compare(run, exact(a) @ exact(b), exact(b).sum(0), tolerance=TOLERANCE, threads=[1, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda out: {"slope_at": out.copy()}, "slope_at needs an activation"),
        (lambda out: {"activation": "relu", "slope_at": out}, "out overlaps slope_at"),
        (lambda out: {"activation": "relu", "slope_at": out[:1].copy()}, "slope_at has shape"),
        (lambda out: {"activation": "softmax"}, "no activation 'softmax'"),
        (lambda out: {"b_sums": out[0]}, "b_sums overlaps out"),
        (lambda out: {"b_sums": out.copy()}, "b_sums has shape"),
    ],
)
def test_bad_extras_are_refused(bench, options, message):
    a, out = bench.normal(3, 3), bench.output(3, 3)
    with pytest.raises(Error, match=message):
        kernels.gemm(a, a, out, bench.scratch(2**16), **options(out))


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
