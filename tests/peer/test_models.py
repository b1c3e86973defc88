"""Narrow versions of the benchmark's models, wide enough to reach the kernels that those do."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn import functional

import nntrainer_core as nn
from tests.peer.test_recurrent import parameters

CLASSES = 10
RELU = {"activation": "relu"}
KINKS = {"relu": (0,), "relu6": (0, 6)}
# Any nearer, float32 may land on the other side, and one such value moves a gradient by 0.4%.
MARGIN = 4e-6


class Twins:
    """Builds our layers, and beside each the PyTorch function of (weights, *inputs) that it is."""

    def __init__(self, *shape):
        self.shape, self.trainable = shape, True
        self.layers = [nn.layer("input", name="x", input_shape=shape)]
        self.last, self._steps = "x", []

    def add(self, kind, peer, *sources, **properties):
        name, sources = f"n{len(self.layers)}", sources or (self.last,)
        given = {"name": name, "input_layers": ",".join(sources), "trainable": self.trainable}
        self.layers.append(nn.layer(kind, **given, **properties))
        self._steps.append((name, peer, sources, properties.get("activation")))
        self.last = name
        return name

    def logits(self, weights, x):
        """Also sets `margin`: how near a value came to a kink, for its layer's size."""
        values, self.margin = {"x": x}, 1
        for name, peer, sources, activation in self._steps:
            own = {k.split("/")[1]: w for k, w in weights.items() if k.startswith(f"{name}/")}
            y = peer(own, *(values[source] for source in sources))
            for kink in KINKS.get(activation, ()):
                self._note(y - kink, y)
            values[name] = getattr(functional, activation)(y) if activation else y
        return values[self.last].flatten(1)

    def _note(self, gaps, values):
        self.margin = min(self.margin, (gaps.abs().min() / values.std()).item())

    def conv(self, filters, size, *sources, stride=1, groups=1, **more):
        window = {"stride": stride, "padding": size // 2, "groups": groups}

        def peer(w, x):
            return functional.conv2d(x, w["filter"], w.get("bias"), **window)

        more |= {"filters": filters, "kernel_size": size}
        return self.add("conv2d", peer, *sources, **window, **more)

    def normalized(self, *convolution, stride=1, groups=1, **more):
        training = self.trainable

        def peer(w, x):
            moving = (None, None) if training else (w["moving_mean"], w["moving_variance"])
            return functional.batch_norm(x, *moving, w["gamma"], w["beta"], training, eps=1e-3)

        self.conv(*convolution, stride=stride, groups=groups, disable_bias=training)
        return self.add("batch_normalization", peer, **more)

    def dense(self, unit, **more):
        return self.add(
            "fully_connected", lambda w, x: x @ w["weight"] + w["bias"], unit=unit, **more
        )

    def plus(self, other, **more):
        return self.add("addition", lambda w, a, b: a + b, self.last, other, **more)

    def halve(self):
        def peer(w, x):
            first, second = x.unfold(2, 2, 2).unfold(3, 2, 2).flatten(4).topk(2).values.unbind(4)
            self._note((first - second)[first > 0], x)
            return functional.max_pool2d(x, 2)

        self.add("pooling2d", peer, pooling="max", pool_size=2, stride=2)

    def flatten(self):
        self.add("flatten", lambda w, x: x.reshape(len(x), 1, 1, -1))

    def average(self):
        self.add("pooling2d", lambda w, x: x.mean((2, 3), keepdim=True), pooling="global_average")
        self.flatten()


def residual(frozen_blocks=0):
    net = Twins(3, 16, 16)
    net.trainable = not frozen_blocks
    net.normalized(16, 3, **RELU)
    for i, (width, stride) in enumerate([(16, 1), (40, 2), (64, 2), (64, 1)]):
        net.trainable, skip = i >= frozen_blocks, net.last
        entry = skip
        if stride > 1:
            skip = net.normalized(width, 1, stride=stride)
        net.normalized(width, 3, entry, stride=stride, **RELU)
        net.normalized(width, 3)
        net.plus(skip, **RELU)
    net.trainable = True
    net.average()
    return net


def vgg():
    net = Twins(3, 16, 16)
    for width in (12, 33, 64, 64):
        net.conv(width, 3, **RELU)
        net.conv(width, 3, **RELU)
        net.halve()
    net.flatten()
    net.dense(50, **RELU)
    return net


def mobile(frozen_blocks=0):
    net = Twins(3, 18, 18)
    net.trainable = not frozen_blocks
    net.normalized(16, 3, stride=2, activation="relu6")
    for i, (inner, width, stride) in enumerate([(48, 16, 1), (96, 60, 2), (100, 60, 1)]):
        net.trainable, skip = i >= frozen_blocks, net.last
        net.normalized(inner, 1, activation="relu6")
        net.normalized(inner, 3, stride=stride, groups=inner, activation="relu6")
        net.normalized(width, 1)
        if stride == 1:
            net.plus(skip)
    net.trainable = True
    net.average()
    return net


def dense():
    net = Twins(1, 1, 1201)
    net.dense(1001, **RELU)
    net.dense(561, activation="tanh")
    return net


def lstm():
    def peer(w, x, steps):
        module = torch.nn.LSTM(x.shape[-1], len(w["weight_hh"]), batch_first=True)
        y = functional_call(module, parameters("lstm", w, {}, "", "_l0"), x[:, 0])[0]
        return y[:, None, steps]

    net = Twins(1, 10, 21)
    net.add("lstm", partial(peer, steps=slice(None)), unit=164, return_sequences=True)
    net.add("lstm", partial(peer, steps=slice(-1, None)), unit=50)
    return net


def transformer():
    def norm(w, x):
        scale, shift = w["gamma"].flatten(), w["beta"].flatten()
        return functional.layer_norm(x, x.shape[-1:], scale, shift, eps=1e-3)

    def attend(w, *inputs):
        heads = [
            (x @ w[f"{role}_fc_weight"] + w[f"{role}_fc_bias"])[:, 0].unflatten(2, (2, -1))
            for role, x in zip(("query", "key", "value"), inputs, strict=True)
        ]
        y = functional.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads))
        return y.transpose(1, 2).flatten(2)[:, None] @ w["fc_weight"] + w["fc_bias"]

    net = Twins(1, 150, 12)
    skip = net.dense(36)
    normal = net.add("layer_normalization", norm, axis=3)
    net.add("multi_head_attention", attend, normal, normal, normal, num_heads=2)
    skip = net.plus(skip)
    net.add("layer_normalization", norm, axis=3)
    net.dense(70, **RELU)
    net.dense(36)
    net.plus(skip)
    net.add("reduce_mean", lambda w, x: x.mean(2, keepdim=True), axis=2)
    return net


