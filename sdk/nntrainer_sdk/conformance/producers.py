"""The checks of producers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, compare
from nntrainer_sdk.conformance.common import COMMON, Rig

_COMPARED = 1000  # samples, from the start of an epoch
_ENDLESS = 200_000  # samples, for a stream that states no length
_BATCH = 4


class ProducerRig(Rig):
    """Samples are handled as rows: every input and then every label, flat."""

    @cached_property
    def inputs(self) -> list[nn.Port]:
        return _ports("input", self.case.example.input_shape)

    @cached_property
    def labels(self) -> list[nn.Port]:
        return _ports("label", self.case.example.label_shape)

    def has(self, method: str) -> bool:
        return getattr(self.case.cls, method) is not getattr(nn.Producer, method)

    def probe(self) -> None:
        with self.opened():
            pass

    @contextmanager
    def opened(self, *, needs_labels: bool = True) -> Iterator[nn.Producer]:
        producer = self.case.make()
        try:
            producer.open(
                nn.DataContext(
                    inputs=self.inputs,
                    labels=self.labels,
                    needs_labels=needs_labels,
                    input_file_order=range(len(self.inputs)),
                    label_file_order=range(len(self.labels)),
                    seed=0,
                    epochs=3,
                )
            )
            yield producer
        finally:
            producer.close()

    def take(
        self, producer: nn.Producer, numbers: nn.Array, *, with_labels: bool = True
    ) -> nn.Array:
        """One batch, in buffers of NaN: the samples with these numbers, or a stream's next."""
        size = len(numbers)

        def buffers(ports: list[nn.Port]) -> list[tuple[nn.Port, nn.Array]]:
            return [(p, np.full((size, *p.shape.sample), np.nan, np.float32)) for p in ports]

        batch = nn.Batch(buffers(self.inputs), buffers(self.labels * with_labels), numbers)
        arrays = [*batch.inputs, *batch.labels]
        if self.has("read"):
            producer.read(numbers, batch)
        elif (size := producer.fill(batch)) not in range(len(numbers) + 1):
            raise Broken(f"fill returned {size!r} for a batch of {len(numbers)}")
        return np.concatenate([a.reshape(len(a), -1)[:size] for a in arrays], axis=1)

    def rest(
        self, producer: nn.Producer, size: int = _BATCH, *, with_labels: bool = True
    ) -> nn.Array:
        """Batches in order, until the epoch ends or has given as many samples as are compared."""
        end = producer.length() if self.has("read") else _COMPARED
        if end is None:
            raise Broken("it has a read method, but length() is None")
        parts, end = [], min(end, _COMPARED)
        for start in range(0, end, size):
            numbers = np.arange(start, min(start + size, end))
            parts.append(self.take(producer, numbers, with_labels=with_labels))
            if len(parts[-1]) < size:
                break
        if not sum(map(len, parts)):
            raise Broken("the epoch has no samples")
        return np.concatenate(parts)

    def epoch(self, number: int = 0, size: int = _BATCH, *, with_labels: bool = True) -> nn.Array:
        """An epoch of a producer that has just been opened."""
        with self.opened(needs_labels=with_labels) as producer:
            producer.restart(number)
            return self.rest(producer, size, with_labels=with_labels)


def _ports(name: str, shapes: object) -> list[nn.Port]:
    parsed = nn.Layer(input_shape=shapes).input_shape
    return [nn.Port(f"{name}{i}", shape.replace(batch=_BATCH)) for i, shape in enumerate(parsed)]


def _compare(found: nn.Array, expected: nn.Array, situation: str) -> None:
    if len(found) != len(expected):
        raise Broken(f"{situation}, there are {len(found)} samples, not {len(expected)}")
    compare({"the data [sample, value]": found}, {"the data [sample, value]": expected}, situation)


PRODUCER_CHECKS = Checks[ProducerRig](*COMMON)


