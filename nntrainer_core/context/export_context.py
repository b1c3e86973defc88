"""What a layer sees in `export`. The formats that write inference models provide it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from nntrainer_core.context.arrays import Array


class ExportContext(Protocol):
    """Inputs that record what is done to them, and the operations that NumPy has no name for.

    format   "onnx" or "tflite"
    inputs   stand-ins for arrays shaped (batch, channel, height, width), whatever layout the layer
             declared. They take NumPy's arithmetic. The batch's length shows as a negative number
    weights  real, read-only arrays in their logical shapes, with the states among them

    Pairs are (height, width), and `padding` is (top, bottom, left, right).
    """

    format: str
    inputs: Sequence[Any]
    weights: Mapping[str, Array]

    @property
    def input(self) -> Any:
        """The first input."""

    def activation(self, name: str, x: Any) -> Any:
        """A function of `nn.kernels.ELEMENTWISE`, "softmax" along the last axis, or "none"."""

    def convolve(
        self,
        x: Any,
        filters: Array,
        *,
        stride: tuple[int, int] = (1, 1),
        dilation: tuple[int, int] = (1, 1),
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
        transposed: bool = False,
    ) -> Any:
        """Cross-correlate with (filters, channels of a group, height, width)."""

    def pool(
        self,
        x: Any,
        how: Literal["max", "average"],
        size: tuple[int, int],
        *,
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    ) -> Any:
        """Padding takes no part in a window."""

    def upsample(
        self, x: Any, how: Literal["nearest", "bilinear"], factors: tuple[int, int]
    ) -> Any:
        """Enlarge by whole factors."""

    def lookup(self, table: Array, indices: Any) -> Any:
        """`table[indices]`, where the indices lose their fractions."""

    def onnx(
        self, operator: str, *inputs: Any, shape: Sequence[int] | None = None, **attributes: Any
    ) -> Any:
        """The first output of an operator of opset 17, by default shaped as its first input."""
