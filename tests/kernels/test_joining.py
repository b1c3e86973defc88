"""A replay joins a product with the update that follows it. No bit may show that."""

from functools import partial

import pytest

from nntrainer_core import kernels
from nntrainer_core.kernels.recording import Formulas, Recording, Replay

UPDATES = {
    "sgd": lambda w, grad, m, v: kernels.sgd_update(w, grad, 0.1),
    "momentum": lambda w, grad, m, v: kernels.sgd_update(w, grad, 0.1, m, 0.9),
    "adam": lambda w, grad, m, v: kernels.adam_update(w, grad, m, v, 0.1, 0.9, 0.999, 1e-7),
}


def assert_replay_changes_no_bit(step, arrays):
    before = [array.copy() for array in arrays]
    recording = Recording(Formulas())
    recording.take(step)
    apart = [array.tobytes() for array in arrays]
    for array, values in zip(arrays, before, strict=True):
        array[...] = values
    assert Replay([recording]).run() == 1
    assert [array.tobytes() for array in arrays] == apart


def product(bench, a, b, out, threads=1):
    size = kernels.gemm_scratch_bytes(*out.shape, len(b), threads)
    return partial(kernels.gemm, a, b, out, bench.scratch(size), threads=threads)


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
@pytest.mark.parametrize(
    ("inputs", "units", "batch"),
    [(55, 301, 270), (61, 1100, 3), (3, 70, 40), (50, 1, 40), (20, 22, 3001)],
    ids=["packed", "few samples", "few rows", "one unit", "summed over tasks"],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_every_value_is_updated_once(bench, isa, update, inputs, units, batch, threads):
    x, dy = bench.normal(batch, inputs), bench.normal(batch, units)
    w, grad, m, v = arrays = [bench.writable(bench.rng.random((inputs, units))) for _ in range(4)]
    gradient = product(bench, x.T, dy, grad, threads)
    assert_replay_changes_no_bit(lambda: (gradient(), update(w, grad, m, v)), arrays)
    bench.check_guards()


@pytest.mark.parametrize("case", ["changes a", "changes b", "another gradient", "part of it"])
def test_an_update_that_cannot_go_tile_by_tile_waits(bench, case):
    a, b, out, w, other = arrays = [bench.writable(bench.normal(300, 300)) for _ in range(5)]
    weight, grad = {
        "changes a": (a, out),
        "changes b": (b, out),
        "another gradient": (out, other),
        "part of it": (w[:7], out[:7]),
    }[case]
    multiply = product(bench, a, b, out)
    assert_replay_changes_no_bit(lambda: (multiply(), kernels.sgd_update(weight, grad, 1)), arrays)
