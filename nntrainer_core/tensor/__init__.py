"""Shapes, initializers, and tensors that are not yet bound to memory."""

from nntrainer_core.tensor.initializer import Initializer, InitializerName, initializer
from nntrainer_core.tensor.shape import Layout, Shape, checked_axes
from nntrainer_core.tensor.tensor import ALIGNMENT_BYTES, Tensor, TensorKind

__all__ = [
    "ALIGNMENT_BYTES",
    "Initializer",
    "InitializerName",
    "Layout",
    "Shape",
    "Tensor",
    "TensorKind",
    "checked_axes",
    "initializer",
]
