"""What a layer sees while it runs: NumPy views of the arena."""

from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from numpy.typing import NDArray

from nntrainer_core import kernels
from nntrainer_core.context.randomness import random_key
from nntrainer_core.errors import Error
from nntrainer_core.tensor import Layout, Shape

Array: TypeAlias = NDArray[Any]


@dataclass
class Clock:
    """What changes from one batch to the next, shared by all the contexts of a model."""

    seed: int = 0
    iteration: int = 0
    rate: float = 0.0


class Unavailable:
    """Stands where a phase has no array. Any use of it is an error that says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Error(self.reason)

    __getattr__ = __getitem__ = __setitem__ = __len__ = __iter__ = __neg__ = __abs__ = _refuse
    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


@dataclass(slots=True, frozen=True, kw_only=True, eq=False, repr=False)
class RunContext:
    """The arrays of one phase of one node. Those that the phase only reads are read-only.

    Inputs, outputs and their derivatives are contiguous, in `layout`, and as long as the batch at
    hand. The singular names mean the first of each. An entry of `input_grads` or `grads` that
    nobody needs is None. The context is frozen so that `ctx.output = y`, which would write
    nothing into the arena, is an error: write `ctx.output[...] = y`.
    """

    name: str
    training: bool
    threads: int
    layout: Layout
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    input_grads: tuple[Array | None, ...]
    output_grads: tuple[Array, ...]
    labels: tuple[Array, ...]
    loss: Array
    weights: dict[str, Array]
    grads: dict[str, Any]
    states: dict[str, Array]
    tensors: dict[str, Array]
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

    @property
    def input(self) -> Array:
        return self.inputs[0]

    @property
    def output(self) -> Array:
        return self.outputs[0]

    @property
    def input_grad(self) -> Any:
        """An array. It can be None only in `backward`, or where there are several inputs."""
        return self.input_grads[0]

    @property
    def output_grad(self) -> Array:
        return self.output_grads[0]

    @property
    def label(self) -> Array:
        return self.labels[0]

    def random_key(self, stream: int = 0) -> int:
        """A key for this seed, iteration and node, the same in every phase of the step."""
        return random_key(self._clock.seed, self._clock.iteration, self.name, stream)

    def random_uniform(self, out: Array, stream: int = 0) -> None:
        """Fill a per-sample float32 array from [0, 1), the same in every phase of the step."""
        offset = self.first_sample * out[0].size
        kernels.random_uniform(out, 0.0, 1.0, self.random_key(stream), offset, threads=self.threads)