@PRODUCER_CHECKS.add(
    "setting the 1 of a one-hot label without clearing the rest (use batch.set_label), or "
    "rebinding a name where it should write into the array"
)
def fills_buffers(rig: ProducerRig) -> None:
    """Every value of every input and label is written, whatever the buffers held."""
    rows = rig.epoch()
    if (left := np.isnan(rows)).any():
        row, column = divmod(int(left.argmax()), rows.shape[1])
        owners = [p.name for p in (*rig.inputs, *rig.labels) for _ in range(p.shape.sample_size)]
        raise Broken(
            f"{left.sum()} of {left.size} values are still NaN, the first in {owners[column]} of "
            f"sample {row}"
        )


@PRODUCER_CHECKS.add(
    "counting batches instead of samples, dropping the last, smaller batch, or starting again "
    "without being restarted",
    when=lambda rig: not rig.has("read"),
)
def length(rig: ProducerRig) -> None:
    """A stream's epoch ends, after as many samples as it states."""
    for size in (4, 7, 256):
        with rig.opened() as producer:
            stated, found, taken = producer.length(), 0, size
            limit = _ENDLESS if stated is None else stated
            if limit > _COMPARED and size < 256:
                continue
            producer.restart(0)
            while taken == size and found <= limit:
                found += (taken := len(rig.take(producer, np.arange(found, found + size))))
        if found > limit:
            raise Broken(f"the epoch has not ended after {limit:,} samples")
        if stated not in (None, found):
            raise Broken(f"length() is {stated}, but batches of {size} give {found} samples")


@PRODUCER_CHECKS.add(
    "a read that ignores or sorts its indices, or a stream that loses or repeats a sample where "
    "one batch ends and the next begins"
)
def each_sample_once(rig: ProducerRig) -> None:
    """An epoch holds the same samples, once each, in any order and at any batch size."""
    expected = rig.epoch(size=1)
    for size in (_BATCH, 7, len(expected)):
        _compare(rig.epoch(size=size), expected, f"in batches of {size} instead of 1")
    if rig.has("read"):
        order = np.random.default_rng(0).permutation(len(expected))
        with rig.opened() as producer:
            producer.restart(0)
            _compare(rig.take(producer, order.copy()), expected[order], "read in shuffled order")
    if len(expected) > 1 and (expected == expected[0]).all():
        raise Broken(f"its {len(expected)} samples are all the same")


@PRODUCER_CHECKS.add(
    "a position that restart does not reset, or randomness that is not seeded from ctx.seed and "
    "the epoch"
)
def restarts(rig: ProducerRig) -> None:
    """After `restart(n)` it gives epoch n, whatever it gave before."""
    with rig.opened() as producer:
        producer.restart(0)
        rig.take(producer, np.arange(1))
        for number, situation in (0, "in the middle of an epoch"), (1, "after a whole epoch"):
            producer.restart(number)
            _compare(rig.rest(producer), rig.epoch(number), f"restarted {situation}")


@PRODUCER_CHECKS.add(
    "a position that leaves out part of the state, or that counts samples read ahead",
    when=lambda rig: rig.has("tell") or rig.has("seek"),
)
def restores_position(rig: ProducerRig) -> None:
    """A new producer goes on from a position that `tell` gave, after a trip through JSON."""
    expected = rig.epoch(1)
    for done in sorted({0, 1, len(expected) // 2, len(expected) - 1} - {len(expected)}):
        with rig.opened() as producer:
            producer.restart(1)
            if done:
                rig.take(producer, np.arange(done))
            position = json.loads(json.dumps(producer.tell()))
        with rig.opened() as producer:
            producer.restart(1)
            producer.seek(position)
            found = rig.rest(producer)[: _COMPARED - done]
            _compare(found, expected[done:], f"from the position after {done} samples")


@PRODUCER_CHECKS.add("writing batch.labels[0] when the list is empty; look at ctx.needs_labels")
def without_labels(rig: ProducerRig) -> None:
    """For prediction, where a batch has no labels, it gives the same inputs."""
    found = rig.epoch(with_labels=False)
    _compare(found, rig.epoch()[:, : found.shape[1]], "without labels")
