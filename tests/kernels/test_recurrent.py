import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import Recurrence
from tests.kernels.harness import EDGES, LONG, exact
from tests.oracle.recurrent import FUNCTIONS, Cell

CELLS = {
    "rnn": {"family": "rnn"},
    "lstm": {"family": "lstm"},
    "lstm_fgio": {"family": "lstm", "gate_order": "fgio"},
    "gru": {"family": "gru"},
    "gru_reset_before": {"family": "gru", "reset_after": False},
}
KEY, FIRST_SAMPLE = 2**63 + 5, 3

# Each step adds the roundings of a sum of up to 1,028 products, and of two activations.
TOLERANCE = 4e-6

# The fewest steps for which the weights are packed, however small the batch.
PACKED = 9


def check(bench, recurrence, batch, steps, units, *, whole=True, given=True, threads=(1,)):
    """Both passes. `whole` asks for every step's h, and `given` passes the optional inputs."""
    cell, width = recurrence.cell, recurrence.gate_count * units
    is_lstm, out_steps, column = cell.startswith("lstm"), steps if whole else 1, 2 * given
    a, dy = bench.normal(batch, steps, width), bench.normal(batch, out_steps, column + units)
    weight = bench.input(bench.rng.standard_normal((width, units)) / (2 * units**0.5))
    shapes = [(width,), *[(batch, units)] * 3]
    bias, h, c, dc = optional = [bench.normal(*s) if given else None for s in shapes]
    b0, h0, c0, dc0 = (
        exact(x) if given else np.zeros(s) for x, s in zip(optional, shapes, strict=True)
    )

    factors = np.ones((batch, steps, units), np.float32)
    kernels.dropout(factors, factors, recurrence.dropout_rate, KEY, FIRST_SAMPLE)
    reference = Cell(
        hidden_state_activation=recurrence.activation,
        recurrent_activation=recurrence.gate_activation,
        **CELLS[cell],
    )
    hs, last_c, back = reference.unroll(
        exact(a), h0, c0, exact(weight).T, b0, reverse=recurrence.reverse, factors=factors
    )
    shown = np.s_[:, :] if whole else np.s_[:, [0 if recurrence.reverse else -1]]
    dhs = np.zeros_like(hs)
    dhs[shown] = dy[..., column:]
    da, dh, dfirst_c, dw, _ = back(dhs, dc0)

    def run(count):
        settings = {"column": column, "key": KEY, "first_sample": FIRST_SAMPLE, "threads": count}
        scratch = bench.scratch(kernels.recurrent_scratch_bytes(recurrence, batch, units, count))
        gates, out, dgates = bench.writable(a), bench.output(*dy.shape), bench.output(*a.shape)
        recalled, previous, extra = (bench.output(*hs.shape) for _ in range(3))
        c_out, dh_out, dc_out = (bench.output(batch, units) for _ in range(3))
        kernels.recurrent_forward(
            recurrence, gates, weight, bias, out, scratch, h, c, c_out, recalled, **settings
        )
        assert np.isnan(out[..., :column]).all()
        scratch[...] = 0xFF
        arrays = gates, weight, dy, dgates, previous, extra, scratch, h, c, dc, recalled
        kernels.recurrent_backward(recurrence, *arrays, dh_out, dc_out, **settings)
        gradient = np.einsum("btu,btg->ug", exact(previous), dgates)
        if cell.startswith("gru"):
            pair = (previous, extra) if cell == "gru" else (extra, dgates[..., 2 * units :])
            gradient[:, 2 * units :] = np.einsum("btu,btg->ug", *map(exact, pair))
        return out[..., column:], dgates, dh_out, gradient, *[c_out, dc_out] * is_lstm

    expected = hs[shown], da, dh, dw, *[last_c, dfirst_c] * is_lstm
    bench.compare(run, *expected, tolerance=TOLERANCE, threads=threads)


@pytest.mark.parametrize("cell", CELLS)
def test_widths_at_the_edges_of_vectors_panels_and_blocks(bench, cell):
    for i, units in enumerate([*EDGES, 257]):
        recurrence = Recurrence(cell, reverse=i % 2 == 1)
        check(bench, recurrence, 3, 3, units, whole=i % 3 > 0, given=i % 5 > 0)
        if units < 257 or cell == "rnn":
            check(bench, recurrence, 3, PACKED, units, whole=i % 3 != 1, given=i % 5 != 1)


@pytest.mark.parametrize("cell", CELLS)
def test_batches_at_the_edges_of_tiles(bench, cell):
    for batch in (0, 1, 2, 3, 4, 5, 6, 7, 8, 13):
        check(bench, Recurrence(cell), batch, 1 + batch % 3, 9)
        check(bench, Recurrence(cell), batch, PACKED, 9)


