"""From the arguments of `Model.fit` to a run: its data, where it begins, and how long it is."""

import operator
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrainer_core.context import Producer, place_of
from nntrainer_core.errors import Error
from nntrainer_core.graph import Settings
from nntrainer_core.model import resuming
from nntrainer_core.model.describing import as_producer
from nntrainer_core.model.runtime import Runtime


def data_sets(
    runtime: Runtime, x: Any, y: Any, valid_set: Any, test_set: Any
) -> dict[str, Producer]:
    """Each that is not given is the model's own, if it has one."""
    if x is None and y is not None:
        raise Error("y was given without x")
    data = dict(runtime.description.data_sets)
    if x is not None:
        data["train_set"] = as_producer(runtime.app, x, y, "train_set")
    for name, value in ("valid_set", valid_set), ("test_set", test_set):
        if value is not None:
            data[name] = as_producer(runtime.app, value, None, name)
    if "train_set" not in data:
        raise no_data(runtime, "[train_set]")
    return data


def begin(
    runtime: Runtime,
    data: Mapping[str, Producer],
    validation_split: float | None,
    save_path: Path | None,
    *,
    resume: bool,
) -> None:
    """Take the split, and then whatever a file to resume from holds."""
    settings = runtime.description.settings
    if resume and save_path is None:
        raise Error("there is no save_path to resume from", place=place_of(settings))
    if validation_split is not None:
        settings = settings.with_properties(validation_split=validation_split)
    _check_one_validation(settings, data)
    if settings.validation_split != runtime.description.settings.validation_split:
        runtime.change(replace(runtime.description, settings=settings))
    if resume and save_path and os.path.exists(save_path):
        resuming.resume(runtime, save_path)
        _check_one_validation(runtime.description.settings, data)


def epochs_to_run(runtime: Runtime, epochs: Any, *, resume: bool) -> int:
    total, done = runtime.description.settings.epochs, runtime.epoch
    if epochs is not None:
        if not hasattr(epochs, "__index__") or epochs < 0:
            raise Error(f"found {epochs!r}, but it needs a whole number, at least 0", key="epochs")
        return max(operator.index(epochs) - (done if resume else 0), 0)
    if total is not None and total <= done and not resume:
        warnings.warn(
            f"the model has done {done} of its {total} epochs, so there are none to run. "
            "Ask for more epochs to go on.",
            stacklevel=3,
        )
    return 1 if total is None else max(total - done, 0)


def no_data(runtime: Runtime, sections: str) -> Error:
    place = place_of(runtime.description.settings)
    return Error(f"no data was given, and the model has no {sections}", place=place)


def _check_one_validation(settings: Settings, data: Mapping[str, Producer]) -> None:
    if settings.validation_split and "valid_set" in data:
        raise Error(
            "there is a valid_set too. Leave that out, or set this to 0.",
            key="validation_split",
            place=place_of(settings),
        )
