"""Gradient accumulation. The training schedule adds each batch's gradients, times its samples, to
persistent sums. The schedule of the mode "update" applies their mean, once for a group of batches.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nntrainer_core.context import place_of
from nntrainer_core.errors import Error
from nntrainer_core.graph import Settings
from nntrainer_core.manager.schedule import Role, Schedule, Step
from nntrainer_core.manager.update_steps import Update, UpdateSteps
from nntrainer_core.tensor import Tensor, TensorKind, initializer

# The places in a group's counts: updates so far, and what the open group holds.
UPDATES, BATCHES, SAMPLES = range(3)


def with_states(update: Update, weight: Tensor, settings: Settings) -> Update:
    """Add what the core itself must remember of a weight between batches."""
    if settings.dynamic_threshold is not None:
        if settings.accumulate_steps > 1 and settings.dynamic_mode == "derivative":
            raise Error(
                "found derivative, which decides for each batch, but accumulate_steps updates for "
                "a group of them. Set it to gradient.",
                key="dynamic_mode",
                place=place_of(settings),
            )
        update = replace(update, skipped_by=settings.dynamic_mode)
    if settings.accumulate_steps > 1:
        name, zeros = f"{weight.name}:group:sum", initializer(0.0, weight.shape)
        total = replace(weight, name=name, kind=TensorKind.OPTIMIZER, initializer=zeros)
        update = replace(update, sum=total)
    if update.sum or update.skipped_by:
        update = replace(update, counts=_counts(f"{weight.name}:updates:counts", weight.node, 2))
    return update


def group_counts(node: str) -> Tensor:
    """They belong to no layer, but the plan lists every tensor under one."""
    return _counts(":group:counts", node, 3)


def counting_batches(schedule: Schedule, group: Tensor) -> Schedule:
    counts: dict[Role, Tensor] = {("counts", 0): group}
    return replace(schedule, steps=(*schedule.steps, Step("count", "", counts, counts)))


def update_schedule(updates: Mapping[Tensor, Update], group: Tensor) -> Schedule:
    """Each sum serves as its weight's gradient where it lies, so this needs no room for any."""
    counts: dict[Role, Tensor] = {("counts", 0): group}
    sums = {weight: update.sum for weight, update in updates.items() if update.sum}
    made: dict[Role, Tensor] = {
        ("counts", w.name): u.counts for w, u in updates.items() if u.counts and not u.skipped_by
    }
    steps, applying = [Step("tally", "", made, made)], UpdateSteps(updates)
    for weight, total in sums.items():
        changed: dict[Role, Tensor] = {("sum", 0): total}
        steps.append(Step("mean", weight.node, counts | changed, changed))
        steps += applying.when_whole(weight, total)
    steps += applying.at_end()
    steps += (Step("zero", total.node, writes={("result", 0): total}) for total in sums.values())
    steps.append(Step("close", "", counts, counts))
    return Schedule("update", tuple(steps))


def _counts(name: str, node: str, length: int) -> Tensor:
    zeros = initializer(0.0, (length,))
    return Tensor(
        name, node, TensorKind.OPTIMIZER, (length,), np.dtype(np.int64), initializer=zeros
    )
