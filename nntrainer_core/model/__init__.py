"""The Model, its training loop, and the way to and from files."""

from nntrainer_core.manager.pieces import array_pieces
from nntrainer_core.model.callback import Callback
from nntrainer_core.model.confusion import Confusion
from nntrainer_core.model.matching import LoadReport
from nntrainer_core.model.model import Model
from nntrainer_core.model.profiling import Profile, ProfileEvent
from nntrainer_core.model.scoring import Score
from nntrainer_core.model.sections import Section
from nntrainer_core.model.storage import (
    Format,
    Progress,
    RunState,
    Snapshot,
    atomic_write,
    check_writable,
)
from nntrainer_core.model.summary import plan_summary, plan_tables
from nntrainer_core.model.training import EpochResult, History, TrainingRun
from nntrainer_core.model.wording import counted

__all__ = [
    "Callback",
    "Confusion",
    "EpochResult",
    "Format",
    "History",
    "LoadReport",
    "Model",
    "Profile",
    "ProfileEvent",
    "Progress",
    "RunState",
    "Score",
    "Section",
    "Snapshot",
    "TrainingRun",
    "array_pieces",
    "atomic_write",
    "check_writable",
    "counted",
    "plan_summary",
    "plan_tables",
]
