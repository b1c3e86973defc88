"""The Model, its training loop, and the way to and from files."""

from nntrainer_core.manager.pieces import array_pieces
from nntrainer_core.manager.weight_files import leave_in_file
from nntrainer_core.model.callback import Callback
from nntrainer_core.model.confusion import Confusion
from nntrainer_core.model.matching import LoadReport
from nntrainer_core.model.model import Model
from nntrainer_core.model.pretrained import Architecture, Backbone, Pretrained
from nntrainer_core.model.profiling import Profile, ProfileEvent
from nntrainer_core.model.scoring import Score
from nntrainer_core.model.sections import Section
from nntrainer_core.model.splicing import Slot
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
    "Architecture",
    "Backbone",
    "Callback",
    "Confusion",
    "EpochResult",
    "Format",
    "History",
    "LoadReport",
    "Model",
    "Pretrained",
    "Profile",
    "ProfileEvent",
    "Progress",
    "RunState",
    "Score",
    "Section",
    "Slot",
    "Snapshot",
    "TrainingRun",
    "array_pieces",
    "atomic_write",
    "check_writable",
    "counted",
    "leave_in_file",
    "plan_summary",
    "plan_tables",
]
