"""A plan in words and tables, for `model.summary()` and the commands."""

from nntrainer_core.app_context import AppContext
from nntrainer_core.manager import Plan
from nntrainer_core.model.wording import counted, size_text, table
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
    ]


def plan_tables(plan: Plan, app: AppContext) -> list[str]:
    """The lines of a table by layer and one by kind of tensor, each with an empty line after it."""
    return [*_by_layer(plan, app), "", *_by_kind(plan), ""]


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
