"""Checks of what a layer or loss computes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, Values, compare, require_finite
from nntrainer_sdk.conformance.differences import verify
from nntrainer_sdk.conformance.layer_rig import (
    BATCH,
    INFERENCE,
    TRAINING,
    Data,
    LayerRig,
    Setting,
    gradient_name,
    outputs_of,
)

# For one result reached by two orders of float32 arithmetic.
ROUNDING = 2e-5

MATHEMATICS = Checks[LayerRig]()


@MATHEMATICS.add(
    "a batch size that is written into the code, an output shape in finalize that forward does not "
    "give, or inputs outside the function's domain (give the example an input_range)"
)
def shapes(rig: LayerRig) -> str:
    """At any batch size the layer runs, gives finite values, and has the same shapes per sample."""

    def described(plan: nn.Plan) -> dict[str, object]:
        found: dict[str, object] = {w.name: w.shape for w in plan.weights}
        return found | {f"output {i}": p.shape.sample for i, p in enumerate(plan.ports.outputs)}

    for batch_size in (BATCH, 1, 2, 5):
        sized = replace(TRAINING, batch_size=batch_size)
        found, expected = described(rig.model(sized).plan()), described(rig.plan)
        for name in {*found, *expected}:
            if found.get(name) != expected.get(name):
                raise Broken(
                    f"{name} is {found.get(name)} at batch {batch_size}, but {expected.get(name)} "
                    f"at batch {BATCH}"
                )
        for setting in (sized, replace(INFERENCE, batch_size=batch_size)):
            values = rig.run(setting, rig.data(batch_size))
            require_finite(values, f"{setting} at batch {batch_size}")
    if rig.differentiable or rig.case.example.fixed_inputs:
        return ""
    return "it gives no derivative, so nothing in front of it can learn through it"


@MATHEMATICS.add(
    "a lost factor or sign, leaving out the incoming derivative (ctx.output_grad), or a formula "
    "in terms of the output that is given the input. A loss must not divide by the batch size",
    when=lambda rig: rig.differentiable,
)
def derivative(rig: LayerRig) -> None:
    """The derivative for each input agrees with finite differences, for random incoming ones."""
    _verify_derivatives(rig, TRAINING)


@MATHEMATICS.add(
    "a gradient that is not summed over the whole batch and every position that uses the weight, "
    "one that is averaged, or leaving out ctx.output_grad",
    when=lambda rig: rig.trained,
)
def gradient(rig: LayerRig) -> None:
    """The gradient of each weight agrees with finite differences, for random incoming ones."""
    model = rig.loaded(TRAINING)

    def forward(data: Data, name: str, values: nn.Array) -> nn.Array:
        model.weights[name] = values
        return rig.forward(model, data)

    for words, data, found, glance in _situations(rig, TRAINING):
        for name in rig.trained:
            label, point, function = (
                gradient_name(name),
                rig.weights[name],
                partial(forward, data, name),
            )
            verify(words + label, found[label], point, function, rig.incoming(data), glance=glance)
            model.weights[name] = point


@MATHEMATICS.add(
    "calc_derivative relying on work that calc_gradient did, which is skipped (write one backward "
    "instead), or a derivative for training used where ctx.training is false",
    when=lambda rig: rig.weights and not getattr(rig.case.cls, "learns_when_frozen", False),
)
def frozen(rig: LayerRig) -> None:
    """Frozen, the layer answers as in inference, changes no state, and has the right derivative."""
    setting = replace(TRAINING, frozen=True)
    found, inference = rig.run(setting), rig.run(INFERENCE)
    # A composite may hold a dropout, which freezing leaves live.
    if not issubclass(rig.case.cls, nn.Composite):
        compare(outputs_of(found), inference, "frozen, against inference", tolerance=ROUNDING)
    compare({k: v for k, v in found.items() if k.startswith("the state")}, inference, "frozen")
    _verify_derivatives(rig, setting)


@MATHEMATICS.add(
    "writing to an entry of ctx.input_grads that is None, or a gradient that relies on work done "
    "for the derivative",
    when=lambda rig: rig.differentiable,
)
def unneeded_derivative(rig: LayerRig) -> None:
    """Where nobody needs the derivative for an input, all other results stay the same."""
    for setting in rig.settings():
        if setting.without_derivative and not setting.frozen:
            compare(rig.run(setting), rig.baseline, str(setting), tolerance=ROUNDING)


@MATHEMATICS.add(
    "using the batch size that finalize saw; take it from the arrays, or ask for tensors with "
    "per_sample=True"
)
def partial_batch(rig: LayerRig) -> None:
    """A batch smaller than planned gives what a plan for that size gives."""
    for whole in (TRAINING, INFERENCE):
        for samples in (1, BATCH - 1):
            data = rig.data(samples)
            expected = rig.run(replace(whole, batch_size=samples), data)
            situation = f"{whole}, with {samples} samples in a batch planned for {BATCH}"
            compare(rig.run(whole, data), expected, situation, tolerance=ROUNDING)


@MATHEMATICS.add(
    "0 / 0 in a derivative, or every tied value taking the whole derivative of a maximum",
    when=lambda rig: (rig.differentiable or rig.trained) and not rig.case.example.input_range,
)
def special_inputs(rig: LayerRig) -> None:
    """On zeros, ties and large inputs, the backward pass is finite wherever forward is,."""
    data, model = rig.data(), rig.loaded(TRAINING)
    specials: dict[str, Callable[[nn.Array], nn.Array]] = {
        "of 0": np.zeros_like,
        "that are all 0.7": lambda x: np.full_like(x, 0.7),
        "of +-100": lambda x: 100 * np.sign(x),
    }
    if rig.is_loss and data.labels and data.labels[0].shape == data.inputs[0].shape:
        label = data.labels[0].astype(np.float32)
        specials["equal to the label"] = lambda x: label if x is data.inputs[0] else x
    for words, change in specials.items():
        special = _changed(rig, data, change)
        # A forward pass that is not finite stops the step by itself. A backward pass is silent.
        if np.isfinite(rig.forward(model, special)).all():
            require_finite(rig.run(TRAINING, special), f"at inputs {words}")

    # Where all values tie, moving them together keeps the tie, so that direction has a derivative.
    tied = _changed(rig, data, specials["that are all 0.7"])
    found = rig.run(TRAINING, tied)
    for i in rig.differentiable:
        slopes = found.get(f"the derivative for input {i}", np.zeros(1)).astype(np.float64)

        def shifted(value: nn.Array, i: int = i) -> nn.Array:
            return rig.forward(model, _with_input(tied, i, np.full_like(tied.inputs[i], value[0])))

        name, point = (
            f"with all inputs equal, the sum of the derivative for input {i}",
            np.full(1, 0.7, np.float32),
        )
        slack = 1e-3 * float(np.linalg.norm(slopes))
        total = np.full(1, slopes.sum())
        verify(name, total, point, shifted, rig.incoming(tied), glance=1, slack=slack)


def _situations(rig: LayerRig, setting: Setting) -> Iterator[tuple[str, Data, Values, int | None]]:
    """Words, data, results, and how many values to try. The first is judged in full; the others
    only look for a formula that fails there, and may be too rough to tell."""
    data = rig.data()
    yield "", data, rig.run(setting), None
    if setting == TRAINING:
        yield "in a batch of one sample, ", (one := data.rows(slice(1))), rig.run(setting, one), 12
        if not rig.case.example.input_range:
            large = _changed(rig, data, lambda x: 6 * x)
            if np.isfinite(rig.forward(rig.loaded(setting), large)).all():
                yield "at inputs 6 times as large, ", large, rig.run(setting, large), 32


def _verify_derivatives(rig: LayerRig, setting: Setting) -> None:
    model = rig.loaded(setting)

    def forward(data: Data, i: int, values: nn.Array) -> nn.Array:
        return rig.forward(model, _with_input(data, i, values))

    for words, data, found, glance in _situations(rig, setting):
        for i in rig.differentiable:
            name, point = f"the derivative for input {i}", data.inputs[i]
            values = found.get(name, 0 * point)  # a composite may not use an input at all
            function = partial(forward, data, i)
            verify(words + name, values, point, function, rig.incoming(data), glance=glance)


def _with_input(data: Data, i: int, values: nn.Array) -> Data:
    return Data([*data.inputs[:i], values, *data.inputs[i + 1 :]], data.labels)


def _changed(rig: LayerRig, data: Data, change: Callable[[nn.Array], nn.Array]) -> Data:
    inputs = [change(x) if i in rig.differentiable else x for i, x in enumerate(data.inputs)]
    return Data(inputs, data.labels)
