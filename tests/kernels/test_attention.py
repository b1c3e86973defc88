import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import Attending
from tests.kernels.harness import EDGES, exact
from tests.oracle.attention import attend, mixture, position_codes

# A score's rounding, some units in the last place of a value near 4, is a relative error in its
# weight, and then come sums of up to 300 terms, which the plain twins keep in float32.
TOLERANCE = 4e-6


def scratch(bench, query, value, threads, *, backward):
    size = kernels.attention_scratch_bytes(query.shape, value.shape, threads, backward=backward)
    return bench.scratch(size)


def check_attention(
    bench, sizes, *, masked=False, lengths=(), returned=0, threads=(1, 3), **settings
):
    """`returned` is the number of heads in the returned weights. `lengths` make a key mask."""
    samples, heads, queries, keys, key_width, value_width = sizes
    how = Attending(scale=key_width**-0.5, key=7, first_sample=3, **settings)
    query = bench.normal(samples, queries, heads, key_width)
    key, value = (bench.normal(samples, keys, heads, width) for width in (key_width, value_width))
    dy = bench.normal(samples, queries, heads, value_width)
    mask = bench.normal(samples, heads, queries, keys) if masked else None
    if lengths:
        padded = np.arange(keys) >= np.reshape(lengths, (-1, 1, 1, 1))
        mask, masked = bench.input(np.where(padded, -1e9, bench.normal(samples, 1, 1, keys))), True
    dweights = bench.normal(samples, returned, queries, keys) if returned else None

    def outputs(*like):
        return [None if each is None else bench.output(*each.shape) for each in like]

    def run(threads):
        operands = query, key, value, mask, how
        results, grads = outputs(dy, dweights), outputs(query, key, value, mask)
        room = scratch(bench, query, value, threads, backward=False)
        kernels.attention_forward(*operands, *results, room, threads=threads)
        room = scratch(bench, query, value, threads, backward=True)
        kernels.attention_backward(*operands, dy, dweights, *grads, room, threads=threads)
        return tuple(each for each in results + grads if each is not None)

    factors = np.ones((samples, heads, queries, keys), np.float32)
    kernels.dropout(factors, factors, how.rate, how.key, how.first_sample)
    by_head = [exact(each).swapaxes(1, 2) for each in (query, key, value, dy)]
    y, p, back = attend(*by_head[:3], how.scale, how.causal, mask if masked else 0, factors)
    shown = exact(factors if how.after_dropout else np.ones(1)) * returned / heads
    *grads, dmask = back(by_head[3], dweights * shown if returned else 0)
    dmask = dmask.sum((1, 2), keepdims=True) if lengths else dmask
    weights = (p * shown).sum(1, keepdims=True) if returned == 1 else p * shown
    bench.compare(
        run,
        y.swapaxes(1, 2),
        *[weights] * bool(returned),
        *(each.swapaxes(1, 2) for each in grads),
        *[dmask] * masked,
        tolerance=TOLERANCE,
        threads=threads,
    )


@pytest.mark.parametrize("size", EDGES)
def test_attention_at_the_edges_of_tiles(bench, size):
    check_attention(bench, (1, 2, size, 5, 3, size), threads=[1])
    check_attention(bench, (2, 1, 7, size + 1, size, 4), masked=True, threads=[1])


@pytest.mark.parametrize(
    "sizes",
    [
        (0, 2, 3, 3, 4, 4),
        (2, 2, 3, 1, 4, 4),  # one key, whose weight is 1 whatever its score
        (1, 2, 145, 9, 4, 5),  # two blocks of queries
        (1, 2, 7, 300, 3, 5),  # more keys than a packed block has columns or rows
        (1, 1, 5, 6, 257, 260),  # the same for the widths
        (3, 3, 33, 50, 8, 8),  # work for five threads
    ],
)
def test_attention_in_several_blocks_and_tasks(bench, sizes):
    check_attention(bench, sizes, threads=(1, 2, 5))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("after_dropout", [False, True])
@pytest.mark.parametrize("returned", [1, 3])
def test_attention_with_a_mask_dropout_and_returned_weights(bench, returned, after_dropout, causal):
    settings = {"rate": 0.3, "after_dropout": after_dropout, "causal": causal}
    check_attention(bench, (2, 3, 37, 37, 4, 3), masked=True, returned=returned, **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"causal": True}, {"rate": 0.3, "returned": 1}, {"returned": 3}]
)
def test_attention_with_a_key_mask_skips_the_padding(bench, settings):
    check_attention(bench, (4, 3, 37, 37, 4, 3), lengths=[37, 1, 16, 21], **settings)


def test_a_key_mask_over_several_blocks(bench):
    check_attention(bench, (2, 2, 150, 9, 3, 2), lengths=[4, 9])


@pytest.mark.parametrize("size", EDGES)
def test_mark_equal(bench, isa, size):
    x, out = bench.input(np.arange(size) % 3), bench.output(size)
    kernels.mark_equal(x, 1, -5, out)
    np.testing.assert_array_equal(out, np.where(x == 1, -5, 0))


def test_causal_attention_with_dropout_over_several_blocks(bench):
    check_attention(bench, (1, 2, 290, 290, 2, 3), masked=True, returned=1, causal=True, rate=0.5)


