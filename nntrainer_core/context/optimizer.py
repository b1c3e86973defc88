"""The base classes of optimizers and learning-rate schedulers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike

from nntrainer_core.context.arrays import Array, ArrayDict, HoldsArrays
from nntrainer_core.context.clock import Clock
from nntrainer_core.context.init_context import check_new_name, checked_dtype
from nntrainer_core.context.plugin import Computing, Plugin
from nntrainer_core.context.properties import prop
from nntrainer_core.errors import PluginError
from nntrainer_core.kernels.recording import varying
from nntrainer_core.tensor import Tensor, TensorKind, checked_axes, initializer


class OptimizerInitContext:
    """Takes an optimizer's requests for one weight, called `name`, of logical shape `shape`."""

    def __init__(self, weight: Tensor, threads: int) -> None:
        self._weight = weight
        self.name = weight.name
        self.shape = weight.shape
        self.threads = threads
        self.states: dict[str, Tensor] = {}
        self.tensors: dict[str, Tensor] = {}
        self.elementwise = False
        self.ignores_zeros = False

    def request_state(
        self, name: str, shape: Sequence[int] | None = None, *, init: float = 0.0
    ) -> None:
        """Ask for `ctx.states[name]`, kept between steps and saved. By default like the weight."""
        check_new_name(name, self.states)
        axes = self.shape if shape is None else checked_axes(shape)
        self.states[name] = Tensor(
            f"{self.name}:{name}",
            self._weight.node,
            TensorKind.OPTIMIZER,
            axes,
            order=self._weight.order if shape is None else None,
            initializer=initializer(init, axes),
        )

    def request_tensor(
        self, name: str, shape: Sequence[int] | None = None, *, dtype: DTypeLike = np.float32
    ) -> None:
        """Ask for `ctx.tensors[name]`: scratch for one update. By default like the weight."""
        check_new_name(name, self.tensors)
        self.tensors[name] = Tensor(
            f"{self.name}:{name}",
            self._weight.node,
            TensorKind.SCRATCH,
            self.shape if shape is None else checked_axes(shape),
            checked_dtype(dtype),
            order=self._weight.order if shape is None else None,
        )

    def declare(
        self, *, elementwise: bool | None = None, ignores_zeros: bool | None = None
    ) -> None:
        """Make promises that let the core spend less. It may use them or not.

        elementwise    each value is updated on its own. The arrays are then flat and contiguous,
                       and may hold any part of the weight, in several calls for one step.
                       Otherwise they have the weight's logical shape, and may be strided.
        ignores_zeros  a gradient of 0 changes neither that value nor its states, so the rows that a
                       row-sparse gradient leaves out may be skipped
        """
        if elementwise is not None:
            self.elementwise = elementwise
        if ignores_zeros is not None:
            self.ignores_zeros = ignores_zeros


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class UpdateContext(HoldsArrays):
    """The arrays of one weight's update. `grad` may be overwritten."""

    name: str
    threads: int
    weight: Array
    grad: Array
    states: ArrayDict
    tensors: ArrayDict
    _clock: Clock
    _first_iteration: int
    _counts: Array | None = None  # starts with the updates made, where some batches make none
    _rate_factor: float = 1.0

    @property
    def rate(self) -> float:
        """The learning rate of this step, from the scheduler, times the weight's own factor."""
        return varying(self._clock.current_rate, self._rate_factor)

    @property
    def step(self) -> int:
        """Counts this weight's updates from 1. It starts again when the weight is unfrozen."""
        if self._counts is not None:
            return cast(int, varying(self._counts.item, 0))
        return varying(self._clock.steps_from, self._first_iteration)

    def timed(self, name: str) -> AbstractContextManager[None]:
        """Show a `with` block in the profile, under this weight. Otherwise it does nothing."""
        return self._clock.timed(self.name, name)


class Optimizer(Computing):
    """Updates one weight at a time. Whatever it remembers lives in requested states."""

    plugin_kind: ClassVar[str] = "optimizer"
    plugin_group: ClassVar[str] = "nntrainer.optimizers"

    # True if it has a decay of its own, so that layers' weight_decay and bias_decay are skipped.
    replaces_decay: ClassVar[bool] = False

    learning_rate: float = prop(default=1e-3, at_least=0, help="Used if there is no scheduler.")
    decay_rate: float | None = prop(
        default=None, above=0, help="With decay_steps, selects the exponential scheduler."
    )
    decay_steps: int | None = prop(
        default=None, at_least=1, help="Steps over which the rate falls by decay_rate."
    )

    def finalize(self, ctx: OptimizerInitContext) -> None:
        """Request what one weight needs. It runs on a fresh copy of the optimizer for each."""

    def update(self, ctx: UpdateContext) -> None:
        """Change `ctx.weight` in place."""
        raise PluginError("is missing")


class Scheduler(Plugin):
    """Gives the learning rate as a function of the iteration alone, so that a resume is exact."""

    plugin_kind: ClassVar[str] = "scheduler"
    plugin_group: ClassVar[str] = "nntrainer.schedulers"

    def rate(self, iteration: int) -> float:
        """The rate for a training step. `iteration` counts updates from 0, across epochs."""
        raise PluginError("is missing")
