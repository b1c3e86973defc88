"""The `nn.ExportContext` that layers are given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.traced import UNARY, Traced, constant

Pair = tuple[int, int]
Sides = tuple[int, int, int, int]

# For a format that lacks the function. `f(name, x)` applies another.
_RECIPES: dict[str, Callable[[Callable[[str, Any], Any], Any], Any]] = {
    "none": lambda f, x: x,
    "selu": lambda f, x: 1.05070098 * (f("relu", x) + 1.67326324 * f("elu", np.minimum(x, 0))),
    "softplus": lambda f, x: f("relu", x) + np.log(1 + np.exp(-abs(x))),
    "hard_sigmoid": lambda f, x: f("relu6", x + 3) * (1 / 6),
    "swish": lambda f, x: x * f("sigmoid", x),
    "mish": lambda f, x: x * np.tanh(f("softplus", x)),
    "gelu": lambda f, x: x * (f("erf", x / 2**0.5) + 1) * 0.5,
    "tanh_gelu": lambda f, x: x * (np.tanh((x + 0.044715 * x**3) * (2 / np.pi) ** 0.5) + 1) * 0.5,
    "sigmoid_gelu": lambda f, x: x * f("sigmoid", 1.702 * x),
}


@dataclass(eq=False)
class Context:
    """`functions` are those that the format has an operator for."""

    format: str
    functions: Collection[str]
    inputs: Sequence[Any]
    weights: Mapping[str, nn.Array]

    @property
    def input(self) -> Any:
        return self.inputs[0]

    def activation(self, name: str, x: Traced) -> Any:
        if name in self.functions or name in UNARY or name == "softmax":
            return Traced(name, [x], x.shape)
        if name in _RECIPES:
            return _RECIPES[name](self.activation, x)
        if name in nn.kernels.ELEMENTWISE:
            raise nn.Error(f"the format has no operator for {name}")
        raise ValueError(f"there is no activation '{name}'")

    def convolve(
        self,
        x: Traced,
        filters: nn.Array,
        *,
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
        padding: Sides = (0, 0, 0, 0),
        transposed: bool = False,
    ) -> Traced:
        count, channels, height, width = filters.shape
        groups, rest = divmod(x.shape[1], channels)
        if rest or count % groups:
            raise ValueError(f"the filters {filters.shape} do not fit the input {x.shape}")
        window = nn.kernels.Window((height, width), stride, dilation, padding)
        if transposed:
            ends = zip(x.shape[2:], stride, window.size, dilation, strict=True)
            height, width = ((n - 1) * step + (k - 1) * gap + 1 for n, step, k, gap in ends)
            size = height - sum(padding[:2]), width - sum(padding[2:])
        else:
            size = window.output_size(*x.shape[2:])
        op, shape = "deconvolve" if transposed else "convolve", (x.shape[0], count, *size)
        return Traced(op, [x, constant(filters), None], shape, window=window, groups=groups)

    def pool(
        self,
        x: Traced,
        how: str,
        size: Pair,
        *,
        stride: Pair = (1, 1),
        padding: Sides = (0, 0, 0, 0),
    ) -> Traced:
        if how not in ("max", "average"):
            raise ValueError(f"found {how!r}, but pooling is max or average")
        window = nn.kernels.Window(size, stride, (1, 1), padding)
        shape = (*x.shape[:2], *window.output_size(*x.shape[2:]))
        return Traced("pool", [x], shape, window=window, average=how == "average")

    def upsample(self, x: Traced, how: str, factors: Pair) -> Traced:
        if how not in ("nearest", "bilinear"):
            raise ValueError(f"found {how!r}, but upsampling is nearest or bilinear")
        shape = (*x.shape[:2], x.shape[2] * factors[0], x.shape[3] * factors[1])
        return Traced("upsample", [x], shape, bilinear=how == "bilinear")

    def lookup(self, table: nn.Array, indices: Traced) -> Traced:
        return Traced("lookup", [constant(table), indices], (*indices.shape, *table.shape[1:]))

    def onnx(
        self, operator: str, *inputs: Any, shape: Sequence[int] | None = None, **attributes: Any
    ) -> Traced:
        if self.format != "onnx":
            raise nn.Error(f"it needs ONNX's {operator} operator")
        shape = inputs[0].shape if shape is None else shape
        return Traced("onnx", inputs, shape, operator=operator, attributes=attributes)
