"""Plans and scores as every command words them."""

from dataclasses import asdict
from typing import Any

import nntrainer_core as nn


def score_text(score: nn.Score) -> str:
    accuracy = "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    return f"loss {score.loss:.4g}{accuracy}"


def plan_totals(plan: nn.Plan) -> dict[str, Any]:
    budget = plan.description.settings.memory_budget
    return {
        "training": plan.training,
        "batch_size": plan.batch_size,
        "threads": plan.threads,
        "parameters": sum(layer.parameters for layer in plan.layers),
        "trained_parameters": sum(layer.trained_parameters for layer in plan.layers),
        "arena_bytes": plan.arena_bytes,
        "outside_bytes": plan.outside_bytes,
        "lower_bound_bytes": plan.lower_bound_bytes,
        "unshared_bytes": plan.unshared_bytes,
        "budget_bytes": budget and (budget.size_bytes or plan.arena_bytes),
        "expected_slowdown": round(plan.expected_slowdown, 3),
        "swap_file_bytes": plan.swap_file_bytes,
        **asdict(plan.measures),
    }
