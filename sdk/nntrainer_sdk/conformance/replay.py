"""The check of `replayable`, for layers, losses and optimizers."""

from collections.abc import Callable

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Values, compare

USUAL_CAUSE = (
    "replayable = True on a type that also computes with NumPy, assigns to an array, or chooses "
    "its kernels by the values in one; a replay repeats only the first run's kernel calls"
)


def require_same_when_replayed(
    make: Callable[[], nn.Model], drive: Callable[[nn.Model], Values]
) -> None:
    """A watcher makes a model call its plugins at every step, so that one is the reference."""
    with (model := make()).watch(lambda _, run: run()), np.errstate(all="ignore"):
        expected = drive(model)
    try:
        with np.errstate(all="ignore"):
            found = drive(make())
    except nn.Error as error:
        raise Broken(f"when replayed, and only then, it fails: {error}") from None
    compare(found, expected, "when replayed")
