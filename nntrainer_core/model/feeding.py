"""Batches from a producer, written straight into the arena."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import (
    Array,
    Batch,
    DataContext,
    Producer,
    calling,
    input_samples,
    label_samples,
    per_port,
    place_of,
    random_key,
)
from nntrainer_core.errors import Error, PluginError
from nntrainer_core.manager import Mode, Program
from nntrainer_core.model.learning import known_to_model, learn, scale_inputs
from nntrainer_core.model.runtime import Runtime


class Feed:
    """An open producer, and the mode whose buffers it fills."""

    def __init__(self, runtime: Runtime, producer: Producer, mode: Mode) -> None:
        self._runtime = runtime
        self._producer = producer
        self._mode = mode
        self._drops_last = runtime.description.settings.drop_last and mode != "predict"
        self._random_access = type(producer).read is not Producer.read
        with calling(producer, "length"):
            self.length = producer.length()
            if self._random_access and self.length is None:
                raise PluginError("gave None, but a producer with a read method needs a length")
        if self.length == 0:
            self._refuse_empty()

    @property
    def samples_per_epoch(self) -> int | None:
        if self.length is None or not self._drops_last:
            return self.length
        return self.length - self.length % self._runtime.plan.batch_size

    def batches(self, epoch: int = 0, *, shuffle: bool = False) -> Iterator[Program]:
        """Programs whose inputs and labels hold the next batch. The last may be smaller."""
        runtime, producer = self._runtime, self._producer
        key = random_key(runtime.clock.seed, "shuffle", epoch) if shuffle else None
        with calling(producer, "restart"):
            producer.restart(epoch)
        done = 0
        while True:
            # Looked up for each batch, because a callback may have planned the model again.
            room = runtime.plan.batch_size
            samples = self._read(done, room, key) if self._random_access else self._fill(done, room)
            if samples < room and self._drops_last and (done or samples):
                if done:
                    break
                raise Error(
                    f"the data has {samples} samples, and drop_last leaves none of them at a "
                    f"batch size of {room}",
                    place=place_of(producer),
                )
            if samples:
                yield runtime.program(self._mode, samples)
            done += samples
            if samples < room:
                break
        if not done:
            self._refuse_empty()

    def _read(self, done: int, room: int, shuffle_key: int | None) -> int:
        assert self.length is not None
        indices = np.arange(done, min(done + room, self.length), dtype=np.int64)
        if len(indices):
            if shuffle_key is not None:
                kernels.shuffled_indices(indices, done, self.length, shuffle_key)
            batch = _batch(self._runtime, self._mode, indices)
            with calling(self._producer, "read"):
                self._producer.read(indices, batch)
                _check(self._runtime, batch, len(batch), self._mode)
        return len(indices)

    def _fill(self, done: int, room: int) -> int:
        # A smaller batch is a prefix of the full one's buffers, so it need not be moved.
        batch = _batch(self._runtime, self._mode, range(done, done + room))
        with calling(self._producer, "fill"):
            samples = self._producer.fill(batch)
            if samples not in range(room + 1):
                raise PluginError(f"returned {samples!r}, but it must count samples, 0 to {room}")
            _check(self._runtime, batch, samples, self._mode)
        return int(samples)

    def _refuse_empty(self) -> None:
        if self._mode != "predict":
            raise Error("the data holds no samples", place=place_of(self._producer))


@contextmanager
def open_feed(runtime: Runtime, producer: Producer, mode: Mode, epochs: int = 1) -> Iterator[Feed]:
    runtime.require(mode)
    ports, producer = runtime.plan.ports, copy.copy(producer)
    ctx = DataContext(
        inputs=ports.inputs,
        labels=ports.labels,
        needs_labels=mode != "predict",
        input_file_order=ports.input_file_order,
        label_file_order=ports.label_file_order,
        seed=runtime.clock.seed,
        epochs=epochs,
        training=mode == "train",
        **known_to_model(runtime),
    )
    try:
        with calling(producer, "open"):
            producer.open(ctx)
        if ctx.training:
            learn(runtime, producer, ctx)
        yield Feed(runtime, producer, mode)
    finally:
        with calling(producer, "close"):
            producer.close()


def feed_one_batch(runtime: Runtime, x: Any, y: Any) -> Program:
    """The training program that holds x and y. A batch larger than planned is planned for."""
    runtime.require("train")
    ports = runtime.plan.ports
    inputs = list(map(input_samples, per_port(x, ports.inputs, "input"), ports.inputs))
    labels = list(
        map(label_samples, per_port(y, ports.labels, "label", len(inputs[0])), ports.labels)
    )
    counts = [len(array) for array in (*inputs, *labels)]
    if len(set(counts)) > 1 or not counts[0]:
        raise Error(
            f"the inputs and labels hold {counts} samples, but need the same number, at least 1"
        )
    if counts[0] > runtime.plan.batch_size:
        runtime.resize(counts[0])
    batch = _batch(runtime, "train", range(counts[0]))
    for i, array in enumerate(inputs):
        batch.set_input(array, i)
    for i, array in enumerate(labels):
        batch.set_label(array, i)
    _check(runtime, batch, len(batch), "train")
    return runtime.program("train", len(batch))


def _check(runtime: Runtime, batch: Batch, samples: int, mode: Mode) -> None:
    scale_inputs(runtime, batch.inputs, samples)
    batch.check_labels(samples)
    if mode == "train" and samples and (found := batch.not_finite(samples)):
        runtime.program(mode, samples).rehearse(found)


def _batch(runtime: Runtime, mode: Mode, sample_numbers: range | Array) -> Batch:
    program, ports = runtime.program(mode, len(sample_numbers)), runtime.plan.ports
    labels = list(zip(ports.labels, program.labels, strict=False))  # none for prediction
    return Batch(list(zip(ports.inputs, program.inputs, strict=True)), labels, sample_numbers)
