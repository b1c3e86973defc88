"""A row-sparse gradient changes what a step costs, and no bit of what it computes."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.oracle import probes
from tests.support import same_weights, source

ROWS, ROW = 23, (2, 3)


class DenseLookup(nn.Layer):
    """Each input cell picks a row of two axes, or nothing if it is negative."""

    rows: int = ROWS
    decay: float = 0.0

    def finalize(self, ctx):
        ctx.set_output((ctx.input_shape.width * 6,))
        ctx.request_weight("table", (self.rows, *ROW), decay=self.decay)
        ctx.declare(fixed_inputs=[0])

    def picked(self, ctx):
        return ctx.input[:, 0, 0].astype(int)

    def forward(self, ctx):
        rows = self.picked(ctx)
        values = ctx.weights["table"][rows] * (rows >= 0)[..., None, None]
        ctx.output = values.reshape(ctx.output.shape)

    def calc_gradient(self, ctx):
        rows, ctx.grads["table"] = self.picked(ctx), 0
        parts = ctx.output_grad.reshape(*rows.shape, *ROW)
        np.add.at(ctx.grads["table"], rows[rows >= 0], parts[rows >= 0])


class Lookup(DenseLookup):
    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.declare(row_sparse={"table": ctx.input_shape.width})

    def calc_gradient(self, ctx):
        ctx.grad_rows["table"] = self.picked(ctx)
        ctx.grads["table"] = ctx.output_grad.reshape(ctx.grads["table"].shape)


class Adagrad(nn.Optimizer):
    """It has a state and scratch, which must follow the rows."""

    def finalize(self, ctx):
        ctx.request_state("squares", init=0.1)
        ctx.request_tensor("root")
        ctx.declare(elementwise=True, ignores_zeros=True)

    def update(self, ctx):
        ctx.states["squares"] += ctx.grad**2
        np.sqrt(ctx.states["squares"], out=ctx.tensors["root"])
        ctx.weight -= ctx.rate * ctx.grad / ctx.tensors["root"]


class Normalized(nn.Optimizer):
    def update(self, ctx):
        ctx.weight -= ctx.rate * ctx.grad / np.linalg.norm(ctx.grad)


class Counting(nn.Optimizer):
    """Elementwise, but with a state that no chunk may touch twice."""

    def finalize(self, ctx):
        ctx.request_state("count", (1,))
        ctx.declare(elementwise=True)

    def update(self, ctx):
        ctx.states["count"] += 1
        ctx.weight -= ctx.rate * ctx.grad / ctx.states["count"]


OPTIMIZERS = {
    "sgd": nn.optimizer("sgd", learning_rate=0.5),
    "momentum": nn.optimizer("sgd", learning_rate=0.5, momentum=0.9),
    "adam": nn.optimizer("adam"),
    "adamw": nn.optimizer("adamw", weight_decay=0.1),
    "adagrad": Adagrad(),
    "normalized": Normalized(),
    "counting": Counting(),
}
SITUATIONS = {
    "alone": {},
    "decay": {"decay": 0.1},
    "clipping": {"clip_grad_by_norm": 0.01},
    "distribute": {"distribute": True},
    "shared": {},
}


def model_of(cls, optimizer, situation="alone", **properties):
    properties |= SITUATIONS[situation]
    layers = [source("2:5" if situation == "distribute" else 5, name="x")]
    layers.append(cls(name="a", **properties))
    if situation == "shared":
        layers.append(cls(name="b", shared_from="a", input_layers="x", **properties))
        layers.append(nn.layer("addition", input_layers="a, b"))
    return nn.Model(layers, loss="mse", optimizer=optimizer, batch_size=4, threads=2)


@pytest.mark.parametrize("situation", SITUATIONS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_weights_are_those_of_a_dense_gradient(optimizer, situation):
    def trained(cls):
        model, rng = model_of(cls, OPTIMIZERS[optimizer], situation), np.random.default_rng(0)
        start = model.weights["a/table"]
        for samples in (4, 1, 3, 4):
            x = rng.integers(-1, ROWS, (samples, *model.inputs[0].shape.sample))
            with probes.watching(model, probes.Poison()):
                model.train_step(x, rng.normal(size=(samples, *model.labels[0].shape.sample)))
        assert not np.array_equal(model.weights["a/table"], start)
        return model

    assert same_weights(trained(Lookup), trained(DenseLookup))


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw", "adagrad"])
def test_an_elementwise_optimizer_needs_nothing_as_large_as_the_table(optimizer):
    plan = model_of(Lookup, OPTIMIZERS[optimizer], rows=10**7).plan()
    assert plan.unshared_bytes - plan.persistent_bytes < 2**20


def test_an_optimizer_that_ignores_zeros_sees_each_row_used_once_and_no_other():
    seen = []

    class Spy(nn.Optimizer):
        def finalize(self, ctx):
            ctx.declare(elementwise=True, ignores_zeros=True)

        def update(self, ctx):
            seen.extend(ctx.weight[::6].tolist())

    model = model_of(Lookup, Spy(), rows=1000)
    model.weights["a/table"] = np.arange(1000).repeat(6).reshape(-1, *ROW)
    model.train_step([[999, 3, -1, 3, 0], [3, 3, 999, 7, -1]], np.zeros((2, 30)))
    model.train_step([[-1] * 5], np.zeros((1, 30)))
    assert seen == [999, 3, 0, 7]


def test_a_row_past_the_end_is_the_layers_error():
    class Past(Lookup):
        def calc_gradient(self, ctx):
            super().calc_gradient(ctx)
            ctx.grad_rows["table"][0, 0] = ROWS

    with pytest.raises(nn.Error, match=r"\[a\].*row 23 of 'a/table', which has 23 rows"):
        model_of(Past, "sgd").train_step(np.zeros((1, 5)), np.zeros((1, 30)))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"tabel": 1}, "Did you mean 'table'"),
        ({"table": 0}, "needs at least 1"),
        ({"turned": 1}, "needs no `order`"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(counts, message):
    class Wrong(DenseLookup):
        def finalize(self, ctx):
            super().finalize(ctx)
            ctx.request_weight("turned", (2, 3), order=(1, 0))
            ctx.declare(row_sparse=counts)

    with pytest.raises(nn.Error, match=message):
        model_of(Wrong, "sgd").plan()
