"""From a graph to a running step: finalize, schedule, lifetimes, plan, arena, executor."""

from nntrainer_core.manager.arena import Arena
from nntrainer_core.manager.collector import paused_collector
from nntrainer_core.manager.executor import Program, StepView, Watcher
from nntrainer_core.manager.finalize import FinalNode, Network
from nntrainer_core.manager.fusing import Fusion
from nntrainer_core.manager.interrupts import deferred_interrupts
from nntrainer_core.manager.plan import LayerPlan, Plan
from nntrainer_core.manager.planning import make_plan
from nntrainer_core.manager.route import Route
from nntrainer_core.manager.schedule import Mode, Schedule, Step

__all__ = [
    "Arena",
    "FinalNode",
    "Fusion",
    "LayerPlan",
    "Mode",
    "Network",
    "Plan",
    "Program",
    "Route",
    "Schedule",
    "Step",
    "StepView",
    "Watcher",
    "deferred_interrupts",
    "make_plan",
    "paused_collector",
]
