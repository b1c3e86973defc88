"""A tensor before it has memory."""

import math
from dataclasses import dataclass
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

    @property
    def persistent(self) -> bool:
        """Whether tensors of this kind keep their values from one batch to the next."""
        return self in (TensorKind.WEIGHT, TensorKind.STATE, TensorKind.OPTIMIZER)


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    """Tensors compare by identity; the name is for people, and for files if it is persistent.

    `shape` is logical. If `per_sample`, its first axis is the planned batch, and a smaller batch
    takes a prefix of the bytes. `order` lists the logical axes from the outermost in memory to
    the innermost, where that is not their own order.
    """

    name: str
    node: str
    kind: TensorKind
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009 (a dtype is immutable)
    per_sample: bool = False
    order: tuple[int, ...] | None = None
    initializer: Initializer | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """The room that it takes in the arena, padding included."""
        return -(-self.size * self.dtype.itemsize // ALIGNMENT_BYTES) * ALIGNMENT_BYTES

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order) if self.order else self.shape
