"""Batches whose features are computed once, and looked up from then on.

A kernel may round a short batch otherwise than a full one. So that a feature never depends on when
it was computed, and a resume stays exact, each sample always has the batch size that it has in the
first epoch: those of that epoch's short batch stay together, and any other batch is filled up.
"""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.manager import Program
from nntrainer_core.manager.halves import Back, Front, Halves, sample_bytes
from nntrainer_core.model.feature_rows import Rows
from nntrainer_core.model.feeding import Feed
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.tensor import Tensor

# If not all samples have a row, these batches of rows do for the others: one for the short batch,
# and a ring of two, since computing runs ahead of use by less than a batch.
SPARE_BATCHES = 3
_BLOCK_SAMPLES = 4096
_STAMP = np.dtype(np.uint32)


def column_bytes(halves: Halves) -> list[int]:
    """A sample's row: its features, and a stamp that says whether they are current."""
    return [*map(sample_bytes, halves.features), _STAMP.itemsize]


class Shelf:
    """One data set's features under one plan. Its first `kept` samples have rows of their own."""

    def __init__(self, runtime: Runtime, halves: Halves, rows: Rows, kept: int) -> None:
        self.halves, self.kept = halves, kept
        self.drawn: set[str] = set()  # nodes of the front that have turned out to be random
        self._runtime, self._arena, self._rows = runtime, runtime.training_arena, rows
        self._stamp = 1
        self._fronts: dict[int, Front] = {}
        self._backs: dict[int, Back] = {}
        # The programs refer to these and not to the shelf, whose memory so goes as soon as it does.
        self._at_hand = at_hand = [np.empty(0, np.int64)]
        columns = {feature: i for i, feature in enumerate(halves.features)}

        def store(feature: Tensor, values: Array, first: int) -> None:
            own = at_hand[0][first : first + len(values)]
            rows.put(columns[feature], own, values[: len(own)])

        def load(feature: Tensor, out: Array, first: int) -> None:
            rows.get(columns[feature], at_hand[0][first : first + len(out)], out)

        self._store, self._load = store, load

    def forget(self) -> None:
        self._stamp += 1

    def holds(self, rows: Array) -> Array:
        stamps = np.empty((len(rows), _STAMP.itemsize), np.uint8)
        self._rows.get(len(self.halves.features), rows, stamps)
        held: Array = stamps.view(_STAMP)[:, 0] == self._stamp
        return held

    def compute(self, rows: Array, batch_size: int) -> None:
        """From the samples that the arena's inputs hold, one for each row."""
        if batch_size not in self._fronts:
            self._fronts[batch_size] = Front(self._arena, self.halves, batch_size, self._store)
        front, self._at_hand[0] = self._fronts[batch_size], rows
        for array in front.inputs:
            array[len(rows) :] = array[0].copy()
        front.run()
        self.drawn |= front.drawn
        stamps = np.full((len(rows), 1), self._stamp, _STAMP).view(np.uint8)
        self._rows.put(len(self.halves.features), rows, stamps)

    def program(self, rows: Array) -> Program:
        if (samples := len(rows)) not in self._backs:
            clock, firsts = self._runtime.clock, self._runtime.progress.first_iterations
            self._backs[samples] = Back(
                self._arena, self.halves, samples, clock, firsts, self._load
            )
        self._at_hand[0] = rows
        return self._backs[samples]


class CachedFeed:
    """A feed's shortcut. `refresh` may change `shelf`, and says if anything changed."""

    def __init__(self, runtime: Runtime, feed: Feed, refresh: Callable[[], bool]) -> None:
        self.feed, self.length = feed, feed.length or 0
        self.shelf: Shelf | None = None
        self._runtime, self._refresh = runtime, refresh
        self._revision: object = None

    def batches(
        self, epoch: int, shuffle: bool, start: int
    ) -> Generator[Program, None, int | None]:
        self._refresh()
        if not (self.shelf and self._has_known_samples(epoch)):
            return start
        while self.shelf and start < (total := self.feed.samples_per_epoch or 0):
            start = yield from self._block(epoch, shuffle, start, total)
        return None if self.shelf and start else start

    def _has_known_samples(self, epoch: int) -> bool:
        self.feed.restart(epoch)
        before, self._revision = self._revision, self.feed.revision()
        if self.shelf and before != self._revision:
            self.shelf.forget()
        return self._revision is not None

    def _block(
        self, epoch: int, shuffle: bool, start: int, total: int
    ) -> Generator[Program, None, int]:
        """Some batches from `start` on. It returns how far it came before anything changed."""
        assert self.shelf is not None
        size, kept = self._runtime.plan.batch_size, self.shelf.kept
        stop = min(start + max(_BLOCK_SAMPLES // size, 1) * size, total)
        places = self.feed.places(epoch, shuffle, start, stop)
        rows, missing = places.copy(), places >= kept
        missing[~missing] = ~self.shelf.holds(places[~missing])
        if missing.any():
            short = np.sort(self.feed.places(0, shuffle, total - total % size, total))
            short_rows = np.where(short < kept, short, kept + np.arange(len(short)))
            in_short = np.isin(places, short)
            rows[in_short] = short_rows[np.searchsorted(short, places[in_short])]
            missing &= ~in_short
            passing = missing & (places >= kept)
            rows[passing] = kept + size + np.arange(passing.sum()) % (2 * size)
            if not self.shelf.holds(rows[in_short]).all():
                list(self._computing(epoch, short, short_rows, len(short)))

        with closing(self._computing(epoch, places[missing], rows[missing], size)) as computing:
            ahead = 0
            for at in range(0, len(places), size):
                if self.feed.before_batch:
                    self.feed.before_batch()
                if self._refresh():
                    return start + at
                ahead -= int(np.count_nonzero(missing[at : at + size]))
                if ahead < 0:
                    ahead += next(computing)
                    if self._refresh():
                        return start + at
                yield self.shelf.program(rows[at : at + size])
        return stop

    def _computing(
        self, epoch: int, places: Array, rows: Array, batch_size: int
    ) -> Generator[int, None, None]:
        """Each step computes one batch, and gives the number of its samples."""
        with closing(self.feed.part(places).batches(epoch)) as batches:
            for program in batches:
                assert self.shelf is not None
                self.shelf.compute(rows[: program.samples], batch_size)
                rows = rows[program.samples :]
                yield program.samples
