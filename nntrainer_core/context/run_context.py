"""What a layer sees while it runs: NumPy views of the arena."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from nntrainer_core import kernels
from nntrainer_core.context.arrays import Array, ArrayDict, ArrayTuple, HoldsArrays
from nntrainer_core.context.clock import Clock
from nntrainer_core.kernels.recording import varying
from nntrainer_core.tensor import Layout, Shape


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class RunContext(HoldsArrays):
    """The arrays of one phase of one node. Those that the phase only reads are read-only.

    Inputs, outputs and their derivatives are contiguous, in `layout`, and as long as the batch at
    hand. The singular names mean the first of each. An entry of `input_grads` or `grads` that
    nobody needs is None. Assigning to an array copies into it.
    """

    name: str
    training: bool
    threads: int
    layout: Layout
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    inputs: ArrayTuple
    outputs: ArrayTuple
    input_grads: ArrayTuple
    output_grads: ArrayTuple
    labels: ArrayTuple
    input: Array
    output: Array
    input_grad: Any  # None only in `backward`, or where there are several inputs
    output_grad: Array
    label: Array
    loss: Array
    weights: ArrayDict
    grads: ArrayDict
    grad_rows: ArrayDict  # for the weights declared row_sparse
    grad_parts: Mapping[str, slice]  # for those in gradient_parts: the rows that `grads` holds
    states: ArrayDict
    tensors: ArrayDict
    scratch: Array
    # The row of the whole batch at which these arrays start. Random values are keyed by it.
    first_sample: int
    _clock: Clock

    @property
    def input_shape(self) -> Shape:
        return self.input_shapes[0]

    @property
    def output_shape(self) -> Shape:
        return self.output_shapes[0]

    def random_key(self, stream: int = 0) -> int:
        """A key for this seed, iteration and node, the same in every phase of the step."""
        return varying(self._clock.random_key, self.name, stream)

    def random_uniform(self, out: Array, stream: int = 0) -> None:
        """Fill a per-sample float32 array from [0, 1), the same in every phase of the step."""
        offset = self.first_sample * out[0].size
        kernels.random_uniform(out, 0.0, 1.0, self.random_key(stream), offset, threads=self.threads)

    def timed(self, name: str) -> AbstractContextManager[None]:
        """Show a `with` block in the profile, under this node. Otherwise it does nothing."""
        return self._clock.timed(self.name, name)
