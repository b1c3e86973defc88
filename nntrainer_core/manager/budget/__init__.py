"""Rewrites of a schedule that trade time for memory, and the search among them."""

from nntrainer_core.manager.budget.fitting import within_budget

__all__ = ["within_budget"]
