"""The checks of callbacks."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, compare
from nntrainer_sdk.conformance.common import COMMON, Rig

CALLBACK_CHECKS = Checks[Rig](*COMMON)

_EPOCHS = 5  # of 3 steps each


class _StopAt:
    def __init__(self, iteration: int) -> None:
        self._iteration = iteration

    def on_step_end(self, run: nn.TrainingRun) -> None:
        if run.model.iteration == self._iteration:
            run.stop()


def _fit(rig: Rig, file: Path, others: Sequence[object] = ()) -> nn.Model:
    """A new model and a new callback, which go on from the file if there is one."""
    app, rng = rig.case.app, np.random.default_rng(0)
    layer = app.create(nn.Layer, "fully_connected", input_shape=2, unit=2, activation="softmax")
    model = nn.Model([layer], loss="cross", optimizer="adam", batch_size=4, app_context=app)
    model.fit(
        rng.normal(size=(16, 2)),
        rng.integers(2, size=16),
        epochs=_EPOCHS,
        validation_split=0.25,
        callbacks=[rig.case.make(), *others],
        save_path=file,
        resume=True,
    )
    return model


@CALLBACK_CHECKS.add(
    "a count or a best score that is kept on self and not in run.state, or an on_fit_begin that "
    "does not stop a run which the callback had finished"
)
def resumes(rig: Rig) -> None:
    """A run that is resumed, within an epoch or after its end, ends as an unbroken one does."""
    with tempfile.TemporaryDirectory() as folder:
        whole = _fit(rig, Path(folder, "whole.safetensors"))
        stop = max(whole.iteration - 2, 1)
        _fit(rig, Path(folder, "parts.safetensors"), [_StopAt(stop)])
        for situation in (f"resumed after step {stop}", "resumed after its end"):
            resumed = _fit(rig, Path(folder, "parts.safetensors"))
            if (step := resumed.iteration) != whole.iteration:
                raise Broken(f"{situation}, it ends at step {step}, not {whole.iteration}")
            compare(resumed.weights, whole.weights, situation)


@CALLBACK_CHECKS.add("a thread that on_fit_end does not join")
def leaves_no_thread(rig: Rig) -> None:
    """Whatever threads it starts have ended when `fit` returns."""
    before = set(threading.enumerate())
    with tempfile.TemporaryDirectory() as folder:
        _fit(rig, Path(folder, "model.safetensors"))
    if left := set(threading.enumerate()) - before:
        raise Broken(f"{left.pop().name} is still running")
