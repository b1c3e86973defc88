"""Checks of what a layer or loss computes."""

from dataclasses import replace
from functools import partial

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, compare, require_finite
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
def shapes(rig: LayerRig) -> None:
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
    model, data = rig.loaded(TRAINING), rig.data()

    def forward(name: str, values: nn.Array) -> nn.Array:
        model.weights[name] = values
        return rig.forward(model, data)

    for name in rig.trained:
        label, point = gradient_name(name), rig.weights[name]
        verify(label, rig.baseline[label], point, partial(forward, name), rig.incoming(data))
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


@MATHEMATICS.add("tasks that share scratch or a sum, or scratch sized for one thread")
def threads(rig: LayerRig) -> None:
    """The thread count changes nothing but rounding."""
    compare(rig.run(replace(TRAINING, threads=3)), rig.baseline, "on 3 threads", tolerance=ROUNDING)


def _verify_derivatives(rig: LayerRig, setting: Setting) -> None:
    model, data, found = rig.loaded(setting), rig.data(), rig.run(setting)

    def forward(i: int, values: nn.Array) -> nn.Array:
        return rig.forward(
            model, Data([*data.inputs[:i], values, *data.inputs[i + 1 :]], data.labels)
        )

    for i in rig.differentiable:
        name, point = f"the derivative for input {i}", data.inputs[i]
        found_here = found.get(name, 0 * point)  # a composite may not use an input at all
        verify(name, found_here, point, partial(forward, i), rig.incoming(data))