def test_each_derivative_of_attention_alone(bench, isa):
    query, key, value, dy = (bench.normal(2, 5, 2, 3) for _ in range(4))
    mask = bench.normal(2, 2, 5, 5)

    def derivatives(*wanted):
        like = enumerate((query, key, value, mask))
        grads = [bench.output(*each.shape) if i in wanted else None for i, each in like]
        room = scratch(bench, query, value, 1, backward=True)
        kernels.attention_backward(query, key, value, mask, Attending(), dy, None, *grads, room)
        return grads

    for i, together in enumerate(derivatives(0, 1, 2, 3)):
        assert np.isfinite(together).all()
        np.testing.assert_array_equal(derivatives(i)[i], together)


def test_attention_with_extreme_masks_and_nan(bench, isa):
    rows = [[-1e9] * 2, [-np.inf, 0], [3e38, -3e38], [np.nan, 0], [0, np.nan], [-np.inf] * 2]
    mask, query = bench.input([[rows]]), bench.input(np.zeros((1, 6, 1, 1)))
    value = bench.input(np.reshape([2, 6], (1, 2, 1, 1)))
    out, dvalue = bench.output(1, 6, 1, 1), bench.output(1, 2, 1, 1)
    room = scratch(bench, query, value, 1, backward=True)
    kernels.attention_forward(query, value, value, mask, Attending(), out, None, room)
    np.testing.assert_array_equal(out.ravel(), [4, 6, 2, np.nan, np.nan, np.nan])

    operands = query[:, :1], value, value, mask[:, :, :1], Attending()
    kernels.attention_backward(*operands, out[:, :1], None, None, None, dvalue, None, room)
    np.testing.assert_array_equal(dvalue.ravel(), [2, 2])


@pytest.mark.parametrize(
    ("keys", "how", "message"),
    [
        (3, Attending(causal=True), "2 tokens for a causal mask"),
        (2, Attending(rate=1.5), "rate is 1.5"),
        (2, Attending(key=-1), "key is -1"),
        (2, 1.0, "must be an Attending"),
        (0, Attending(), "must have values"),
    ],
)
def test_attention_refuses(bench, keys, how, message):
    query, value, out = bench.normal(1, 2, 1, 3), bench.normal(1, keys, 1, 3), bench.output(6)
    with pytest.raises(Error, match=message):
        kernels.attention_forward(query, value, value, None, how, out, None, bench.scratch(9999))


def run_mixture(bench, parameters, state, value, length, dy, dmeans, threads=1):
    size = kernels.mixture_attention_scratch_bytes(*value.shape[:2], state.shape[1])
    results = [bench.output(*each.shape) for each in (dy, state, parameters, state, value)]
    operands = parameters, state, value, length
    kernels.mixture_attention_forward(*operands, *results[:2], bench.scratch(size), threads=threads)
    kernels.mixture_attention_backward(
        *operands, dy, dmeans, *results[2:], bench.scratch(size), threads=threads
    )
    return tuple(results)


@pytest.mark.parametrize(
    "sizes", [*((3, 2, n, n) for n in EDGES), (2, 17, 5, 3), (0, 2, 3, 4), (40, 5, 30, 20)]
)
def test_mixture_attention(bench, sizes):
    samples, components, steps, width = sizes
    parameters, value = bench.normal(samples, 3, components), bench.normal(samples, steps, width)
    state = bench.input(bench.rng.uniform(0, min(steps, 8), (samples, components)))
    dy, dmeans = bench.normal(samples, width), bench.normal(samples, components)
    length = bench.input((np.arange(samples)[:, None] + steps) % (steps + 2))
    y, means, back = mixture(exact(parameters), exact(state), exact(value), length)
    bench.compare(
        lambda threads: run_mixture(bench, parameters, state, value, length, dy, dmeans, threads),
        *(y, means, *back(exact(dy), exact(dmeans))),
        tolerance=TOLERANCE,
        threads=(1, 3),
    )


def test_every_kind_of_length(bench, isa):
    operands = bench.normal(1, 3, 2), bench.normal(1, 2), bench.normal(1, 4, 3)
    dy = bench.normal(1, 3)

    def output(length):
        length = None if length is None else bench.input([length])
        return run_mixture(bench, *operands, length, dy, None)[0].tolist()

    assert output(np.uint32(2).view(np.float32)) == output(2) == output(2.5) != output(3)
    assert output(None) == output(4) == output(1e30) == output(np.inf) != output(3)
    assert output(0) == output(-5) == output(-np.inf) == [[0, 0, 0]]
    assert np.isnan(output(np.nan)).all()


@pytest.mark.parametrize(
    "shape", [*((2, 3, n) for n in EDGES), (0, 3, 4), (1, 2, 257), (1, 20_000, 6)]
)
def test_add_positions(bench, shape):
    x = bench.normal(*shape)

    def run(threads):
        out, in_place = bench.output(*shape), bench.writable(x)
        kernels.add_positions(x, out, threads=threads)
        kernels.add_positions(in_place, in_place, threads=threads)
        np.testing.assert_array_equal(in_place, out)
        return out

    bench.compare(run, x + position_codes(*shape[1:]), threads=(1, 3))
