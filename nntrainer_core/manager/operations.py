"""The core's own operations, bound to the arena."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array
from nntrainer_core.errors import Error
from nntrainer_core.kernels.recording import varying
from nntrainer_core.manager.accumulation import BATCHES, SAMPLES, UPDATES
from nntrainer_core.manager.contexts import Binding
from nntrainer_core.manager.row_updates import densify
from nntrainer_core.manager.schedule import GATE, TRANSFERS, Step, numbered
from nntrainer_core.manager.skipping import MADE, bind_decision
from nntrainer_core.manager.weight_files import InFile

# These do nothing but call kernels, whatever the arrays hold.
REPLAYABLE = frozenset(
    {"feed", "fetch", "copy", "commit", "transpose", "sum", "zero", "average", "densify"}
    | {"squares", "decay", "accumulate", "mean", "measure", "narrow", "widen", "round"}
)


def bind_operation(step: Step, binding: Binding) -> Callable[[], None]:
    """The arrays come in the order of the step's reads, and then of its other writes."""
    if step.operation in ("feed", "fetch"):
        return lambda: None
    if step.operation in TRANSFERS:
        return _bind_transfer(step, binding)
    by_role = binding.arrays(step)
    arrays = [array for role, array in by_role.items() if role != GATE]
    threads, settings = binding.arena.plan.threads, binding.arena.plan.description.settings
    match step.operation:
        case "copy" | "commit":
            return partial(kernels.copy, *arrays, threads=threads)
        case "narrow" | "widen" | "round":
            return partial(getattr(kernels, f"bfloat16_{step.operation}"), *arrays, threads=threads)
        case "sum":
            return partial(kernels.add, *arrays, threads=threads)
        case "densify":
            return partial(densify, *arrays, first=0, threads=threads)
        case "norm":
            return partial(_norm, arrays[:-1], arrays[-1])
        case "clip":
            return partial(_clip, arrays[0], step.constants[0], arrays[1], threads)
        case "squares":
            return partial(kernels.sum_squares, *arrays, threads=threads)
        case "zero":
            return partial(kernels.fill, arrays[0], 0.0, threads=threads)
        case "average":
            factor = 1 / binding.samples
            return partial(kernels.scale, arrays[0], factor, arrays[1], threads=threads)
        case "decay":
            return partial(kernels.axpy, step.constants[0], *arrays, threads=threads)
        case "accumulate":
            add = _add_parts if ("grad_rows", 0) in step.reads else kernels.axpy
            return partial(add, binding.samples, *arrays, threads=threads)
        case "mean":
            return partial(_mean, *arrays, threads=threads)
        case "count":
            return partial(_count, arrays[0], binding.samples)
        case "close":
            return partial(_close, arrays[0])
        case "tally":
            return partial(_tally, arrays)
        case "measure":
            return partial(
                kernels.extent,
                arrays[0],
                arrays[-1],
                divisor=by_role.get(("divisor", 0)),
                largest=settings.dynamic_reduction == "max",
                threads=threads,
            )
        case "decide":
            return bind_decision(
                step, by_role, settings, binding.clock, binding.arena.plan.rate_factors
            )
    assert step.operation == "transpose"
    rows, columns = map(int, step.constants)
    source, result = arrays[0].reshape(-1, rows, columns), arrays[1].reshape(-1, columns, rows)
    return partial(kernels.transpose, source, result, threads=threads)


def bind_check(step: Step, binding: Binding, cell: list[float]) -> Callable[[], None]:
    """The loss goes into `cell`."""

    def arrays(kind: str) -> list[Array]:
        tensors = numbered(step.reads, kind)
        return [binding.arena.stored(t, binding.mode, binding.samples) for t in tensors]

    losses = [values.ravel() for values in arrays("loss")]
    penalties = list(zip(step.constants, arrays("penalty"), strict=True))
    states = list(zip(numbered(step.reads, "state"), arrays("state"), strict=True))
    graph = binding.arena.plan.routes[binding.mode].network.graph
    samples, clock, training = binding.samples, binding.clock, binding.mode == "train"

    def advice() -> str:
        return (
            f"at iteration {clock.iteration}, so the step was stopped and changed nothing. "
            "Check the data for NaN or huge values, or lower the learning rate."
        )

    def check() -> None:
        cell[0] = sum([sum(values.tolist()) for values in losses]) / samples
        if penalties:
            cell[0] += sum(factor * squares.item() for factor, squares in penalties)
        if not training:
            return
        if not math.isfinite(cell[0]):
            raise Error(f"the loss is {cell[0]}, not a finite number, {advice()}")
        for tensor, values in states:
            if not np.isfinite(values).all():
                place = graph[tensor.node].place
                raise Error(f"a running statistic is not finite {advice()}", place=place)

    return check


def _bind_transfer(step: Step, binding: Binding) -> Callable[[], None]:
    swap, tensor = binding.arena.swap, step.tensors[0]
    assert swap is not None
    if step.operation == "await":
        return partial(swap.wait, (tensor, bool(step.writes)))
    array, reading = binding.arrays(step)["value", 0], step.operation == "read"
    data = array.reshape(-1).view(np.uint8).data
    start = partial(swap.start, (tensor, reading), data, int(step.constants[0]), reading=reading)
    arena, weight = binding.arena, tensor.original
    if weight not in arena.files.weights:
        return start

    def start_frozen() -> None:
        if isinstance(source := arena.files.absent.get(weight), InFile):
            swap.start_call((tensor, reading), partial(source.read_into, array))
        else:
            arena.bring_in(weight)
            start()

    return start_frozen


def _norm(squares: list[Array], result: Array) -> None:
    result[0] = math.sqrt(sum(each.item() for each in squares))


def _clip(norm: Array, limit: float, grad: Array, threads: int) -> None:
    # The 1e-6 is NNTrainer's, and PyTorch's.
    if (factor := limit / (norm.item() + 1e-6)) < 1:
        kernels.scale(grad, factor, grad, threads=threads)


def _add_parts(factor: float, parts: Array, total: Array, rows: Array, *, threads: int) -> None:
    kernels.scale(parts, factor, parts, threads=threads)
    kernels.put_rows(parts, rows, total.reshape(len(total), -1), accumulate=True, threads=threads)


def _mean(group: Array, total: Array, *, threads: int) -> None:
    kernels.scale(total, 1 / varying(group.item, SAMPLES), total, threads=threads)


def _count(group: Array, samples: int) -> None:
    group[BATCHES] += 1
    group[SAMPLES] += samples


def _close(group: Array) -> None:
    group[UPDATES] += 1
    group[BATCHES] = group[SAMPLES] = 0


def _tally(counts: list[Array]) -> None:
    for each in counts:
        each[MADE] += 1
