"""What a budget promises: the fastest plan that fits, or else the smallest budget that would."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

from nntrainer_core.manager.budget.refusal import refusal
from nntrainer_core.manager.budget.search import Search
from nntrainer_core.manager.narrowing import rounding_late
from nntrainer_core.manager.plan import Plan
from nntrainer_core.planner import Planner

# Plans the model anew, and asks the nodes that it is given for less scratch.
Replan = Callable[[Collection[str]], Plan]


def within_budget(plan: Plan, replan: Replan, planner: Planner) -> Plan:
    """`plan`, rewritten to fit its budget."""
    budget = plan.description.settings.memory_budget
    nodes = plan.routes["predict"].network.nodes.keys()
    if {"lean", "recompute", "micro_batch", "swap"} & {*planner.exercises}:
        start = replan(nodes) if "lean" in planner.exercises else plan
        return Search(start, plan, planner).exercised()
    if budget is None or (budget.size_bytes and plan.arena_bytes <= budget.size_bytes):
        return plan
    fitting, size_bytes = _Fitting(plan, replan, planner), budget.size_bytes
    if (
        size_bytes
        and fitting.plain[0].is_roomy(size_bytes)
        and (found := fitting.fastest(size_bytes))
    ):
        return found

    # Near the smallest budget that is settled first, so that the one that a refusal names is exact.
    smallest = plan
    for small in (each for search in fitting.leanest for each in search.ever_smaller()):
        smallest = min(smallest, small, key=lambda each: each.arena_bytes)
        if size_bytes and smallest.arena_bytes <= size_bytes:
            return fitting.fastest(size_bytes, smallest) or smallest
    if smallest is not plan:
        smallest = fitting.fastest(smallest.arena_bytes, smallest) or smallest
    if size_bytes and smallest.arena_bytes > size_bytes:
        raise refusal(smallest, size_bytes)
    return smallest


class _Fitting:
    """Less scratch costs time, so it is asked first of the crowded nodes alone, and last of all."""

    def __init__(self, plan: Plan, replan: Replan, planner: Planner) -> None:
        self._plan, self._replan, self._planner = plan, replan, planner
        self.plain = self._searches(plan)
        networks = (route.network.unfused or route.network for route in plan.routes.values())
        self._heeding = {
            name for each in networks for name, f in each.nodes.items() if f.contract.heeds_lean
        }

    @cached_property
    def leanest(self) -> list[Search]:
        return self._lean(self._heeding) or self.plain

    def fastest(self, budget_bytes: int, smallest: Plan | None = None) -> Plan | None:
        """`smallest` is known to fit."""

        def found_by(searches: list[Search]) -> list[tuple[float, Plan]]:
            return list(filter(None, (each.fastest(budget_bytes, smallest) for each in searches)))

        if self.plain[0].hurried:
            found = found_by(self.leanest if smallest else self.plain)
        else:
            found = found_by([*self.plain, *self._lean(self.plain[0].crowded_nodes(budget_bytes))])
            if not found and self.leanest is not self.plain:
                found = found_by(self.leanest)
        return min(found, key=lambda each: each[0])[1] if found else None

    def _lean(self, nodes: Collection[str]) -> list[Search]:
        """None if these nodes have no less scratch to offer."""
        plan = self._plan if self._heeding.isdisjoint(nodes) else self._replan(nodes)
        return self._searches(plan) if plan.unshared_bytes < self._plan.unshared_bytes else []

    def _searches(self, plan: Plan) -> list[Search]:
        """One for each form of the plan. All of them give the same bits."""
        forms, route = [plan], plan.routes.get("train")
        if route and any(step.operation == "narrow" for step in route.plain_steps):
            late = replace(route, plain_steps=rounding_late(route.plain_steps))
            forms.insert(0, replace(plan, routes={**plan.routes, "train": late}))
        return [Search(form, self._plan, self._planner) for form in forms]
