"""The kernels on views, indexing, and stacks of matrices."""

from itertools import permutations, product

import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from tests.kernels.harness import EDGES, LONG, exact

OPERATIONS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
# The first is large enough to be shared out, and cut in the middle of rows.
SHAPES = [(7, 9, 31, 43), (2, 1, 3, 1), (0, 2, 3, 4), (2, 3, 0, 4)]
FEW = (1, 3)


def reductions(shape):
    """Every way of giving some axes length 1."""
    return dict.fromkeys(product(*((n, 1) for n in shape)))


def combine(bench, operation, a, b):
    def run(threads):
        out, in_place = bench.output(*a.shape), bench.writable(a)
        kernels.strided_combine(operation, a, b, out, threads=threads)
        kernels.strided_combine(operation, in_place, b, in_place, threads=threads)
        np.testing.assert_array_equal(in_place, out)
        return out

    bench.compare(run, OPERATIONS[operation](exact(a), exact(b)), threads=FEW)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_combine_at_tile_edges(bench, operation):
    for width in EDGES:
        for shape in [(3, width), (1, width), (3, 1)]:
            combine(bench, operation, bench.normal(3, width), bench.normal(*shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_combine_repeats_any_axes(bench, shape):
    a = bench.normal(*shape)
    for small in reductions(shape):
        combine(bench, "subtract", a, bench.normal(*small))


@pytest.mark.parametrize("shape", [(3, 5, 17, 33), (2, 1, 3, 4)])
def test_copy_in_every_order(bench, shape):
    x = bench.normal(*shape)
    for order in permutations(range(4)):

        def run(threads, order=order):
            out, back = bench.output(*x.transpose(order).shape), bench.output(*shape)
            kernels.strided_copy(x.transpose(order), out, threads=threads)
            kernels.strided_copy(out, back.transpose(order), factor=2, threads=threads)
            return out, back

        bench.compare(run, x.transpose(order), 2 * x, tolerance=0, threads=FEW)


@pytest.mark.parametrize("part", [np.s_[:, 1:2], np.s_[:, 2:19], np.s_[1:, ::2], np.s_[::2, 4:]])
def test_a_copy_into_a_slice_leaves_the_rest(bench, part):
    x, expected = bench.normal(19, 21), np.zeros((19, 21))
    expected[part] = x[part]

    def run(threads):
        out = bench.writable(np.zeros(x.shape))
        kernels.strided_copy(x[part], out[part], threads=threads)
        return out

    bench.compare(run, expected, tolerance=0, threads=FEW)


def total(bench, x, small):
    times = bench.input(bench.rng.uniform(1, 2, x.shape))
    axes = tuple(i for i, n in enumerate(small) if n == 1)

    def run(threads):
        sums, products = bench.output(*small), bench.output(*small)
        kernels.strided_sum(x, sums, factor=-0.5, threads=threads)
        kernels.strided_sum(x, products, times=times, threads=threads)
        return sums, products

    sums = (terms.sum(axes, keepdims=True) for terms in (-0.5 * exact(x), exact(x) * times))
    bench.compare(run, *sums, threads=FEW)


def positive(bench, *shape):
    """Terms that do not cancel, so that a sum's size says how accurate it can be."""
    return bench.input(bench.rng.uniform(0, 1, shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_sums_over_any_axes(bench, shape):
    x = positive(bench, *shape)
    for small in reductions(shape):
        total(bench, x, small)


def test_sums_at_tile_edges_of_long_axes_and_of_views(bench):
    for width in (*EDGES, 255, 256, 257, LONG):
        x = positive(bench, 3, width)
        total(bench, x, (3, 1))
        total(bench, x, (1, width))
    total(bench, positive(bench, LONG, 2), (1, 2))
    view = positive(bench, 9, 40, 70)[1:, :, ::2].transpose(2, 0, 1)
    for small in reductions(view.shape):
        total(bench, view, small)


def test_a_nan_reaches_only_its_own_sum(isa):
    x, rows, columns = np.ones((2, 3), "f"), np.empty((2, 1), "f"), np.empty((1, 3), "f")
    x[1, 0] = np.nan
    kernels.strided_sum(x, rows)
    kernels.strided_sum(x, columns)
    np.testing.assert_array_equal([*rows.flat, *columns.flat], [3, np.nan, np.nan, 2, 2])


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("shape", [(7, 5, 11, 17), (1, 1, 1, 1), (0, 2, 3, 4)])
def test_take(bench, shape, axis):
    x, taken = bench.normal(*shape), (*shape[:axis], 9, *shape[axis + 1 :])
    dy = positive(bench, *taken)
    for small in (small for small in reductions(taken) if small[axis] == 9):
        whole = bench.rng.integers(shape[axis], size=small)
        index = bench.input(whole + bench.rng.choice([0, 0.75], small))

        def run(threads, index=index):
            out, dx = bench.output(*taken), bench.output(*shape)
            kernels.take_forward(x, index, axis, out, threads=threads)
            kernels.take_derivative(dy, index, axis, dx, threads=threads)
            return out, dx

        dx = np.stack([np.sum(exact(dy) * (whole == i), axis) for i in range(shape[axis])], axis)
        bench.compare(run, np.take_along_axis(x, whole, axis), dx, threads=FEW)


@pytest.mark.parametrize("bad", [-1, -0.5, 4, 1e30, np.inf, np.nan])
def test_an_index_out_of_range_is_refused_before_anything_is_written(bench, isa, bad):
    x, index = bench.normal(2, 1, 1, 4), bench.input([[[[0, 1, 2, 3]]], [[[3, bad, 0, 0]]]])
    for function in (kernels.take_forward, kernels.take_derivative):
        out = bench.output(*x.shape)
        with pytest.raises(Error, match=r"in sample 1 of the batch.* from 0 to 3"):
            function(x, index, 3, out)
        assert np.isnan(out).all()


@pytest.mark.parametrize("swapped", list(product([False, True], repeat=2)))
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (2, 70, 65, 66), (11, 37, 65, 67), (4, 7, 17, 1), (0, 2, 2, 2)]
)
def test_matmul(bench, sizes, swapped):
    count, m, n, k = sizes
    a, b = (
        bench.normal(count, columns, rows).swapaxes(1, 2)
        if swap
        else bench.normal(count, rows, columns)
        for (rows, columns), swap in zip([(m, k), (k, n)], swapped, strict=True)
    )

    def run(threads):
        out = bench.output(count, m, n)
        scratch = bench.scratch(kernels.matmul_scratch_bytes(m, n, k, threads))
        kernels.matmul(a, b, out, scratch, threads=threads)
        return out

    bench.compare(run, exact(a) @ exact(b), threads=FEW)


SQUARE, CELL = np.ones((4, 4), np.float32), np.ones((1, 1, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (kernels.strided_copy, (SQUARE.T, SQUARE), "out overlaps x"),
        (kernels.strided_copy, (SQUARE[:1], SQUARE), "out overlaps x"),
        (kernels.strided_copy, (SQUARE[0].copy(), SQUARE), "the shapes are"),
        (kernels.strided_copy, (SQUARE, SQUARE[:1].copy()), "the shapes are"),
        (kernels.strided_sum, (SQUARE[:1].copy(), SQUARE), "the shapes are"),
        (kernels.strided_copy, (CELL[None], CELL[None]), "at most 4 axes"),
        (kernels.strided_combine, ("ad", SQUARE, SQUARE, SQUARE), "Did you mean 'add'"),
        (kernels.take_forward, (CELL, CELL, 0, CELL), "axis is 0"),
    ],
)
def test_mistakes(function, arguments, message):
    with pytest.raises(Error, match=message):
        function(*arguments)
