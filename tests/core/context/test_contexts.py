"""What a layer's author meets when a layer breaks its contract."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, source

X, Y = np.ones((2, 3)), np.zeros((2, 3))


def model_with(layer):
    layers = [source(3), dense(3), layer.with_properties(name="mine")]
    return nn.Model(layers, loss="mse", optimizer="sgd", batch_size=2)


def test_the_whole_layer_from_the_manual_learns():
    model = nn.Model(
        [source(3), Gain(name="g")], loss="mse", optimizer=nn.optimizer("sgd", learning_rate=0.5)
    )
    x = np.random.default_rng(0).normal(size=(64, 3))
    model.fit(x, x * [2, -1, 0.5], epochs=30)
    np.testing.assert_allclose(model.weights["g/gain"], [2, -1, 0.5], atol=1e-4)


def test_what_a_phase_only_reads_is_read_only():
    class Scribbler(Gain):
        def forward(self, ctx):
            ctx.input[...] = 0

    with pytest.raises(nn.Error, match=r"\[mine\]: Scribbler.forward raised ValueError") as caught:
        model_with(Scribbler()).predict(X)
    assert isinstance(caught.value.__cause__, ValueError)


def test_assignment_writes_into_the_arena():
    class Assigner(Gain):
        def forward(self, ctx):
            ctx.output = ctx.input
            ctx.output *= ctx.weights["gain"]

        def calc_gradient(self, ctx):
            ctx.grads["gain"] = (ctx.input * ctx.output_grad).sum(axis=(0, 1, 2))

        def calc_derivative(self, ctx):
            ctx.input_grads[0] = ctx.output_grad * ctx.weights["gain"]

    assigning, writing = model_with(Assigner(initial=2)), model_with(Gain(initial=2))
    for _ in range(2):
        assert assigning.train_step(X, Y) == pytest.approx(writing.train_step(X, Y))
    for name, values in writing.weights.items():
        np.testing.assert_allclose(assigning.weights[name], values, rtol=1e-6)


def test_a_context_keeps_nothing_for_a_layer():
    class Hoarder(Gain):
        def forward(self, ctx):
            ctx.saved = ctx.input

    with pytest.raises(
        nn.Error, match=r"Hoarder.forward set ctx\.saved, which a context does not have"
    ):
        model_with(Hoarder()).predict(X)


@pytest.mark.parametrize("use", [lambda x: x * 2, lambda x: 2 * x, np.sum, lambda x: x.shape])
def test_reading_what_was_declared_unneeded_is_an_error(use):
    class Liar(Gain):
        def finalize(self, ctx):
            super().finalize(ctx)
            ctx.declare(gradient_reads=[])

        def calc_gradient(self, ctx):
            use(ctx.input)

    with pytest.raises(nn.Error, match=r"Liar\.calc_gradient used the input 0, which ctx\.declare"):
        model_with(Liar()).train_step(X, Y)


def test_a_layer_with_no_derivative_cannot_follow_a_trainable_one():
    class Forward(nn.Layer):
        def forward(self, ctx):
            ctx.output[...] = ctx.input

    with pytest.raises(nn.Error, match=r"\[mine\].*cannot follow a trainable layer"):
        model_with(Forward()).plan()
    first = nn.Model([source(3), Forward(), dense(3)], loss="mse", optimizer="sgd")
    assert first.train_step(X, Y) > 0


def test_weights_cannot_depend_on_the_mode():
    class Moody(Gain):
        def finalize(self, ctx):
            super().finalize(ctx)
            ctx.request_weight("extra", (2 + ctx.training,))

    with pytest.raises(nn.Error, match="other weights or output shapes for training"):
        model_with(Moody()).plan()


def test_random_values_repeat_within_a_step_and_change_between_steps():
    draws = []

    class Noisy(Gain):
        def forward(self, ctx):
            ctx.random_uniform(ctx.output)
            draws.append(ctx.output.copy())

        def calc_derivative(self, ctx):
            ctx.random_uniform(ctx.input_grad)
            draws.append(ctx.input_grad.copy())

    model = model_with(Noisy())
    model.train_step(X, Y), model.train_step(X, Y)
    assert np.array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])


def test_an_optimizer_that_declares_nothing_sees_logical_weights():
    class FirstFilter(nn.Optimizer):
        def finalize(self, ctx):
            ctx.request_state("total")

        def update(self, ctx):
            ctx.states["total"][0] += ctx.step
            ctx.weight[...] = ctx.states["total"]

    layer = nn.layer("conv2d", name="c", filters=2, kernel_size=2, disable_bias=True, flatten=True)
    model = nn.Model([source("3:2:2"), layer], loss="mse", optimizer=FirstFilter())
    for _ in range(3):
        model.train_step(np.ones((1, 3, 2, 2)), np.ones((1, 2)))
    assert (model.weights["c/filter"][0] == 1 + 2 + 3).all()
    assert (model.weights["c/filter"][1] == 0).all()


def set_input_gard(self, ctx):
    ctx.input_gard = 0


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (
            {"forward": lambda self, ctx: 2 * ctx.input, "backward": print},
            "Slip.forward returned its result",
        ),
        ({"foward": print}, "Slip has no forward method. Should its foward be forward?"),
        (
            {"finalise": print, "forward": Gain.forward, "calc_derivative": print},
            "Slip.forward used 'gain', which its finalize did not request. There are none. "
            "Should its finalise be finalize?",
        ),
        (
            {
                "forward": lambda self, ctx: np.negative(ctx.input, ctx.output),
                "calc_derivative": set_input_gard,
            },
            "Did you mean 'input_grad'?",
        ),
    ],
)
def test_an_authors_slip_is_named(methods, message):
    with pytest.raises(nn.Error) as caught:
        model_with(type("Slip", (nn.Layer,), methods)()).train_step(X, Y)
    assert message in str(caught.value)
