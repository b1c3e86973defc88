"""Dynamic training, against the rule written out in float64 NumPy."""

from collections import Counter

import numpy as np
import pytest

import nntrainer_core as nn

RNG = np.random.default_rng(0)
STEPS, RATE, SEED = 30, 0.02, 5
XS, YS = (RNG.standard_normal((STEPS, 4, width)).astype(np.float32) for width in (3, 2))
THRESHOLDS = {"derivative": 1e-2, "gradient": 3e-2}


def make(mode, reduction="norm", **settings):
    layers = [
        nn.layer("fully_connected", name="a", unit=5, input_shape=3, activation="tanh"),
        nn.layer("fully_connected", name="b", unit=2),
    ]
    return dynamic(layers, mode, dynamic_reduction=reduction, **settings)


def dynamic(layers, mode, **settings):
    settings.setdefault("dynamic_threshold", THRESHOLDS[mode])
    optimizer = nn.optimizer("adam", learning_rate=RATE)
    return nn.Model(
        layers, loss="mse", optimizer=optimizer, seed=SEED, dynamic_mode=mode, **settings
    )


def train(model, first=0, last=STEPS):
    for i in range(first, last):
        model.train_step(XS[i], YS[i])
    return model


def reference(weights, mode, reduction, *, warmup=1, clip=None, group=1):
    w = {name: values.astype(np.float64) for name, values in weights.items()}
    m, v = ({name: 0 * values for name, values in w.items()} for _ in range(2))
    made, skipped = Counter(), {"a": 0, "b": 0}

    def size(t):
        return np.abs(t).max() if reduction == "max" else np.linalg.norm(t) / np.sqrt(t.size)

    batches = zip(XS.reshape(-1, 4 * group, 3), YS.reshape(-1, 4 * group, 2), strict=True)
    for turn, (x, y) in enumerate(batches):
        h = np.tanh(x @ w["a/weight"] + w["a/bias"])
        db = 2 * (h @ w["b/weight"] + w["b/bias"] - y) / y.size
        da = db @ w["b/weight"].T * (1 - h**2)
        passed = {}
        for layer, inputs, dy in ("a", x, da), ("b", h, db):
            grads = {f"{layer}/weight": inputs.T @ dy, f"{layer}/bias": dy.sum(0)}
            verdicts = []
            for name, grad in grads.items():
                u = nn.random_key(SEED, turn, nn.random_key("skip", name)) / 2**64
                if mode == "derivative":
                    ratio = size(dy) * size(inputs) / size(w[name]) if w[name].any() else np.inf
                else:
                    ratio = size(grad / w[name]) if w[name].all() else np.inf
                verdicts.append(u < ratio * RATE / THRESHOLDS[mode])
            if turn < warmup or all(verdicts):
                passed |= grads
            else:
                skipped[layer] += 1
        norm = np.sqrt(sum((grad**2).sum() for grad in passed.values()))
        for name, grad in passed.items():
            grad = grad * min(1, clip / (norm + 1e-6)) if clip else grad
            made[name] += 1
            m[name], v[name] = 0.9 * m[name] + 0.1 * grad, 0.999 * v[name] + 0.001 * grad**2
            step = RATE * np.sqrt(1 - 0.999 ** made[name]) / (1 - 0.9 ** made[name])
            w[name] = w[name] - step * m[name] / (np.sqrt(v[name]) + 1e-7)
    return w, skipped


@pytest.mark.parametrize("reduction", ["norm", "max"])
@pytest.mark.parametrize(
    ("mode", "warmup", "clip", "group"),
    [
        ("derivative", 1, None, 1),
        ("derivative", 0, 0.5, 1),
        ("gradient", 0, None, 1),
        ("gradient", 4, 0.5, 1),
        ("gradient", 1, 0.5, 2),
    ],
)
def test_it_follows_the_rule(mode, reduction, warmup, clip, group, monkeypatch):
    if reduction == "max":
        monkeypatch.setitem(THRESHOLDS, mode, 4 * THRESHOLDS[mode])
    settings = {"dynamic_warmup": warmup, "clip_grad_by_norm": clip, "accumulate_steps": group}
    model = make(mode, reduction, **settings)
    weights, skipped = reference(
        model.weights, mode, reduction, warmup=warmup, clip=clip, group=group
    )
    assert train(model).skipped_updates == skipped
    assert 3 <= sum(skipped.values()) <= 2 * (STEPS // group - 3)
    for name, expected in weights.items():
        np.testing.assert_allclose(model.weights[name], expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize(("mode", "gradients"), [("derivative", 0), ("gradient", 2)])
def test_a_skip_does_no_work_and_changes_no_state(mode, gradients):
    model, seen, held = train(make(mode, dynamic_threshold=1e30), 0, 1), Counter(), {}

    def watcher(view, run):
        seen[view.step.operation] += 1
        run()
        updates = view.plan.optimizers
        tensors = [*updates, *(s for u in updates.values() for s in u.requests.states.values())]
        for tensor in tensors:
            values = view.array(tensor).tobytes()
            assert held.setdefault(tensor, values) == values

    with model.watch(watcher):
        train(model, 1, 2)
    # The derivatives of the loss and of b, which takes the slope of the tanh too.
    assert (seen["gradient"], seen["update"], seen["derivative"]) == (gradients, 0, 2)
    assert model.skipped_updates == {"a": 1, "b": 1}


def test_a_skipped_layer_with_one_backward_still_passes_its_derivative():
    class Fused(nn.Layer):
        def finalize(self, ctx):
            ctx.set_output(ctx.input_shape)
            ctx.request_weight("huge", (1,), init=1e18)

        def forward(self, ctx):
            ctx.output = ctx.input

        def backward(self, ctx):
            asked.append(ctx.grads["huge"] is not None)
            ctx.grads["huge"], ctx.input_grad = 0, ctx.output_grad

    asked, first = [], nn.layer("fully_connected", name="a", unit=2, input_shape=3)
    model = train(dynamic([first, Fused(name="f")], "derivative"), 0, 4)
    alone = train(dynamic([first], "derivative"), 0, 4)
    assert asked == [True, False, False, False]
    assert model.skipped_updates["a"] < 3
    np.testing.assert_array_equal(model.weights["a/weight"], alone.weights["a/weight"])


@pytest.mark.parametrize("mode", THRESHOLDS)
def test_a_resume_is_exact(mode, tmp_path):
    unbroken = train(make(mode))
    train(make(mode), 0, 13).save(path := tmp_path / "m.safetensors")
    resumed = train(nn.Model.load(path), 13)
    assert resumed.skipped_updates == unbroken.skipped_updates
    for name, values in unbroken.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], values)


def test_derivative_mode_refuses_accumulation():
    with pytest.raises(nn.Error, match=r"dynamic_mode: .*Set it to gradient"):
        make("derivative", accumulate_steps=2).plan()
