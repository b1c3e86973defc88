"""A tensor before it has memory."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from nntrainer_core.tensor.initializer import Initializer

# A cache line, and the widest vector that a kernel loads.
ALIGNMENT_BYTES = 64


class TensorKind(StrEnum):
    WEIGHT = "weight"
    STATE = "state"
    OPTIMIZER = "optimizer"
    DATA = "data"
    ACTIVATION = "activation"
    SAVED = "saved"
    DERIVATIVE = "derivative"
    GRADIENT = "gradient"
    SCRATCH = "scratch"
    SWAPPED = "swapped"  # a weight or optimizer state, while it is in from the swap file

    def __init__(self, value: str) -> None:
        # Whether tensors of this kind keep their values from one batch to the next.
        self.persistent = value in ("weight", "state", "optimizer")


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    """Tensors compare by identity; the name is for people, and for files if it is persistent.

    `shape` is logical. If `per_sample`, its first axis is the planned batch, and a smaller batch
    takes a prefix of the bytes. `order` lists the logical axes from the outermost in memory to
    the innermost, where that is not their own order.

    Rewrites of a schedule make three more sorts. A window has no bytes of its own: it lies `offset`
    values into `whole`. A micro-batch's tensors start at `first_sample` of the batch. A copy that
    is made again, or read back from storage, stands for its `origin`.
    """

    name: str
    node: str
    kind: TensorKind
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009 (a dtype is immutable)
    per_sample: bool = False
    order: tuple[int, ...] | None = None
    initializer: Initializer | None = None
    whole: "Tensor | None" = None
    offset: int = 0
    first_sample: int = 0
    origin: "Tensor | None" = None
    size_bytes: int = field(init=False, repr=False)  # its room in the arena, padding included

    def __post_init__(self) -> None:
        lines = -(-math.prod(self.shape) * self.dtype.itemsize // ALIGNMENT_BYTES)
        object.__setattr__(self, "size_bytes", lines * ALIGNMENT_BYTES)

    @property
    def base(self) -> "Tensor":
        """The tensor that owns these bytes."""
        return self.whole or self

    @property
    def original(self) -> "Tensor":
        """The tensor that this is, or is a window or a copy of."""
        return self.base.origin.original if self.base.origin else self.base

    def window(self, offset: int, shape: tuple[int, ...], first_sample: int = 0) -> "Tensor":
        """Some of the values, as they are stored."""
        return replace(
            self,
            shape=shape,
            order=None,
            whole=self.base,
            offset=self.offset + offset,
            first_sample=self.first_sample + first_sample,
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order) if self.order else self.shape
