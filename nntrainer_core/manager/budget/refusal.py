"""The message for a budget that cannot be met."""

from nntrainer_core.context import place_of
from nntrainer_core.errors import Error
from nntrainer_core.graph import size_text
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.schedule import TRANSFERS
from nntrainer_core.tensor import TensorKind

_STEP_NAMES = {"feed": "input", "fetch": "output", "check": "loss check"}
_STEP_NAMES |= dict.fromkeys(TRANSFERS, "swap")


def refusal(smallest: Plan, budget_bytes: int) -> Error:
    settings, by_kind = smallest.description.settings, smallest.peak_bytes_by_kind
    route = max(smallest.routes.values(), key=lambda each: each.height_bytes)
    step = route.schedule.steps[route.fullest_step]
    where = f"the {_STEP_NAMES.get(step.operation, step.operation)} step"
    if step.node:
        where += f" of '{route.network.graph[step.node].section}'"

    # A remedy is listed with the bytes that it could free, the most promising first.
    lifetimes, at = route.lifetimes, route.fullest_step
    per_sample = {i for tensor, i in lifetimes.buffer_of.items() if tensor.per_sample}
    batch_bytes = sum(
        buffer.size_bytes
        for buffer in map(lifetimes.buffers.__getitem__, per_sample)
        if buffer.start <= at < buffer.end
    )
    queue_bytes = smallest.queue_bytes
    training_bytes = by_kind[TensorKind.OPTIMIZER] + by_kind[TensorKind.GRADIENT]
    remedies = {
        "give a swap_dir": smallest.arena_bytes * (settings.swap_dir is None),
        "lower batch_size": (batch_bytes + queue_bytes) * (settings.batch_size > 1),
        "lower buffer_size": queue_bytes,
        "allow micro_batch": batch_bytes * (settings.batch_size > 1 and not settings.micro_batch),
        "freeze layers": training_bytes,
        "use an optimizer with less state": by_kind[TensorKind.OPTIMIZER],
        "make the layers smaller": 1,
    }
    *ways, last = sorted(filter(remedies.get, remedies), key=lambda way: -remedies[way])
    queue = f"{size_text(queue_bytes)} for the batch queue, " if queue_bytes else ""
    return Error(
        f"{size_text(budget_bytes)} is too little. The smallest budget for this model is "
        f"{size_text(smallest.arena_bytes, round_up=True)} ({smallest.arena_bytes} bytes): "
        f"{size_text(smallest.persistent_bytes)} of weights and state, {queue}and "
        f"{size_text(route.height_bytes)} for {where}. "
        f"To lower it, {', '.join(ways)}{' or ' * bool(ways)}{last}.",
        key="memory_budget",
        place=place_of(settings),
    )
