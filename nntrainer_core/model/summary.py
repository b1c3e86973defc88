"""A plan in words and tables, for `model.summary()` and the commands."""

from nntrainer_core.app_context import AppContext
from nntrainer_core.graph import size_text
from nntrainer_core.manager import Plan
from nntrainer_core.manager.indirect import is_narrow
from nntrainer_core.model.wording import counted, table
from nntrainer_core.tensor import TensorKind as Kind

# Nine kinds would not fit across a terminal.
_COLUMNS = {
    "weights": (Kind.WEIGHT, Kind.STATE),
    "optimizer": (Kind.OPTIMIZER,),
    "forward": (Kind.DATA, Kind.ACTIVATION, Kind.SAVED),
    "backward": (Kind.DERIVATIVE, Kind.GRADIENT),
    "scratch": (Kind.SCRATCH,),
}


def plan_summary(plan: Plan) -> list[str]:
    """The lines that say what was planned, and how much memory it takes."""
    parameters = sum(layer.parameters for layer in plan.layers)
    trained = sum(layer.trained_parameters for layer in plan.layers)
    partly = f" ({trained:,} trained)" if plan.training and trained < parameters else ""
    return [
        f"Plan for {'training' if plan.training else 'inference'}: "
        f"{counted(len(plan.layers), 'layer')}, {counted(parameters, 'parameter')}{partly}, "
        f"batch {plan.batch_size}, {counted(plan.threads, 'thread')}",
        f"Arena: {size_text(plan.arena_bytes)} (lower bound {size_text(plan.lower_bound_bytes)}, "
        f"unshared {size_text(plan.unshared_bytes)})",
        *_outside(plan),
        *_bfloat16(plan),
        *_budget(plan),
        *_cache(plan),
    ]


def may_cache_features(plan: Plan) -> bool:
    """A quick test, which spares most models the cache's code."""
    if not (plan.training and plan.description.settings.cache_features):
        return False
    network = plan.routes["train"].network
    return not all(node.layer.trainable for node in (network.unfused or network).graph.nodes)


def plan_tables(plan: Plan, app: AppContext) -> list[str]:
    """The lines of a table by layer and one by kind of tensor, each with an empty line after it."""
    return [*_by_layer(plan, app), "", *_by_kind(plan), ""]


def _outside(plan: Plan) -> list[str]:
    if not (sizes := plan.outside_bytes):
        return []
    total = size_text(sum(sizes.values()))
    return [f"Outside the arena, and any budget: about {total} for {_some(tuple(sizes))}"]


def _bfloat16(plan: Plan) -> list[str]:
    if not {*plan.description.settings.bfloat16} - {"none"}:
        return []
    steps = plan.routes["train"].plain_steps if plan.training else ()
    values = sum(step.operation in ("narrow", "round") for step in steps)
    weights = sum(map(is_narrow, plan.weights))
    return [f"As bfloat16: {counted(values, 'saved value')}, {counted(weights, 'frozen weight')}"]


def _budget(plan: Plan) -> list[str]:
    settings, measures = plan.description.settings, plan.measures
    if settings.memory_budget is None:
        return []
    size_bytes = settings.memory_budget.size_bytes
    budget = f"Budget: {size_text(size_bytes) if size_bytes else 'the smallest'}"
    if plan.unlimited is None:
        return [f"{budget}, met with no change"]
    lines = [
        f"{budget}, down from {size_text(plan.unlimited.arena_bytes)}; "
        f"a step should take {plan.expected_slowdown:.2f} times as long"
    ]
    if measures.micro_batch_size:
        size = measures.micro_batch_size
        lines.append(f"  micro-batches of {size} in {_some(measures.micro_batched)}")
    if measures.recomputed:
        lines.append(f"  recomputes {_some(measures.recomputed)}")
    if plan.swap_file_bytes:
        lines.append(
            f"  swaps to a file of {size_text(plan.swap_file_bytes)} in {settings.swap_dir}: "
            f"a step reads {size_text(measures.read_bytes)} "
            f"and writes {size_text(measures.written_bytes)}"
        )
    return lines


def _cache(plan: Plan) -> list[str]:
    if not may_cache_features(plan):
        return []
    from nntrainer_core.model.feature_cache import room_text

    return [text] if (text := room_text(plan)) else []


def _some(names: tuple[str, ...]) -> str:
    listed = ", ".join(names if len(names) <= 3 else [*names[:3], "..."])
    return f"{counted(len(names), 'layer')} ({listed})"


def _by_layer(plan: Plan, app: AppContext) -> list[str]:
    totals = plan.bytes_by_kind
    columns = {name: kinds for name, kinds in _COLUMNS.items() if any(map(totals.get, kinds))}
    rows = [
        [
            layer.name,
            app.name_of(type(layer.layer)),
            ", ".join(map(str, layer.output_shapes)),
            f"{layer.parameters:,}" if layer.parameters else "-",
            *(_size(sum(layer.bytes_by_kind[k] for k in kinds)) for kinds in columns.values()),
        ]
        for layer in plan.layers
    ]
    return table(["layer", "type", "output", "parameters", *columns], rows, text_columns=3)


def _by_kind(plan: Plan) -> list[str]:
    totals, peaks = plan.bytes_by_kind, plan.peak_bytes_by_kind
    rows = [[k.value, _size(totals[k]), _size(peaks[k])] for k in Kind if totals[k] or peaks[k]]
    rows.append(["total", _size(sum(totals.values())), _size(sum(peaks.values()))])
    return table(["kind", "all tensors", "at the fullest step"], rows, text_columns=1)


def _size(size_bytes: int) -> str:
    return size_text(size_bytes) if size_bytes else "-"
