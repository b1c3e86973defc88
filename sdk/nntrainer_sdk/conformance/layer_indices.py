"""Checks of layers that take indices: inputs with no derivative, and gradients of a few rows."""

from dataclasses import replace

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance import memory
from nntrainer_sdk.conformance.checks import Broken, Checks, compare, index_of
from nntrainer_sdk.conformance.layer_mathematics import ROUNDING
from nntrainer_sdk.conformance.layer_rig import BATCH, TRAINING, Data, LayerRig

INDICES = Checks[LayerRig]()

_UNWRITTEN = np.iinfo(np.int32).min
# Thousands of float32 steps, and too small to carry an index past the next whole number.
_NUDGE = 2.0**-12


@INDICES.add(
    "using an entry of ctx.input_grads that is None, leaving one unwritten without declaring it in "
    "fixed_inputs, or declaring an input that has a derivative (if that is meant, as for a mask, "
    "list it in the example's fixed_inputs too)",
    when=lambda rig: rig.declared_fixed or (rig.case.example.fixed_inputs and rig.differentiable),
)
def fixed_inputs(rig: LayerRig) -> None:
    """An input with no derivative may come from a trained layer, and hides no slope from it."""
    listed = set(rig.case.example.fixed_inputs)
    fed = rig.declared_fixed | (listed if rig.differentiable else set())
    found = rig.run(replace(TRAINING, trained_in_front=tuple(fed)), watcher=memory.results_over_nan)
    kept = {name: found[name] for name in rig.baseline}
    compare(kept, rig.baseline, "with a trained layer before each input", tolerance=ROUNDING)
    for i in sorted(rig.declared_fixed - listed):
        # An index lies on the edge of a step, so it changes the output on one side at most.
        if all(_responds(rig, i, 1 + nudge) for nudge in (_NUDGE, -_NUDGE)):
            raise Broken(
                f"input {i} is declared fixed, but the output follows its smallest changes"
            )


@INDICES.add(
    "leaving a part that is not needed without a row; give it the row -1",
    when=lambda rig: rig.trained and any(each.row_sparse for each in rig.declarations),
)
def row_sparse(rig: LayerRig) -> None:
    """Each part of a row-sparse gradient is given a row of the weight, or -1."""

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        writes = view.step.writes.items()
        numbers = {key: view.array(t) for (kind, key), t in writes if kind == "grad_rows"}
        for rows in numbers.values():
            rows[...] = _UNWRITTEN
        run()  # the core refuses a row past the end
        for key, rows in numbers.items():
            if (wrong := rows < -1).any():
                at = index_of(int(wrong.argmax()), rows.shape)
                state = "unwritten" if rows[at] == _UNWRITTEN else f"as {rows[at]}"
                raise Broken(f"{memory.where(view)} left grad_rows[{key!r}] {state} at {list(at)}")

    for samples in (BATCH, BATCH - 1):
        rig.run(TRAINING, rig.data(samples), watcher)


def _responds(rig: LayerRig, index: int, factor: float) -> bool:
    model, data = rig.loaded(TRAINING), rig.data()
    inputs = [x * factor if i == index else x for i, x in enumerate(data.inputs)]
    try:
        nudged = rig.forward(model, Data(inputs, data.labels))
    except nn.Error:  # it takes whole numbers alone
        return False
    return not np.array_equal(nudged, rig.forward(model, data))
