import numpy as np
import pytest

from nntrainer_core import Error, kernels
from nntrainer_core.kernels import Window
from tests.kernels.harness import THREADS, assert_close, exact
from tests.kernels.test_convolution import SAME, TOLERANCE, reference

PHASES = ("forward", "derivative", "gradient")


def operands(bench, shape, count, window):
    # The offsets keep a result of very few values from cancelling to nearly nothing.
    def values(*shape):
        return bench.input(0.5 + bench.rng.standard_normal(shape))

    dy = values(shape[0], *window.output_size(*shape[1:3]), count)
    return values(*shape), values(3, 3, shape[3], count), values(count), dy


def passes(bench, x, filters, bias, dy, window, threads=1, lean=False):
    def rest(phase):
        size = kernels.winograd_scratch_bytes(phase, x.shape, len(bias), window, threads, lean=lean)
        return window, bench.scratch(size)

    y, dx, dfilters, dbias = (bench.output(*like.shape) for like in (dy, x, filters, bias))
    options = {"threads": threads, "lean": lean}
    kernels.winograd_forward(x, filters, bias, y, *rest("forward"), **options)
    kernels.winograd_derivative(dy, filters, dx, *rest("derivative"), **options)
    kernels.winograd_gradient(x, dy, dfilters, dbias, *rest("gradient"), **options)
    return y, dx, dfilters, dbias


def check(bench, shape, count, window=SAME, threads=THREADS):
    arrays = operands(bench, shape, count, window)
    bench.compare(
        lambda threads: passes(bench, *arrays, window, threads),
        *reference(*arrays, window),
        tolerance=TOLERANCE,
        threads=threads,
    )


@pytest.mark.parametrize("size", [1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 33, 64, 65])
def test_edges_in_channels_filters_and_tiles(bench, size):
    check(bench, (2, 4, 5, size), 3, threads=[1])
    check(bench, (2, 4, 5, 3), size, threads=[1])
    check(bench, (size, 3, 4, 2), 3, threads=[1])
    check(bench, (size % 7, 2, 2, size), 66 - size, threads=[1])


def test_every_padding_and_every_remainder_of_a_tile(bench):
    for size in range(1, 5):
        for before, after in np.ndindex(3, 3):
            if size + before + after >= 3:
                window = Window((3, 3), padding=(before, after, after, before))
                check(bench, (2, size, size + 5, 3), 5, window, threads=[1])


@pytest.mark.parametrize("padding", [(2, 0, 1, 1), (1, 1, 0, 2), (1, 1, 1, 2)])
def test_2x2_images_with_other_padding(bench, padding):
    check(bench, (3, 2, 2, 5), 4, Window((3, 3), padding=padding), threads=[1])


def test_empty_batch(bench):
    check(bench, (0, 4, 4, 5), 3)


# The twin is too slow for these, so they answer to NumPy alone.
BLOCKS = {
    "filters are kept": ((3, 20, 18, 40), 50),
    "filters are kept in two chunks": ((3, 20, 18, 70), 20),
    "several blocks every way": ((70, 3, 3, 135), 140),
    "few tiles and many filters": ((3, 4, 4, 70), 600),
    "few tiles and many channels": ((3, 4, 4, 600), 70),
    "tasks share out a gradient's tiles": ((1, 70, 90, 20), 17),
    "and its filters too": ((9, 16, 16, 70), 70),
    "rows longer than a block": ((1, 5, 290, 9), 33),
    "2x2 images": ((70, 2, 2, 135), 140),
    "more wishes than fit": ((130, 6, 6, 64), 8, Window((3, 3))),
}


@pytest.mark.parametrize("case", BLOCKS)
def test_blocks_and_tasks_and_that_lean_changes_no_bit(bench, case):
    shape, count, window = (*BLOCKS[case], SAME)[:3]
    arrays = operands(bench, shape, count, window)
    expected = reference(*arrays, window)
    for isa in kernels.available_isas():
        # How the work is cut does not depend on the instruction set.
        for threads in THREADS if isa == kernels.available_isas()[0] else [2]:
            with kernels.use_isa(isa):
                results = passes(bench, *arrays, window, threads)
                lean = passes(bench, *arrays, window, threads, lean=True)
            for got, same, wanted in zip(results, lean, expected, strict=True):
                assert_close(got, wanted, TOLERANCE, f"{isa} on {threads} threads")
                np.testing.assert_array_equal(got, same)
            bench.check_guards()


