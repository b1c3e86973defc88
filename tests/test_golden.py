"""Layers and small models against values recorded with Keras and PyTorch.

A case runs as soon as the registry has its types and they declare its properties.
"""

import re

import numpy as np
import pytest

import nntrainer_core as nn
from tests.oracle import golden, probes
from tests.oracle.network import listed
from tests.support import needs_shared

pytestmark = needs_shared

CASES = {folder: golden.cases(folder) for folder in ("layers", "models")}

# Raise these when a new type or property lets more cases in.
RUNNING = {"layers": 87, "models": 85}

# The keys that hold each group's expected values.
GROUPS = {
    "outputs": r"output_\d+",
    "logits": r"logits_\d+",
    "loss": r"loss_\d+",
    "input_derivatives": r"input_grad_\d+",
    "weight_gradients": r"weight_grad_\d+|grad/.+",
    "weights_after": r"weight_after_\d+|weight/.+",
}


@pytest.fixture(params=nn.kernels.available_isas())
def isa(request):
    with nn.kernels.use_isa(request.param):
        yield


def parameters(folder):
    """The cases that cannot run share one skip, so that the report has one line for them."""
    chosen = [pytest.param(case, id=case.name) for case in CASES[folder] if not case.missing]
    if waiting := [case.missing for case in CASES[folder] if case.missing]:
        reason = f"{len(waiting)} cases need {', '.join(sorted(set().union(*waiting)))}"
        chosen.append(pytest.param(None, id="others", marks=pytest.mark.skip(reason=reason)))
    return chosen


def compare(case, expected, actual, when=""):
    """Compare every array of every group that the case checks. Returns the groups that had any."""
    compared = set()
    for group in case.entry["check"]:
        for key in filter(re.compile(GROUPS[group]).fullmatch, expected):
            np.testing.assert_allclose(
                np.squeeze(actual[key]),
                np.squeeze(expected[key]),
                **case.tolerance(group),
                equal_nan=False,
                err_msg=f"{when}{key}",
            )
            assert np.squeeze(actual[key]).shape == np.squeeze(expected[key]).shape
            compared.add(group)
    return compared


def numbered(arrays, prefix):
    count = sum(bool(re.fullmatch(rf"{prefix}_\d+", key)) for key in arrays)
    return [arrays[f"{prefix}_{i}"] for i in range(count)]


class Tap(nn.Layer):
    """Passes its input on. It has a weight, so the layer after it must give a derivative."""

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("unused", (1,))

    def forward(self, ctx):
        ctx.output[...] = ctx.input

    def calc_gradient(self, ctx):
        ctx.grads["unused"][...] = 0


class Incoming(nn.Loss):
    """Sends its label back as the derivative, undoing the core's division by the batch."""

    def forward(self, ctx):
        ctx.loss[...] = 0

    def calc_derivative(self, ctx):
        ctx.input_grad[...] = ctx.label * len(ctx.label)


def model_around(entry, outputs):
    """The case's layer between taps and losses. A rate of 0 leaves its weights as given."""
    source = Tap if "input_derivatives" in entry["check"] else type(nn.layer("input"))
    layers = [
        source(name=f"in{i}", input_shape=":".join(map(str, shape[1:])))
        for i, shape in enumerate(entry["input_shapes"])
    ]
    names = ",".join(layer.name for layer in layers)
    layers.append(nn.layer(entry["type"], name="tested", input_layers=names, **entry["properties"]))
    layers += [Incoming(name=f"out{i}", input_layers=f"tested({i})") for i in range(outputs)]
    optimizer = nn.optimizer("sgd", learning_rate=0)
    return nn.Model(layers, optimizer=optimizer, batch_size=entry["input_shapes"][0][0])


def train_layer(model, inputs, output_grads, weights):
    gradients, losses, actual = probes.Gradients(), probes.Losses(), {}

    def taps(view, run):
        if view.step.operation == "gradient" and (tap := re.fullmatch(r"in(\d+)", view.step.node)):
            actual[f"input_grad_{tap[1]}"] = view.array(view.step.reads["output_grad", 0]).copy()
        run()

    with probes.watching(model, probes.Poison(), gradients, losses, taps):
        model.train_step(inputs, output_grads)
    actual |= {f"output_{i}": losses.inputs[f"out{i}"] for i in range(len(output_grads))}
    return actual | {f"weight_grad_{i}": gradients.raw.get(name) for i, name in enumerate(weights)}


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("case", parameters("layers"))
def test_a_layer_gives_the_recorded_values(case):
    entry, arrays = case.entry, case.arrays()
    inputs, outputs = numbered(arrays, "input"), numbered(arrays, "output")
    model = model_around(entry, len(outputs))
    weights = [name for name in model.weights if name.startswith("tested/")]
    for name, values in zip(weights, numbered(arrays, "weight"), strict=True):
        model.weights[name] = values

    for _ in range(entry.get("forward_passes", 1)):
        if entry["training"]:
            output_grads = numbered(arrays, "output_grad") or list(map(np.zeros_like, outputs))
            actual = train_layer(model, inputs, output_grads, weights)
        else:
            actual = {f"output_{i}": y for i, y in enumerate(listed(model.predict(inputs)))}
    actual |= {f"weight_after_{i}": model.weights[name] for i, name in enumerate(weights)}
    assert compare(case, arrays, actual) == set(entry["check"])


def recorded_names(model):
    """The data's "layer/number" for each of the model's "layer/name"."""
    by_layer = {}
    for name in model.weights:
        by_layer.setdefault(name.rpartition("/")[0], []).append(name)
    return {n: f"{layer}/{i}" for layer, names in by_layer.items() for i, n in enumerate(names)}


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("case", parameters("models"))
def test_a_model_trains_as_recorded(case):
    entry, arrays = case.entry, case.arrays()
    model = nn.Model.load(case.path(".ini"))
    keys = recorded_names(model)
    assert set(keys.values()) == {key for key in arrays if not key.startswith("step_")}
    for name, key in keys.items():
        model.weights[name] = arrays[key]

    compared = set()
    for step in range(entry["steps"]):
        prefix = f"step_{step}/"
        expected = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        x = dict(zip(entry["inputs"], numbered(expected, "input"), strict=True))
        y = dict(zip(entry["outputs"], numbered(expected, "label"), strict=True))
        gradients, losses = probes.Gradients(), probes.Losses()
        with probes.watching(model, probes.Poison(), gradients, losses):
            loss = model.train_step(x, y)

        actual = {f"grad/{keys[name]}": gradient for name, gradient in gradients.raw.items()}
        actual |= {f"weight/{key}": model.weights[name] for name, key in keys.items()}
        for i, name in enumerate(entry["outputs"]):
            actual[f"output_{i}"] = actual[f"logits_{i}"] = losses.inputs[name]
            actual[f"loss_{i}"] = losses.values[name]
        compared |= compare(case, expected, actual, prefix)
        if "loss" in entry["check"]:
            total = sum(numbered(expected, "loss"))
            np.testing.assert_allclose(loss, total, **case.tolerance("loss"))
    assert compared == set(entry["check"])


@pytest.mark.parametrize("folder", CASES)
def test_no_case_drops_out_unnoticed(folder):
    assert sum(not case.missing for case in CASES[folder]) == RUNNING[folder]
