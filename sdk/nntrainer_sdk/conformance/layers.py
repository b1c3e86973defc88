"""All the checks of layers, and of losses."""

from dataclasses import replace
from functools import partial

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance import replay
from nntrainer_sdk.conformance.checks import Broken, Checks, Skipped, compare, require_finite
from nntrainer_sdk.conformance.common import COMMON
from nntrainer_sdk.conformance.layer_budget import BUDGET
from nntrainer_sdk.conformance.layer_exports import EXPORTS
from nntrainer_sdk.conformance.layer_indices import INDICES
from nntrainer_sdk.conformance.layer_mathematics import MATHEMATICS, ROUNDING
from nntrainer_sdk.conformance.layer_memory import MEMORY
from nntrainer_sdk.conformance.layer_rig import (
    BATCH,
    SUBJECT,
    TRAINING,
    Data,
    LayerRig,
    Setting,
    Tap,
    per_sample,
)

LAYER_CHECKS = Checks[LayerRig](*COMMON, *MATHEMATICS, *MEMORY, *INDICES, *BUDGET, *EXPORTS)

_STEPS = 30


@LAYER_CHECKS.add(
    "something that finalize draws at random or takes from outside the properties; make it a "
    "weight or a state"
)
def saves_and_loads(rig: LayerRig) -> None:
    """A trained model that holds it predicts the same, and trains on the same, from its file."""
    rig.case.app.register(Tap, "sdk_tap")
    model, data = _real_model(rig, 0.01), rig.data(seed=3)
    model.train_step(data.inputs, data.labels)
    model.save(path := rig.case.directory / "model.safetensors")
    loaded = nn.Model.load(path, app_context=rig.case.app)

    def outcome(each: nn.Model) -> dict[str, nn.Array]:
        predicted = each.predict(data.inputs)
        listed = predicted if isinstance(predicted, list) else [predicted]
        each.train_step(data.inputs, data.labels)
        trained = {f"{name} after a further step": w for name, w in each.weights.items()}
        return {f"prediction {i}": y for i, y in enumerate(listed)} | trained

    compare(outcome(loaded), outcome(model), "in the loaded model")


@LAYER_CHECKS.add(
    "a derivative or gradient of the wrong sign, or one that is all zeros",
    when=lambda rig: rig.differentiable or rig.trained,
)
def learns(rig: LayerRig) -> None:
    """In a real model, training through it lowers the loss."""
    data = rig.data(seed=3)

    # The model that does not learn takes the same steps, so it has the same random masks.
    def final_loss(rate: float) -> float:
        model = _real_model(rig, rate)
        losses = [model.train_step(data.inputs, data.labels) for _ in range(_STEPS)]
        return float(np.mean(losses[-_STEPS // 3 :]))

    model = rig.loaded(TRAINING)
    if np.array_equal(rig.forward(model, rig.data()), rig.forward(model, rig.data(seed=5))):
        raise Skipped("its output does not depend on its input, so there is nothing to learn")
    learned, idle = final_loss(0.002), final_loss(0.0)
    if not learned < idle:
        raise Broken(f"after {_STEPS} steps the loss is {learned:.6g}; with no updates, {idle:.6g}")


@LAYER_CHECKS.add(replay.USUAL_CAUSE, when=lambda rig: getattr(rig.case.cls, "replayable", False))
def replays(rig: LayerRig) -> None:
    """Declared replayable, it gives the same bits when its first kernel calls stand in for it."""

    def drive(model: nn.Model) -> dict[str, nn.Array]:
        found = {}
        for step in (1, 2):
            data = rig.data(seed=step)
            found[f"the loss of step {step}"] = np.array(
                [model.train_step(data.inputs, data.labels)]
            )
            predicted = model.predict(data.inputs)
            for i, y in enumerate(predicted if isinstance(predicted, list) else [predicted]):
                found[f"prediction {i} after step {step}"] = y
        return found | dict(model.weights)

    for frozen in (False, True) if rig.trained else (False,):
        make = partial(_real_model, rig, 0.001, replace(TRAINING, frozen=frozen))
        replay.require_same_when_replayed(make, drive)


LOSS_CHECKS = Checks[LayerRig](*LAYER_CHECKS)


@LOSS_CHECKS.add(
    "a mean or sum over the batch, or a division by its size; write one value for each sample, and "
    "the core averages"
)
def averaging(rig: LayerRig) -> None:
    """A sample's loss and derivative are the same at any batch size."""
    # Repeating the batch also suits a loss that compares the samples with each other.
    data = rig.data()
    doubled = Data(*([np.concatenate([a, a]) for a in part] for part in (data.inputs, data.labels)))
    found = per_sample(rig.run(replace(TRAINING, batch_size=2 * BATCH), doubled))
    halves = {name: values[:BATCH] for name, values in found.items()}
    compare(halves, rig.baseline, "with each sample in the batch twice", tolerance=ROUNDING)


@LOSS_CHECKS.add("exp() or log() of a raw value; subtract the maximum first, or use np.logaddexp")
def extreme_inputs(rig: LayerRig) -> None:
    """The loss and its derivative stay finite at inputs of +-100 and +-10,000."""
    if rig.case.example.input_range:
        raise Skipped("the example limits its inputs to a range")
    data = rig.data()
    for size in (100, 10_000):
        inputs = [
            np.sign(x) * size if i in rig.differentiable else x for i, x in enumerate(data.inputs)
        ]
        extreme, situation = Data(inputs, data.labels), f"at inputs of +-{size:,}"
        require_finite({"the loss": rig.forward(rig.loaded(TRAINING), extreme)}, situation)
        require_finite(rig.run(TRAINING, extreme), situation)


def _real_model(rig: LayerRig, rate: float, setting: Setting = TRAINING) -> nn.Model:
    """With the default planner, a real loss and a real optimizer."""
    app = rig.case.app
    layers = rig.layers(setting)
    for i in range(0 if rig.is_loss else rig.output_count):
        layers.append(app.create(nn.Loss, "nntrainer-core:mse", input_layers=f"{SUBJECT}({i})"))
    optimizer = app.create(nn.Optimizer, "nntrainer-core:adam", learning_rate=rate)
    model = nn.Model(layers, optimizer=optimizer, batch_size=BATCH, threads=1, app_context=app)
    for name, values in rig.weights.items():
        model.weights[name] = values
    return model
