"""Prediction for one batch in one array. A producer would cost more than a small model does."""

from typing import Any

import numpy as np

from nntrainer_core.context import Array, Batch
from nntrainer_core.errors import Error
from nntrainer_core.model.learning import scale_lone_batch
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.scoring import without_leading_ones


def predict_one_batch(runtime: Runtime, x: Any) -> list[Array] | None:
    """None leaves x to the general way, which also words what is wrong with it."""
    plan = runtime.plan
    if type(x) is not np.ndarray or not x.ndim or not 0 < len(x) <= plan.batch_size:
        return None
    if len(plan.ports.inputs) != 1 or runtime.clock.profiler:
        return None
    program = runtime.program("predict", len(x))
    try:
        Batch([(plan.ports.inputs[0], program.inputs[0])], (), range(len(x))).set_input(x)
    except Error:
        return None
    scale_lone_batch(runtime, program.inputs, len(x), "predict")
    program.run(runtime.watcher)
    return [without_leading_ones(output.copy()) for output in program.outputs]
