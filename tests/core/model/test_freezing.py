"""What trains, and how fast, by pattern."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import runner
from tests.support import dense, same_weights, small_classifier, small_data, source

X, Y = small_data(4)
STATISTICS = ("norm/moving_mean", "norm/moving_variance")
HEAD = ("head/weight", "head/bias")


class Affine(nn.Layer):
    """A stranger's layer, which expects both of its gradients to be there."""

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("scale", (ctx.input_shape.width,), init=2.0)
        ctx.request_weight("bias", (ctx.input_shape.width,), init=0.0)

    def forward(self, ctx):
        ctx.output = ctx.input * ctx.weights["scale"] + ctx.weights["bias"]

    def calc_gradient(self, ctx):
        ctx.grads["scale"][:] = (ctx.input * ctx.output_grad).sum((0, 1, 2))
        ctx.grads["bias"][:] = ctx.output_grad.sum((0, 1, 2))


class Block(nn.Composite):
    def compose(self, ctx):
        x = ctx.add("fully_connected", ctx.input, name="a", unit=3)
        return ctx.add("fully_connected", x, name="b", unit=3)


def moved(model, x=X, y=Y):
    before = dict(model.weights)
    model.train_step(x, y)
    return tuple(n for n, values in model.weights.items() if not np.array_equal(values, before[n]))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"train_only": "head"}, HEAD),
        ({"train_only": "HEAD, */beta"}, (*STATISTICS, "norm/beta", *HEAD)),
        ({"train_only": ["*/bias"]}, ("conv/bias", "head/bias")),
        ({"train_only": "*/moving_*, head/bias"}, (*STATISTICS, "head/bias")),
        ({"train_only": "*/bias, !conv"}, ("head/bias",)),
        ({"train_only": "conv, head", "freeze": "*/bias"}, ("conv/filter", "head/weight")),
        ({"freeze": "*, !head, head/bias"}, ("head/weight",)),
    ],
)
def test_just_what_the_patterns_say_trains_and_has_optimizer_state(keys, expected, tmp_path):
    model = small_classifier(**keys)
    assert model.weights.trainable == moved(model) == expected
    sizes = [model.weights[name].size for name in expected if name not in STATISTICS]
    assert [weight.size for weight in model.plan().optimizers] == sizes
    for name in ("m.ini", "m.safetensors"):
        model.save(tmp_path / name)
        assert nn.Model.load(tmp_path / name, optimizer=None).weights.trainable == expected


def test_training_biases_keeps_no_inputs_and_computes_no_other_gradient():
    def plan(**keys):
        layers = [source("16:8:8"), nn.layer("conv2d", filters=16, kernel_size=3), dense(64)]
        return nn.Model(layers, loss="mse", optimizer="adam", **keys).plan()

    steps = plan(train_only="*/bias").routes["train"].schedule.steps
    gradients = [step for step in steps if step.operation == "gradient"]
    assert {role[1] for step in gradients for role in step.writes if role[0] == "grad"} == {"bias"}
    assert not any(role[0] == "input" for step in gradients for role in step.reads)


def test_a_strangers_layer_is_partly_frozen_with_no_change_in_it():
    x, y = np.random.default_rng(0).normal(size=(2, 4, 3))
    part, whole = (
        nn.Model([source(3), Affine(name="a")], loss="mse", optimizer="adam", **keys)
        for keys in ({"train_only": "*/bias"}, {})
    )
    assert (moved(part, x, y), moved(whole, x, y)) == (("a/bias",), ("a/scale", "a/bias"))
    np.testing.assert_array_equal(part.weights["a/bias"], whole.weights["a/bias"])


def test_patterns_reach_into_composites_and_by_any_name_of_a_shared_weight():
    layers = [source(3), Block(name="block"), dense(3, name="one")]
    model = nn.Model([*layers, dense(3, name="two", shared_from="one")], train_only="block/b, two")
    assert model.weights.trainable == ("block/b/weight", "block/b/bias", "one/weight", "one/bias")
    model.set_trainable("block", False)
    model.set_trainable("one/bias", False)
    model.set_trainable("block/a/w*", True)
    assert model.weights.trainable == ("block/a/weight", "one/weight")


