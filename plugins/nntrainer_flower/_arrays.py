"""What travels: the weights that train, and a mark of what they were trained beside.

Strategies pass on nothing but arrays, and average their values. So the mark is the name of an
array, whose value means nothing.
"""

import hashlib
import json
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord

import nntrainer_core as nn

# No weight's name can begin like this. The number is the version of all that follows it.
_MARK = "nntrainer:1:"


def get_arrays(model: nn.Model) -> ArrayRecord:
    """`model.weights.trainable` by name, as a strategy's `initial_arrays` or a client's reply."""
    record = ArrayRecord()
    for name in _shapes(model):
        if not np.isfinite(values := model.weights[name]).all():
            raise nn.Error(f"'{name}' holds NaN or infinity, so no weights were sent")
        record[name] = Array(values)
    record[_mark(model)] = Array(np.zeros(1, np.float32))
    return record


def set_arrays(model: nn.Model, arrays: ArrayRecord) -> None:
    """Copy in what `get_arrays` gave, or a strategy made of it. A misfit changes nothing."""
    if not isinstance(arrays, ArrayRecord):
        raise nn.Error(f"found a {type(arrays).__name__}, but it needs Flower's ArrayRecord")
    shapes = _shapes(model)
    try:
        _check_names(arrays, shapes)
        # Each is decoded twice, so that only one is ever held.
        for name, shape in shapes.items():
            _decoded(name, arrays[name], shape)
        _check_mark(arrays, _mark(model))
    except nn.Error as error:
        raise nn.Error(f"the arrays were refused: {error}") from None
    for name, shape in shapes.items():
        model.weights[name] = _decoded(name, arrays[name], shape)


def meaning(model: nn.Model) -> dict[str, Any]:
    """The keys of [Model] that say what the inputs and outputs stand for.

    That bytes are pixels, and how a picture is fitted, follow from the producer and not its data.
    """
    settings = model.description.settings
    scaling = settings.input_scaling.statistics if settings.input_scaling else []
    return {
        "class_names": settings.class_names,
        "input_scaling": {i: [a.tolist() for a in pair] for i, pair in enumerate(scaling) if pair},
        "data_notes": {k: v for k, v in (settings.data_notes or {}).items() if k != "images"},
    }


def _mark(model: nn.Model) -> str:
    data = hashlib.sha256(json.dumps(meaning(model), sort_keys=True).encode()).hexdigest()
    return f"{_MARK}{model.weights.frozen_hash()}:{data}"


def _shapes(model: nn.Model) -> dict[str, tuple[int, ...]]:
    if not (trainable := set(model.weights.trainable)):
        raise nn.Error("none of the model's weights trains, so there is nothing to share")
    return {each.name: each.shape for each in model.plan().weights if each.name in trainable}


def _check_names(arrays: ArrayRecord, shapes: dict[str, tuple[int, ...]]) -> None:
    if not arrays:
        raise nn.Error("there are none. A strategy's result is empty if no client ever answered.")
    for name in arrays:
        if name not in shapes and not name.startswith("nntrainer:"):
            hint = nn.suggestion(name, shapes)
            raise nn.Error(f"{name[:200]!r} is not a weight that trains here. {hint}")
    if missing := [name for name in shapes if name not in arrays]:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise nn.Error(f"they lack '{missing[0]}'{others}")


def _check_mark(arrays: ArrayRecord, own: str) -> None:
    marks = [name for name in arrays if name.startswith("nntrainer:")]
    if len(marks) != 1 or not marks[0].startswith(_MARK):
        raise nn.Error(
            "they do not say which model they are for, in a way that this version reads. Start "
            "from nntrainer_flower.get_arrays(model)."
        )
    found, needed = (mark.removeprefix(_MARK).partition(":")[0] for mark in (marks[0], own))
    if found != needed:
        raise nn.Error(
            f"they are for another base: they need frozen weights with the hash {found[:12]!r}, "
            f"but this model's have {needed[:12]!r}"
        )
    if marks[0] != own:
        raise nn.Error("they are for a model with other class_names, input_scaling or data_notes")


def _decoded(name: str, array: Array, shape: tuple[int, ...]) -> nn.Array:
    try:
        values: object = array.numpy()
    except Exception:  # NumPy has no one exception for bad bytes
        values = None
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        raise nn.Error(f"'{name}' is not an array of floating-point numbers")
    if values.shape != shape:
        raise nn.Error(f"'{name}' has the shape {values.shape}, but the model needs {shape}")
    with np.errstate(over="ignore"):  # some strategies compute in float64
        single: nn.Array = values.astype(np.float32, copy=False)
    if not np.isfinite(single).all():
        raise nn.Error(f"'{name}' holds NaN or infinity")
    return single
