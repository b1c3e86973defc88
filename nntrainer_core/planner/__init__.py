"""The placement problem: sizes and intervals in, offsets out."""

from nntrainer_core.planner.problem import Buffer, Planner, height_bytes, lower_bound_bytes
from nntrainer_core.planner.validate import validate_layout

__all__ = ["Buffer", "Planner", "height_bytes", "lower_bound_bytes", "validate_layout"]