ADAM = (
    nn.optimizer("adam", torch_ref=True, epsilon=0.1),
    partial(torch.optim.Adam, eps=0.1),
)
MOMENTUM = nn.optimizer("sgd", momentum=0.5), partial(torch.optim.SGD, momentum=0.5)
SGD = nn.optimizer("sgd"), torch.optim.SGD
KINDS = {
    "residual": (residual, MOMENTUM),
    "frozen residual": (partial(residual, 3), ADAM),
    "vgg": (vgg, SGD),
    "mobile": (mobile, SGD),
    "frozen mobile": (partial(mobile, 2), MOMENTUM),
    "dense with adam": (dense, ADAM),
    "dense with sgd": (dense, SGD),
    "lstm": (lstm, ADAM),
    "transformer": (transformer, ADAM),
}
RATE = 0.05
# A size's first step is recorded and its second replayed. The small one takes other algorithms.
BATCHES = (17, 17, 3, 3)


def build(kind, **settings):
    make, (optimizer, _) = KINDS[kind]
    net = make()
    net.dense(CLASSES)
    settings |= {"scheduler": nn.scheduler("constant", learning_rate=RATE), "seed": 0}
    settings |= {"loss": "cross_softmax", "optimizer": optimizer, "batch_size": max(BATCHES)}
    return net, nn.Model(net.layers, **settings)


@cache
def torch_run(kind):
    """The weights at the start, and for each step its data, its loss and the weights after it."""
    (net, model), rng = build(kind), np.random.default_rng(0)
    start = {name: np.array(w) for name, w in model.weights.items()}
    for w in start.values():
        if np.ptp(w) == 0:
            w += rng.uniform(-0.2, 0.2, w.shape)
    frozen = {layer.name for layer in net.layers if not layer.trainable}
    weights = {name: torch.tensor(w).double() for name, w in start.items()}
    moved = {n: w for n, w in weights.items() if n.split("/")[0] in frozen or "moving" not in n}
    trained = [w.requires_grad_() for n, w in moved.items() if n.split("/")[0] not in frozen]
    stepper, steps = KINDS[kind][1][1](trained, lr=RATE), []
    for batch in BATCHES:
        net.margin = 0
        while net.margin < MARGIN:
            x = rng.standard_normal((batch, *net.shape), "float32")
            logits = net.logits(weights, torch.tensor(x).double())
        y = rng.integers(CLASSES, size=batch)
        loss = functional.cross_entropy(logits, torch.tensor(y))
        stepper.zero_grad()
        loss.backward()
        stepper.step()
        steps.append((x, y, loss.item(), {n: w.detach().numpy().copy() for n, w in moved.items()}))
    return start, steps


@pytest.mark.parametrize(
    ("threads", "budget"), [(1, None), (2, None), (3, None), (2, "min"), (3, "swap")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_each_step_moves_the_weights_as_pytorch_does(kind, threads, budget, tmp_path):
    limits = {"memory_budget": "min"} if budget else {}
    limits |= {"swap_dir": str(tmp_path)} if budget == "swap" else {}
    _, model = build(kind, threads=threads, **limits)
    before, steps = torch_run(kind)
    for step, (x, y, loss, after) in enumerate(steps):
        # Each step starts from PyTorch's weights, so that rounding is not amplified.
        for name, weight in before.items():
            model.weights[name] = weight.astype("float32")
        assert model.train_step(x, y) == pytest.approx(loss, rel=2e-5)
        for name, wanted in after.items():
            change, error = (
                np.linalg.norm(w - wanted) for w in (before[name], model.weights[name])
            )
            rounding = 2e-7 * np.linalg.norm(wanted)
            assert error <= 2e-4 * change + rounding, f"{name} in step {step}"
        before = after
