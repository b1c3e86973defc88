import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from tests.kernels.harness import EDGES, exact
from tests.oracle.images import flipped, shifted, upsampling_matrix


def check_upsampling(bench, shape, factors, bilinear):
    method = "bilinear" if bilinear else "nearest"
    down, across = (
        upsampling_matrix(n, k, method) for n, k in zip(shape[1:3], factors, strict=True)
    )
    x, dy = bench.normal(*shape), bench.normal(shape[0], len(down), len(across), shape[3])

    def run(threads):
        y, dx = bench.output(*dy.shape), bench.output(*shape)
        kernels.upsample_forward(x, y, factors, bilinear, threads=threads)
        kernels.upsample_derivative(dy, dx, factors, bilinear, threads=threads)
        return y, dx

    y = np.einsum("rh,bhwc,qw->brqc", down, exact(x), across, optimize=True)
    dx = np.einsum("rh,brqc,qw->bhwc", down, exact(dy), across, optimize=True)
    bench.compare(run, y, dx, threads=[1, 3])


@pytest.mark.parametrize("bilinear", [False, True])
def test_upsampling(bench, bilinear):
    for channels in EDGES:
        check_upsampling(bench, (2, 2, 3, channels), (2, 3), bilinear)
    for factors in [(1, 1), (1, 4), (5, 1), (4, 5)]:
        check_upsampling(bench, (2, 3, 4, 3), factors, bilinear)
        check_upsampling(bench, (2, 1, 1, 3), factors, bilinear)
    check_upsampling(bench, (25, 2, 2, 70), (2, 2), bilinear)
    check_upsampling(bench, (0, 2, 2, 3), (2, 2), bilinear)


@pytest.mark.parametrize("factors", [(0, 1), (1, -1), (2,), (1.5, 2)])
def test_factors_are_two_whole_numbers_from_one(bench, factors):
    with pytest.raises(Error, match=r"upsample_forward: the \w+ are"):
        kernels.upsample_forward(bench.normal(1, 1, 1, 1), bench.output(1, 1, 1, 1), factors, True)


SHAPES = [*((8, 2, 3, width) for width in EDGES), (8, 1, 1, 5), (8, 7, 30, 31)]


@pytest.mark.parametrize("allowed", [(True, True), (True, False), (False, True)])
def test_flips(bench, allowed):
    draws = bench.input([[0, 0.49], [0.5, 0.1], [0.2, 0.5], [0.9, 1]] * 2)
    for shape in SHAPES:
        x = bench.normal(*shape)

        def run(threads, x=x):
            kernels.flip_images(x, draws, out := bench.output(*x.shape), *allowed, threads=threads)
            return out

        bench.compare(run, flipped(x, (draws >= 0.5) & allowed), tolerance=0, threads=[3])


def test_shifts(bench):
    pairs = [[0, 0], [0.1, -0.1], [-0.37, 0.52], [1, -1], [-1e-9, 1.999], [2.6, -7.3], [0.5, 0.99]]
    shifts = bench.input([*pairs, [-2, 2]])
    for shape in SHAPES:
        x = bench.normal(*shape)

        def run(threads, x=x):
            kernels.translate_images(x, shifts, out := bench.output(*x.shape), threads=threads)
            return out

        bench.compare(run, shifted(exact(x), exact(shifts)), threads=[3])


def test_a_shift_mirrors_with_the_edge_repeated(bench, isa):
    x, out = bench.input([[[[1, 2, 4, 8]]]] * 2), bench.output(2, 1, 1, 4)
    kernels.translate_images(x, bench.input([[0, 0.5], [0, -0.375]]), out)
    assert out.reshape(2, 4).tolist() == [[4, 8, 8, 4], [1.5, 1, 1.5, 3]]


def test_no_shift_reads_outside_the_image(bench, isa):
    x, out = bench.normal(3, 1, 3, 20), bench.output(3, 1, 3, 20)
    kernels.translate_images(x, bench.input([[np.nan, 0], [0, -np.inf], [3e38, -3e38]]), out)
    assert np.isnan(out[:2]).all()
    np.testing.assert_array_equal(out[2], x[2])
