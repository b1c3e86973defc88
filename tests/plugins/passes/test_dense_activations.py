import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.fully_connected import FullyConnected
from tests.support import source


class Unfused(FullyConnected):
    """The pass matches exact classes, so it leaves this one alone."""


def chain(dense, function):
    return [dense(name="a", unit=9, activation=function), dense(name="b", unit=4)]


def before_dropout(dense, function):
    first, second = chain(dense, function)
    return [first, nn.layer("dropout", name="drop", dropout_rate=0.25), second]


def read_twice(dense, function):
    other = dense(name="c", unit=4, input_layers="a")
    return [*chain(dense, function), other, nn.layer("addition", input_layers="b,c")]


def input_read_twice(dense, function):
    return [
        dense(name="a", unit=4),
        nn.layer("activation", name="f", activation=function),
        nn.layer("addition", input_layers="a,f"),
    ]


def adapted(dense, function):
    first = dense(name="a", unit=9, activation=function, lora_rank=2)
    return [first, dense(name="b", unit=4)]


@pytest.mark.parametrize(
    ("layers", "function", "passes_left"),
    [
        (chain, "relu", []),
        (chain, "elu", []),
        (before_dropout, "tanh", ["derivative"]),
        (read_twice, "sigmoid", ["derivative"]),
        (before_dropout, "leaky_relu", ["derivative"]),
        (before_dropout, "relu", []),  # its derivative comes from a mask of bits
        (chain, "gelu", ["forward", "derivative"]),
        (input_read_twice, "tanh", ["forward", "derivative"]),
        (adapted, "relu", ["forward", "derivative"]),
    ],
)
def test_fusing_saves_passes_and_changes_no_bit(monkeypatch, layers, function, passes_left):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((5, 6)), rng.standard_normal((5, 4))
    fused, plain = (
        nn.Model([source(6), *layers(dense, function)], loss="mse", optimizer="adam", seed=1)
        for dense in (FullyConnected, Unfused)
    )
    losses = [plain.train_step(x, y) for _ in range(3)]

    passes = []
    for phase in ("forward", "derivative"):
        kernel = getattr(kernels, f"activation_{phase}")

        def counted(*arguments, phase=phase, kernel=kernel, **options):
            passes.append(phase)
            kernel(*arguments, **options)

        monkeypatch.setattr(kernels, f"activation_{phase}", counted)
    assert fused.train_step(x, y) == losses[0]
    assert passes == passes_left
    assert [fused.train_step(x, y) for _ in range(2)] == losses[1:]
    assert list(fused.weights) == list(plain.weights)
    for name, weight in plain.weights.items():
        np.testing.assert_array_equal(fused.weights[name], weight)
    np.testing.assert_array_equal(fused.predict(x), plain.predict(x))
