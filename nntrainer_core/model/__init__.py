"""The Model, its training loop, and the way to and from files."""

from nntrainer_core.model.model import Model
from nntrainer_core.model.profiling import Profile, ProfileEvent
from nntrainer_core.model.scoring import Score
from nntrainer_core.model.sections import Section
from nntrainer_core.model.storage import Format, Progress, Snapshot, atomic_write, check_writable
from nntrainer_core.model.training import EpochResult, History, TrainingRun

__all__ = [
    "EpochResult",
    "Format",
    "History",
    "Model",
    "Profile",
    "ProfileEvent",
    "Progress",
    "Score",
    "Section",
    "Snapshot",
    "TrainingRun",
    "atomic_write",
    "check_writable",
]
