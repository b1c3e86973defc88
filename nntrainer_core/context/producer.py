"""The base class of data producers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nntrainer_core.context.arrays import Array
from nntrainer_core.context.batch import Batch
from nntrainer_core.context.contract import Port
from nntrainer_core.context.plugin import Plugin
from nntrainer_core.context.properties import prop
from nntrainer_core.errors import PluginError


def _none_held_out(indices: Array, length: int) -> Array:
    return np.zeros(len(indices), bool)


@dataclass
class Offer:
    """What a producer has passed to `DataContext.remember`."""

    class_names: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    standardize: dict[int, Array] = field(default_factory=dict)
    pixels: set[int] = field(default_factory=set)


@dataclass(frozen=True, kw_only=True)
class DataContext:
    """What a model wants from a producer.

    `labels` always lists the model's labels, so that a file's records can be measured, but the
    batches have none unless `needs_labels`. NNTrainer's files hold inputs and labels in an order
    of their own: the `file_order` fields list the indexes into `inputs` and `labels` in it.

    `held_out(indices, length)` is true for those of `length` samples that a validation split takes
    from training, and that should not count in anything learned from the data.

    `class_names` and `notes` are what the model remembers of its training set. Where they say
    something, a producer follows them, so that all of a model's data is read alike.
    """

    inputs: Sequence[Port]
    labels: Sequence[Port]
    needs_labels: bool
    input_file_order: Sequence[int]
    label_file_order: Sequence[int]
    seed: int
    epochs: int  # how many passes will be made
    threads: int = 1  # for the kernels that it calls
    held_out: Callable[[Array, int], Array] = _none_held_out
    training: bool = True  # whether this is the training set
    class_names: tuple[str, ...] | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    offered: Offer = field(default_factory=Offer, repr=False)

    def remember(
        self,
        *,
        class_names: Iterable[str] = (),
        notes: Mapping[str, Any] | None = None,
        standardize: Mapping[int, ArrayLike] | None = None,
        pixels: Iterable[int] = (),
    ) -> None:
        """In `open`, offer the model what it should keep and save.

        It is taken only from a training set, and only where the model has nothing yet.

        class_names  of the first output, in the order of their numbers
        notes        anything that JSON can hold, under a key of the producer's own
        standardize  for an input's index, booleans that broadcast against its sample. The core
                     measures a mean and a deviation for each true one, and scales all data by them
        pixels       the indexes of inputs that run from 0 to 1, for which bytes mean 0 to 255
        """
        offered = self.offered
        offered.class_names = tuple(class_names) or offered.class_names
        offered.notes |= notes or {}
        offered.standardize |= {i: np.array(v, bool) for i, v in (standardize or {}).items()}
        offered.pixels.update(pixels)


class Producer(Plugin):
    """Fills the buffers that it is given.

    One with random access has `length` and `read`, and the core shuffles for it. A stream has
    `restart` and `fill` instead. Each run works on a fresh copy of the producer, between `open`
    and `close`, so files and positions may be kept on `self`.

    `read`, `fill` and `tell` are called from another thread, one at a time. A producer that must
    run in the caller's, or is too quick to gain from another, sets `buffer_size = 0`.
    """

    plugin_kind: ClassVar[str] = "producer"
    plugin_group: ClassVar[str] = "nntrainer.producers"

    buffer_size: int = prop(
        default=1,
        at_least=0,
        at_most=1024,
        help="Batches that a thread reads ahead, into the arena. With 0 there is no thread.",
    )

    def open(self, ctx: DataContext) -> None:
        """Check the data against the model. `close` is called even if this raises."""

    def length(self) -> int | None:
        """Samples in an epoch, if that is known."""
        return None

    def read(self, indices: Array, batch: Batch) -> None:
        """Put sample `indices[i]` into row i of the batch."""
        raise NotImplementedError

    def revision(self) -> object:
        """Optional, with `read`: a value that stays equal for as long as the samples do.

        It is asked for before each epoch. With None, nothing that is made from a sample is cached.
        """
        return None

    def restart(self, epoch: int) -> None:
        """Go to the start of an epoch, counted from 0. It is called before the first one too."""

    def fill(self, batch: Batch) -> int:
        """Put the next samples into the batch, and say how many. Fewer than fit ends the epoch."""
        raise PluginError("is missing: a producer needs it, or else length and read")

    def tell(self) -> Any:
        """Optional, for a stream: its position in the epoch, as anything that JSON can hold."""
        raise NotImplementedError

    def seek(self, position: Any) -> None:
        """Go to what `tell` gave, maybe in another process. It follows that epoch's `restart`."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of files and threads."""
