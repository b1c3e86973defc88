"""What a layer has asked for and promised, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from nntrainer_core.tensor import Layout, Shape, Tensor

Phase = Literal["forward", "gradient", "derivative", "backward"]
Lifespan = Literal["saved", "scratch", "forward", "backward"]


@dataclass(frozen=True)
class Port:
    """An input, label or output of a model. Values of a label must lie within `bounds`.

    An input of `pixels` runs from 0 to 1, so unsigned bytes for it are divided by 255.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009 (a dtype is immutable)
    bounds: tuple[float, float] | None = None
    pixels: bool = False


@dataclass(frozen=True)
class WeightRequest:
    tensor: Tensor
    trainable: bool = False
    l2: float = 0.0
    decay: float = 0.0


@dataclass(frozen=True)
class TensorRequest:
    tensor: Tensor
    lifespan: Lifespan


@dataclass(frozen=True)
class Declarations:
    """The defaults are right for any layer. `InitContext.declare` explains each field."""

    gradient_reads: frozenset[str] = frozenset({"input", "output", "weights"})
    derivative_reads: frozenset[str] = frozenset({"input", "output", "weights"})
    in_place: bool = False
    derivative_in_place: bool = False
    view: bool = False
    passes_derivative: bool = False
    gradient_parts: Mapping[str, int] = field(default_factory=dict)
    layout: Layout | Literal["any"] = "nchw"
    independent_samples: bool = False
    fixed_inputs: frozenset[int] = frozenset()
    row_sparse: Mapping[str, int] = field(default_factory=dict)
    flops: int = 0
    outside_bytes: int = 0


@dataclass
class Contract:
    """`weights` holds running statistics too, all in the order requested, which files follow."""

    output_shapes: tuple[Shape, ...] = ()
    labels: list[Port] = field(default_factory=list)
    weights: dict[str, WeightRequest] = field(default_factory=dict)
    tensors: dict[str, TensorRequest] = field(default_factory=dict)
    scratch_bytes: dict[Phase, int] = field(default_factory=dict)
    declarations: Declarations = field(default_factory=Declarations)
    heeds_lean: bool = False  # whether the layer looked at `ctx.lean`
