"""A model as the user described it, and as a graph of nodes."""

from nntrainer_core.graph.budget import Budget, size_text
from nntrainer_core.graph.description import (
    DATA_SETS,
    RESERVED_NAMES,
    Description,
    ModelKeys,
    Settings,
)
from nntrainer_core.graph.graph import Graph, Node
from nntrainer_core.graph.order import file_order, run_order
from nntrainer_core.graph.patterns import Patterns
from nntrainer_core.graph.shapes import walk_shapes

__all__ = [
    "DATA_SETS",
    "RESERVED_NAMES",
    "Budget",
    "Description",
    "Graph",
    "ModelKeys",
    "Node",
    "Patterns",
    "Settings",
    "file_order",
    "run_order",
    "size_text",
    "walk_shapes",
]
