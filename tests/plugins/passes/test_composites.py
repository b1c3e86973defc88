import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, same_weights, source

X, Y = np.random.default_rng(0).normal(size=(6, 4)), np.arange(6) % 4


class Skip(nn.Composite):
    def compose(self, ctx):
        x = ctx.input
        ctx.add("fully_connected", x, name="unused", unit=9)
        y = ctx.add("fully_connected", x, name="fc", unit=x.shape.width, activation="tanh")
        return ctx.add("addition", ctx.add(Gain(name="gain", initial=0.5), y), x)


class Twice(nn.Composite):
    def compose(self, ctx):
        return ctx.add(Skip(), ctx.add(Skip(), ctx.input, name="a"), name="b", activation="softmax")


def by_hand(name, reads, **last):
    return [
        dense(4, name=f"{name}/fc", activation="tanh", input_layers=reads),
        Gain(name=f"{name}/gain", initial=0.5),
        nn.layer("addition", name=f"{name}/sum", input_layers=[f"{name}/gain", reads], **last),
    ]


def trained(layers):
    model = nn.Model(layers, loss="cross", optimizer="adam")
    model.fit(X, Y, epochs=2)
    return model


def test_nested_composites_train_and_plan_as_their_layers_written_out():
    composed = trained([source(4, name="x"), Twice(name="t")])
    layers = [*by_hand("t/a", "x"), *by_hand("t/b", "t/a/sum", activation="softmax")]
    written = trained([source(4, name="x"), *layers])
    assert same_weights(composed, written)
    assert composed.plan().arena_bytes == written.plan().arena_bytes
    assert [(type(row.layer), row.parameters) for row in composed.plan().layers][1] == (Twice, 48)
    assert [port.name for port in composed.outputs] == ["t"]


def test_a_composite_takes_the_keys_of_any_layer():
    model = trained([Skip(name="s", input_shape=4, trainable=False, activation="softmax")])
    assert (model.weights["s/gain/gain"] == 0.5).all()
    assert [port.name for port in model.inputs] == ["s"]
    model.set_trainable("s/*", True)
    model.fit(X, Y)
    assert (model.weights["s/gain/gain"] != 0.5).all()


def test_several_outputs_and_a_passed_input():
    class Both(nn.Composite):
        def compose(self, ctx):
            y = ctx.add(Gain(initial=3), ctx.input, flatten=True)
            return ctx.input, ctx.add(
                "fully_connected", y, unit=y.shape.width, weight_initializer="ones"
            )

    first, second = nn.Model([source("2:1:1"), Both()]).predict(np.array([[1, 2]]))
    assert (first.ravel().tolist(), second.tolist()) == ([1, 2], [[9, 9]])


def test_the_file_holds_the_composite_and_not_its_layers(tmp_path):
    app = nn.AppContext()
    app.register(Twice)
    model = trained([source(4), Twice(name="t")])
    model.save(tmp_path / "m.safetensors")
    loaded = nn.Model.load(tmp_path / "m.safetensors", app_context=app)
    assert len(loaded.description.layers) == 2
    assert np.array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("compose", "message"),
    [
        (lambda self, ctx: ctx.add(type(self)(), ctx.input), "nested more than 32 deep"),
        (lambda self, ctx: None, "[c]: Broken.compose returned None"),
        (lambda self, ctx: ctx.add("flatten"), "[c/0]: ctx.add needs the layer's inputs"),
        (lambda self, ctx: ctx.add("mse", ctx.input), "a composite is made of layers"),
        (lambda self, ctx: ctx.add("conv2d", ctx.input, name="k"), "[c/k] filters: no value"),
        (lambda self, ctx: 1 / 0, "[c]: Broken.compose raised ZeroDivisionError"),
    ],
)
def test_a_broken_composite_is_one_clear_error(compose, message):
    broken = type("Broken", (nn.Composite,), {"compose": compose})
    with pytest.raises(nn.Error) as caught:
        nn.Model([source(4), broken(name="c")]).plan()
    assert message in str(caught.value)