def test_set_trainable_takes_weights_and_a_resumed_run_keeps_that(tmp_path):
    model = small_classifier(save_path=tmp_path / "run.safetensors")
    model.train_step(X, Y)
    model.set_trainable("*", False)
    model.set_trainable("*/bias", True)
    assert moved(model.clone()) == ("conv/bias", "head/bias")
    model.fit(X, Y, epochs=1)
    resumed = small_classifier(save_path=tmp_path / "run.safetensors")
    resumed.fit(X, Y, epochs=2, resume=True)
    model.fit(X, Y, epochs=1)
    assert same_weights(model, resumed)
    model.set_trainable("*", True)
    assert model.weights.trainable == tuple(model.weights)


def test_factors_scale_each_replayed_step_of_a_scheduler(tmp_path):
    def model(rate, **keys):
        falling = nn.scheduler("exponential", learning_rate=rate, decay_rate=0.5, decay_steps=2)
        return small_classifier(optimizer="adam", scheduler=falling, **keys)

    model(0.04, rate_factors={"*": 0, "conv": 0.25, "head": 0.25}).save(tmp_path / "m.ini")
    scaled, plain = nn.Model.load(tmp_path / "m.ini"), model(0.01, freeze="*/gamma, */beta")
    for _ in range(6):
        scaled.train_step(X, Y), plain.train_step(X, Y)
    assert same_weights(scaled, plain)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"freeze": "haed"}, "freeze: no layer or weight matches 'haed'. Did you mean 'head'"),
        ({"train_only": "*/biass"}, r"train_only: no .* Did you mean '\*/bias'"),
        ({"rate_factors": "cnov: 2"}, "rate_factors: no .* Did you mean 'conv'"),
        ({"rate_factors": "conv: -1"}, "needs patterns with factors of at least 0"),
        ({"rate_factors": "conv"}, "needs patterns with factors"),
        ({"rate_factors": 3}, "needs patterns with factors"),
        ({"freeze": "conv,,head"}, "it needs patterns"),
        ({"freeze": True}, "it needs patterns"),
        ({"freeze": ["*"] * 1025}, "the limit is 1,?024"),
        ({"freeze": "*/moving_*"}, "Freeze 'norm' as a whole"),
    ],
)
def test_a_wrong_pattern_is_one_error(keys, message):
    with pytest.raises(nn.Error, match=message):
        small_classifier(**keys).plan()


def test_a_file_and_the_command_line_reach_into_a_backbone(tmp_path, capsys):
    small_classifier().save(tmp_path / "net.ini")
    (path := tmp_path / "m.ini").write_text(
        "[Model]\nloss = mse\ntrain_only = body/head, top  # the last block\n[Optimizer]\n"
        "[body]\nbackbone = net.ini\ntrainable = false\n[top]\ntype = fully_connected\nunit = 2\n"
    )
    top = ("top/weight", "top/bias")
    assert nn.Model.load(path).weights.trainable == (*(f"body/{name}" for name in HEAD), *top)
    changes = "model.freeze=body, !*/conv/bias", "model.rate_factors=body: 0.5", "model.lora=*/head"
    words = [word for change in changes for word in ("--set", change)]
    assert runner(capsys)("convert", path, tmp_path / "new.ini", *words).status == 0
    thin = dict.fromkeys(["body/conv/bias", "body/head/loraA", "body/head/loraB"], 0.5)
    assert nn.Model.load(tmp_path / "new.ini").plan().rate_factors == thin | dict.fromkeys(top, 1)


def test_a_bin_file_keeps_the_state_of_a_partly_frozen_layer(tmp_path):
    first, second = (small_classifier(train_only="*/bias, */gamma", lora="head") for _ in "ab")
    first.train_step(X, Y)
    first.save(tmp_path / "m.bin")
    second.load_weights(tmp_path / "m.bin")
    first.train_step(X, Y), second.train_step(X, Y)
    assert same_weights(first, second)