@pytest.mark.parametrize("cell", CELLS)
def test_tasks_share_the_batch_and_draw_the_mask_of_dropout(bench, cell):
    recurrence = Recurrence(cell, reverse=cell.startswith("gru"), dropout_rate=0.25)
    check(bench, recurrence, 11, 22, 50, threads=(1, 2, 5))


@pytest.mark.parametrize("cell", CELLS)
def test_the_wide_panels_of_one_or_two_samples(bench, cell):
    for batch, units in [(1, 47), (1, 49), (1, 97), (2, 32), (2, 33), (2, 65)]:
        check(bench, Recurrence(cell), batch, PACKED, units)


@pytest.mark.parametrize(
    ("cell", "batch", "steps"),
    [
        *[("lstm", 1, PACKED), ("gru", 2, PACKED), ("gru_reset_before", 5, PACKED)],
        *[("lstm", 7, 1), ("gru_reset_before", 1, 2)],
    ],
)
def test_threads_share_the_columns_when_samples_are_few(bench, cell, batch, steps):
    check(bench, Recurrence(cell, dropout_rate=0.25), batch, steps, 195, threads=(1, 2, 3))


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_large_batch_goes_in_groups_through_the_same_scratch(bench, cell):
    recurrence = Recurrence(cell, dropout_rate=0.25)
    for batch in (48, 49, 97, 150):
        check(bench, recurrence, batch, 3, 17, threads=(1, 2, 3))
    sizes = [kernels.recurrent_scratch_bytes(recurrence, batch, 17, 2) for batch in (95, 96, 9999)]
    assert sizes[0] < sizes[1] == sizes[2]


def test_fetching_ahead_in_weights_too_large_for_the_cache(bench):
    check(bench, Recurrence("lstm"), 13, 4, 161)


def test_a_mask_longer_than_one_draw(bench):
    check(bench, Recurrence("rnn", dropout_rate=0.5), 2, 3, 300)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("name", ["none", *sorted(FUNCTIONS.keys() & kernels.ACTIVATIONS)])
def test_each_activation_in_both_roles(bench, cell, name):
    check(bench, Recurrence(cell, activation=name), 3, 2, 9)
    check(bench, Recurrence(cell, gate_activation=name), 3, 2, 9)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("cell", CELLS)
def test_nan_reaches_the_later_steps_of_its_own_sample(bench, cell):
    recurrence = Recurrence(cell, "relu")
    gates = bench.writable(np.ones((2, 3, recurrence.gate_count * 5)))
    gates[1, 1, 0] = np.nan
    out, scratch = (
        bench.output(2, 3, 5),
        bench.scratch(kernels.recurrent_scratch_bytes(recurrence, 2, 5, 1)),
    )
    kernels.recurrent_forward(
        recurrence, gates, bench.normal(gates.shape[2], 5), None, out, scratch
    )
    assert np.isnan(out).sum(2).tolist() == [[0, 0, 0], [0, 1, 5]]


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 17, LONG])
def test_zoneout(bench, count):
    levels, fresh, old = (bench.normal(count) for _ in range(3))

    def run(threads):
        results = bench.output(count), bench.output(count), bench.output(count)
        for pair, out in zip([(fresh, old), (fresh, None), (None, old)], results, strict=True):
            kernels.zoneout(levels, 0.25, *pair, out, threads=threads)
        return results

    keeps = levels < 0.25
    bench.compare(run, np.where(keeps, old, fresh), fresh * ~keeps, old * keeps, tolerance=0)


def test_particular_mistakes(bench):
    def backward(cell, steps=3, extra=True, column=0):
        gates, dgates = (bench.output(2, steps, 6) for _ in range(2))
        dy, previous, more = (bench.output(2, steps, 2) for _ in range(3))
        arrays = gates, bench.output(6, 2), dy, dgates, previous, more if extra else None
        kernels.recurrent_backward(Recurrence(cell), *arrays, bench.scratch(9999), column=column)

    for message, mistake in {
        "recalled is None": lambda: backward("gru"),
        "extra is None": lambda: backward("gru_reset_before", extra=False),
        "0 steps": lambda: backward("gru_reset_before", steps=0),
        "at least 3": lambda: backward("gru_reset_before", column=1),
        "column is -1": lambda: backward("gru_reset_before", column=-1),
        "Did you mean 'lstm'": lambda: Recurrence("lstn"),
        "activation is 'softmax'": lambda: Recurrence("rnn", "softmax"),
        "dropout_rate is nan": lambda: Recurrence("rnn", dropout_rate=np.nan),
        "too many": lambda: kernels.recurrent_scratch_bytes(Recurrence("rnn"), 1, 2**25, 1),
    }.items():
        with pytest.raises(Error, match=message):
            mistake()
