"""Work that changes hands between threads. No bit may show that it did."""

from contextlib import contextmanager
from itertools import product

import pytest

from nntrainer_core import kernels
from nntrainer_core.kernels import Recurrence, Window
from nntrainer_core.kernels._native import lib
from tests.kernels import test_attention as attention
from tests.kernels import test_batch_norm as batch_norm
from tests.kernels import test_convolution as convolution
from tests.kernels import test_direct_convolution as direct
from tests.kernels import test_gemm as gemm
from tests.kernels import test_grouped_convolution as grouped
from tests.kernels import test_joining as joining
from tests.kernels import test_normalization as normalization
from tests.kernels import test_recurrent as recurrent
from tests.kernels import test_winograd as winograd
from tests.kernels.harness import Bench, assert_close

NEVER = 2**31
SAME, HALVING = convolution.SAME, Window((3, 3), (2, 2), padding=(1, 1, 1, 1))


def results(run, threads):
    got = run(threads)
    return got if isinstance(got, tuple) else (got,)


def bits(arrays):
    return [array.tobytes() for array in arrays]


def checked(run, threads, expected, tolerance):
    got = results(run, threads)
    for each, wanted in zip(got, expected, strict=True):
        assert_close(each, wanted, tolerance, f"{kernels.isa()} on {threads} threads")
    return bits(got)


@contextmanager
def rehearsal(how, counts, rehearse=lib.nnk_rehearse_walks):
    rehearse(how)
    try:
        yield
    finally:
        counts.append(rehearse(0))


class Walks(Bench):
    """Has each walk cut at many different moments, and then lets real threads cut it."""

    def compare(self, run, *expected, tolerance=1e-6, threads=None):
        for isa, count in product(kernels.available_isas(), (2, 3)):
            passed_on = []
            with kernels.use_isa(isa):
                with rehearsal(NEVER, passed_on):
                    uncut = checked(run, count, expected, tolerance)
                for stride in 1, 2, 5:
                    with rehearsal(stride, passed_on):
                        assert bits(results(run, count)) == uncut, (isa, count, stride)
                assert bits(results(run, count)) == uncut
            assert passed_on[0] == 0 < passed_on[1], (isa, count)
        self.check_guards()


class Pieces(Bench):
    """Has the first task take all the pieces, then the last, and then lets real threads share."""

    def compare(self, run, *expected, tolerance=1e-6, threads=None):
        for isa in kernels.available_isas():
            with kernels.use_isa(isa):
                shared = checked(run, 2, expected, tolerance)
                for order in 1, -1:
                    with rehearsal(order, taken := [], lib.nnk_rehearse_pieces):
                        assert bits(results(run, 2)) == shared, (isa, order)
                    assert taken[0], (isa, order)
        self.check_guards()


@pytest.mark.parametrize(
    ("m", "n", "k", "layout"),
    [
        pytest.param(4300, 70, 20, "NN", id="rows in several blocks"),
        pytest.param(40, 1700, 300, "NT", id="columns in several blocks"),
        pytest.param(310, 200, 530, "TN", id="through a strip"),
        pytest.param(50, 140, 2100, "TN", id="summed over tasks"),
        pytest.param(5, 900, 200, "NN", id="streamed"),
        pytest.param(900, 300, 5, "TN", id="shallow"),
        pytest.param(7, 1700, 90, "NT", id="by dots"),
    ],
)
def test_a_product(m, n, k, layout):
    gemm.check(Walks(), m, n, k, layout, extras=True)


def test_what_follows_a_product_or_comes_with_it():
    gemm.test_an_activation_or_its_slope_follows_the_product_once(Walks(), "NN", 90, 400, 300)
    gemm.test_the_sums_of_b_come_with_the_product(Walks(), 40, 901, 301)


@pytest.mark.parametrize("update", joining.UPDATES.values(), ids=joining.UPDATES)
@pytest.mark.parametrize("stride", [1, 2, 5])
def test_an_update_that_is_joined_to_a_product(bench, update, stride):
    with rehearsal(stride, passed_on := []):
        joining.test_every_value_is_updated_once(bench, kernels.isa(), update, 310, 200, 270, 3)
    assert passed_on[0]


def test_what_follows_a_convolution():
    parts = "scale bias residual relu"
    direct.test_epilogue(Walks(), "product of several blocks", parts)
    winograd.check_epilogue(Walks(), (9, 8, 8, 70), 140, parts, in_place=True)


@pytest.mark.parametrize(
    ("shape", "count", "window"), [((13, 4, 4, 70), 150, SAME), ((2, 17, 15, 70), 90, HALVING)]
)
def test_a_convolution(shape, count, window):
    convolution.check(Walks(), shape, count, window)


@pytest.mark.parametrize(
    "case",
    [
        "filters are kept",
        "filters are kept in two chunks",
        "several blocks every way",
        "few tiles and many filters",
        "and its filters too",
    ],
)
def test_winograd(case):
    winograd.check(Walks(), *winograd.BLOCKS[case])


@pytest.mark.parametrize("cell", recurrent.CELLS)
@pytest.mark.parametrize("batch", [29, 199], ids=["one group", "uneven groups"])
def test_a_recurrence(cell, batch):
    recurrence = Recurrence(cell, reverse=batch > 100, dropout_rate=0.25)
    recurrent.check(Walks(), recurrence, batch, 3 if batch > 100 else 12, 33)


@pytest.mark.parametrize("window", [HALVING, Window((1, 1))])
def test_the_pieces_of_a_direct_convolution(window):
    convolution.check(Pieces(), (7, 101, 67, 5), 30, window)


@pytest.mark.parametrize("window", [SAME, Window((2, 3))])
def test_the_pieces_of_a_depthwise_convolution(window):
    grouped.check(Pieces(), (5, 49, 51, 16), 16, 16, window)


@pytest.mark.parametrize("shape", [(15_001, 37, 1), (41, 7, 2001)])
def test_the_pieces_of_a_batch_normalization(shape):
    batch_norm.test_statistics_far_from_zero(Pieces(), shape)
    batch_norm.test_forward_and_backward(Pieces(), shape, in_place=False)


def test_the_pieces_of_a_normalization():
    normalization.check(Pieces(), (2001, 1, 1, 70), (1, 1, 70))


def test_the_pieces_of_attention():
    attention.check_attention(Pieces(), (13, 3, 40, 50, 8, 8), rate=0.25)
    attention.check_attention(Pieces(), (13, 3, 40, 50, 8, 8), returned=1)