def check_epilogue(bench, shape, count, parts, in_place):
    x, filters, bias, residual = operands(bench, shape, count, SAME)
    given = {"scale": bench.normal(count), "bias": bias, "residual": residual, "relu": True}
    given = {"bias": None} | {name: given[name] for name in parts.split()}
    expected = reference(x, filters, 0, residual, SAME)[0] * given.get("scale", 1)
    expected += (exact(bias) if "bias" in parts else 0) + given.get("residual", 0)

    def run(threads):
        out = bench.writable(residual) if in_place else bench.output(*residual.shape)
        options = given | {"residual": out} if in_place and "residual" in parts else given
        size = kernels.winograd_scratch_bytes("forward", shape, count, SAME, threads)
        kernels.winograd_forward(
            x,
            filters,
            out=out,
            window=SAME,
            scratch=bench.scratch(size),
            threads=threads,
            **options,
        )
        return out

    wanted = np.maximum(expected, 0) if "relu" in parts else expected
    bench.compare(run, wanted, tolerance=TOLERANCE, threads=[2])


@pytest.mark.parametrize("parts", ["scale", "bias", "residual", "relu", "scale bias residual relu"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("image", [(5, 6), (2, 2)])
def test_epilogue(bench, parts, in_place, image):
    check_epilogue(bench, (2, *image, 7), 37, parts, in_place)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("side", [2, 5])
def test_what_is_not_finite_shows_wherever_it_should_and_stays_in_its_image(bench, isa, bad, side):
    for y, x in np.ndindex(side, side):
        images, filters, bias, dy = map(np.array, operands(bench, (2, side, side, 2), 3, SAME))
        images[0, y, x, 1] = dy[0, x, y, 2] = bad
        results = passes(bench, images, filters, bias, dy, SAME)
        with kernels.use_isa("plain"):
            expected = passes(bench, images, filters, bias, dy, SAME)
        for got, wanted in zip(results, expected, strict=True):
            assert not np.isfinite(got[~np.isfinite(wanted)]).any()
        assert np.isfinite(results[0][1]).all()
        assert np.isfinite(results[1][1]).all()


def test_relu_keeps_nan(bench, isa):
    x, filters = bench.input(np.full((1, 4, 4, 1), np.nan)), bench.normal(3, 3, 1, 1)
    out = bench.writable(np.zeros(x.shape))
    kernels.winograd_forward(x, filters, None, out, SAME, bench.scratch(2**20), relu=True)
    assert np.isnan(out).all()


def test_a_sample_has_the_same_bits_in_any_batch(bench):
    x, filters, bias, dy = operands(bench, (9, 10, 10, 70), 40, SAME)
    whole = passes(bench, x, filters, bias, dy, SAME, threads=2)
    part = passes(bench, x[4:6], filters, bias, dy[4:6], SAME)
    np.testing.assert_array_equal(whole[0][4:6], part[0])
    np.testing.assert_array_equal(whole[1][4:6], part[1])


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(("lean", "limit"), [(False, 2**21), (True, 3 * 2**18)])
def test_scratch_is_small_and_covers_smaller_batches(phase, lean, limit):
    for threads in (*THREADS, 64):
        for channels, count in [(3, 5), (64, 64), (64, 100), (100, 170), (170, 200), (512, 512)]:
            sizes = [
                kernels.winograd_scratch_bytes(
                    phase, (batch, 4, 4, channels), count, SAME, threads, lean=lean
                )
                for batch in (*range(70), 4096)
            ]
            assert sizes == sorted(sizes)
            assert sizes[-1] <= threads * limit


OTHER_WINDOWS = [
    Window((3, 5)),
    Window((3, 3), stride=(1, 2)),
    Window((3, 3), dilation=(2, 1)),
    Window((3, 3), padding=(0, 0, 3, 0)),
]


@pytest.mark.parametrize("window", OTHER_WINDOWS)
def test_other_windows_are_refused(window):
    assert not kernels.winograd_is_faster((8, 32, 32, 64), 64, window)
    with pytest.raises(Error, match="must be 3x3"):
        kernels.winograd_scratch_bytes("forward", (8, 32, 32, 64), 64, window, 1)


@pytest.mark.parametrize(("channels", "count"), [(0, 4), (4, 0)])
def test_no_channels_or_filters_are_refused(channels, count):
    assert not kernels.winograd_is_faster((8, 32, 32, channels), count, SAME)
    with pytest.raises(Error, match="at least one of each"):
        kernels.winograd_scratch_bytes("gradient", (8, 32, 32, channels), count, SAME, 1)


@pytest.mark.parametrize(
    ("shape", "count", "faster"),
    [
        ((64, 32, 32, 64), 64, True),
        ((1, 224, 224, 64), 64, True),
        ((64, 4, 4, 512), 512, True),
        ((1, 4, 4, 512), 512, False),
        ((64, 2, 2, 512), 512, True),
        ((4, 2, 2, 512), 512, False),
        ((64, 5, 5, 64), 64, False),
        ((64, 1, 100, 64), 64, False),
        ((64, 32, 32, 3), 64, False),
    ],
)
def test_rule(shape, count, faster):
    assert kernels.winograd_is_faster(shape, count, SAME) == faster
