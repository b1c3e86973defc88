"""A model as the user described it, and as a graph of nodes."""

from nntrainer_core.graph.description import DATA_SETS, RESERVED_NAMES, Description, Settings
from nntrainer_core.graph.graph import Graph, Node
from nntrainer_core.graph.order import file_order, run_order
from nntrainer_core.graph.shapes import walk_shapes

__all__ = [
    "DATA_SETS",
    "RESERVED_NAMES",
    "Description",
    "Graph",
    "Node",
    "Settings",
    "file_order",
    "run_order",
    "walk_shapes",
]
