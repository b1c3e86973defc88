"""Sizes, plans and scores as every command words them."""

from typing import Any

import nntrainer_core as nn


def size_text(size_bytes: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def score_text(score: nn.Score) -> str:
    accuracy = "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    return f"loss {score.loss:.4g}{accuracy}"


def plan_totals(plan: nn.Plan) -> dict[str, Any]:
    return {
        "training": plan.training,
        "batch_size": plan.batch_size,
        "threads": plan.threads,
        "parameters": sum(layer.parameters for layer in plan.layers),
        "trained_parameters": sum(layer.trained_parameters for layer in plan.layers),
        "arena_bytes": plan.arena_bytes,
        "lower_bound_bytes": plan.lower_bound_bytes,
        "unshared_bytes": plan.unshared_bytes,
    }


def plan_summary(plan: nn.Plan) -> list[str]:
    totals = plan_totals(plan)
    partly = plan.training and totals["trained_parameters"] < totals["parameters"]
    trained = f" ({totals['trained_parameters']:,} trained)" if partly else ""
    return [
        f"Plan for {'training' if plan.training else 'inference'}: "
        f"{counted(len(plan.layers), 'layer')}, "
        f"{counted(totals['parameters'], 'parameter')}{trained}, "
        f"batch {plan.batch_size}, {counted(plan.threads, 'thread')}",
        f"Arena: {size_text(plan.arena_bytes)} (lower bound {size_text(plan.lower_bound_bytes)}, "
        f"unshared {size_text(plan.unshared_bytes)})",
    ]
