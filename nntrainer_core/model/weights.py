"""`model.weights`."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nntrainer_core.context import Array
from nntrainer_core.errors import Error, suggestion
from nntrainer_core.manager.indirect import is_narrow
from nntrainer_core.manager.pieces import copy_in_pieces
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.tensor import Tensor


class UnknownWeightError(Error, KeyError):
    """It is a KeyError too, as a mapping's `get` and `in` need."""


class Weights(Mapping[str, Array]):
    """Weights and running statistics as "layer/name", in the order of NNTrainer's files.

    Reading gives a read-only copy in the logical layout, and assigning copies in.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of those that are not frozen: all that training may change."""
        with self._runtime.entered():
            return self._runtime.plan.trainable

    @property
    def pretrained(self) -> tuple[str, ...]:
        """The names of those that start from a backbone, or from an imported network."""
        return tuple(name for name in self if name.lower() in self._runtime.provenance.pretrained)

    def frozen_hash(self) -> str:
        """A hash of the weights that do not train, made as an adapter's is. It copies none."""
        from nntrainer_core.model.adapters import base_hash

        with self._runtime.entered():
            return base_hash(self._runtime, set(self._runtime.plan.trainable))

    def __getitem__(self, name: str) -> Array:
        with self._runtime.entered():
            held = self._runtime.arena.source(self._find(name))
            copy_in_pieces(held, values := np.empty(held.shape, held.dtype))
        values.flags.writeable = False
        return values

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        with self._runtime.entered():
            weight = self._find(name)
            try:
                array = np.asarray(values, np.float32)
            except (TypeError, ValueError) as error:
                raise Error(
                    f"cannot set '{name}': it needs an array of numbers ({error})"
                ) from None
            if array.squeeze().shape != tuple(length for length in weight.shape if length != 1):
                raise Error(
                    f"cannot set '{name}': found {array.shape}, but it needs {weight.shape}"
                )
            # The arena may date from before an unfreezing, and would round the new values.
            planned, arena = self._runtime.plan.weights_by_name[name.lower()], self._runtime.arena
            if is_narrow(weight) and not is_narrow(planned):
                weight, arena = planned, self._runtime.training_arena
            copy_in_pieces(array.reshape(weight.shape), arena.target(weight))
            self._runtime.provenance.note_changed([weight.name])

    def __iter__(self) -> Iterator[str]:
        with self._runtime.entered():
            return iter([weight.name for weight in self._runtime.plan.weights])

    def __len__(self) -> int:
        with self._runtime.entered():
            return len(self._runtime.plan.weights)

    def __contains__(self, name: object) -> bool:
        with self._runtime.entered():
            return str(name).lower() in self._runtime.plan.weights_by_name

    def __repr__(self) -> str:
        return f"Weights({list(self)})"

    def _find(self, name: str) -> Tensor:
        by_name = self._runtime.arena.plan.weights_by_name
        if str(name).lower() not in by_name:
            raise UnknownWeightError(
                f"there is no weight '{name}'. {suggestion(str(name), by_name)}"
            )
        return by_name[name.lower()]
