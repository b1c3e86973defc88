"""Batches from a producer, written straight into the arena."""

import copy
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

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
from nntrainer_core.model.learning import (
    check_fit,
    known_to_model,
    learn,
    scale_inputs,
    scale_lone_batch,
)
from nntrainer_core.model.reading import Buffers, Mark, Reader, checksum, has_random_access
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.splitting import Split

if TYPE_CHECKING:
    from nntrainer_core.model.batch_queue import BatchQueue

_LARGEST = float(np.finfo(np.float32).max)
_CHECKED_SAMPLES = 8  # checkpoints depend on it, and on which they are

# Given the epoch, whether it is shuffled, and a start, it serves batches without the producer. It
# returns where reading has to take over, or None at the epoch's end.
Shortcut = Callable[[int, bool, int], Generator[Program, None, int | None]]


class Feed:
    """An open producer, and the mode whose buffers it fills.

    With `split`, training gets the samples that the validation split leaves, and evaluation the
    others.
    """

    def __init__(
        self, runtime: Runtime, producer: Producer, mode: Mode, *, split: bool = False
    ) -> None:
        self._runtime = runtime
        self._producer = producer
        self._mode = mode
        self._drops_last = runtime.description.settings.drop_last and mode != "predict"
        self._random_access = has_random_access(producer)
        self._select: Callable[[Array], Array] | None = None
        self._queue: BatchQueue | None = None
        self._is_new = True  # until a batch has been scaled
        self.mark: Mark | None = None  # the last that lies within the batches given so far
        self.checksum: int | None = None
        self.before_batch: Callable[[], None] | None = None
        self.shortcut: Shortcut | None = None
        with calling(producer, "length"):
            self.length = producer.length()
            if self._random_access and self.length is None:
                raise PluginError("gave None, but a producer with a read method needs a length")
        if self.length == 0:
            self._refuse_empty()
        if split:
            self._take_part()

    @property
    def samples_per_epoch(self) -> int | None:
        if self.length is None or not self._drops_last:
            return self.length
        return self.length - self.length % self._runtime.plan.batch_size

    def held_out(self) -> "Feed":
        """The validation split of the same producer. Whoever asks for it closes it."""
        return Feed(self._runtime, self._producer, "evaluate", split=True)

    def part(self, places: Array) -> "Feed":
        """Just the samples at these places, in this order. Whoever asks for it closes it."""
        numbers = self._select(places) if self._select else places
        part = Feed(self._runtime, self._producer, self._mode)
        part.length, part._select, part._drops_last = len(numbers), numbers.__getitem__, False
        part._is_new, self._is_new = self._is_new, False
        return part

    def places(self, epoch: int, shuffle: bool, start: int, stop: int) -> Array:
        """Part of an epoch's order, before any split maps it to the producer's numbers."""
        return self._places(self._shuffle_key(epoch, shuffle), start, stop)

    def restart(self, epoch: int) -> None:
        with calling(self._producer, "restart"):
            self._producer.restart(epoch)

    def revision(self) -> object:
        """It stays equal for as long as the samples do. None if the producer cannot say."""
        if not (self._random_access and _has_revision(type(self._producer))):
            return None
        with calling(self._producer, "revision"):
            return self._producer.revision()

    def take_checksum(self) -> None:
        """Of a few samples, by which a checkpoint knows its data in another process.

        A revision cannot serve, as a file's changes when it is copied. Only a producer that has
        one gives the same sample twice.
        """
        if self._random_access and self.length and _has_revision(type(self._producer)):
            count = min(self.length, _CHECKED_SAMPLES)
            places = np.arange(count, dtype=np.int64) * (self.length - 1) // max(count - 1, 1)
            numbers = self._select(places) if self._select else places
            with suppress(Exception):  # a bad sample is reported in its turn, with the run saved
                self.restart(0)
                self.checksum = checksum(self._producer, self._runtime.plan.ports, numbers)

    def batches(
        self, epoch: int = 0, *, shuffle: bool = False, start: int = 0, mark: Mark | None = None
    ) -> Generator[Program, None, None]:
        """Programs whose inputs and labels hold the next batch. The last may be smaller.

        `start` and `mark` are how far an earlier pass over this epoch came.
        """
        if self.shortcut:
            if (rest := (yield from self.shortcut(epoch, shuffle, start))) is None:
                return
            start = rest
        runtime, mode, length = self._runtime, self._mode, self.length
        source, done, bound = self._begin(epoch, shuffle, start, mark), start, None
        try:
            while True:
                if self.before_batch:
                    self.before_batch()
                # A callback may have planned the model again, or loaded another file's scaling.
                settings = runtime.description.settings
                wanted = room = settings.batch_size
                if length is not None and (self._random_access or self._drops_last):
                    wanted = min(room, length - done)
                    if wanted <= 0 or (wanted < room and self._drops(wanted, done)):
                        break
                # A smaller batch is a prefix of the full one's buffers, so it need not be moved.
                program = runtime.program(mode, wanted)
                if program is not bound:
                    bound, buffers = program, _buffers(runtime, program)
                    is_sound = _quick_check(buffers, mode, runtime.plan.threads)
                numbers, mark = source.read(buffers)
                samples, self.mark = len(numbers), mark or self.mark
                if not samples or (samples < room and self._drops(samples, done)):
                    break
                if scaling := settings.input_scaling:
                    if settings is not runtime.fitting_settings:
                        check_fit(runtime, settings)
                    scale_inputs(runtime, scaling, program.inputs, samples, is_new=self._is_new)
                    self._is_new = False
                if samples < wanted or not is_sound():
                    with calling(self._producer, "read" if self._random_access else "fill"):
                        _check(runtime, buffers.batch(numbers), samples, mode)
                yield program if samples == wanted else runtime.program(mode, samples)
                done += samples
                if samples < room:
                    break
        finally:
            self.close()
        if not done:
            self._refuse_empty()

    def close(self) -> None:
        """End the pass in progress, and with it any thread."""
        if self._queue:
            self._queue.halt(keep=False)
            self._queue = None

    def _begin(
        self, epoch: int, shuffle: bool, start: int, mark: Mark | None
    ) -> "Reader | BatchQueue":
        runtime, producer = self._runtime, self._producer
        order = (
            partial(self._order, self._shuffle_key(epoch, shuffle)) if self._random_access else None
        )
        tells = self._mode == "train" and not order and type(producer).tell is not Producer.tell
        reader, self.mark = Reader(producer, self.length, order, tells=tells), mark
        self.restart(epoch)
        if start:
            program = runtime.program(self._mode, runtime.plan.batch_size)
            reader.skip(start, mark, _buffers(runtime, program))
            if reader.done < start:
                warnings.warn(
                    f"epoch {epoch + 1} had reached sample {start}, but the data now ends after "
                    f"{reader.done}, so that epoch is over",
                    stacklevel=1,
                )
        if not (producer.buffer_size and runtime.plan.queued_batches):
            return reader
        from nntrainer_core.model.batch_queue import BatchQueue

        self._queue = BatchQueue(runtime, reader, producer.buffer_size, self._drops_last)
        return self._queue

    def _shuffle_key(self, epoch: int, shuffle: bool) -> int | None:
        return random_key(self._runtime.clock.seed, "shuffle", epoch) if shuffle else None

    def _order(self, shuffle_key: int | None, start: int, stop: int) -> Array:
        places = self._places(shuffle_key, start, stop)
        return self._select(places) if self._select else places

    def _places(self, shuffle_key: int | None, start: int, stop: int) -> Array:
        assert self.length is not None
        places = np.arange(start, stop, dtype=np.int64)
        if shuffle_key is not None and start < stop:
            kernels.shuffled_indices(places, start, self.length, shuffle_key)
        return places

    def _take_part(self) -> None:
        if not self._random_access or self.length is None or self.length < 2:
            found = "has one sample" if self._random_access else "can only be read in order"
            raise Error(
                f"the training data {found}, so it cannot be split. Give a valid_set instead.",
                key="validation_split",
                place=place_of(self._runtime.description.settings),
            )
        split = _split(self._runtime, self.length)
        if self._mode == "train":
            self.length, self._select = split.length - split.held, split.training
        else:
            self.length, self._select = split.held, split.validation

    def _drops(self, samples: int, done: int) -> bool:
        """Whether a last, smaller batch is left out."""
        if self._drops_last and not done:
            raise Error(
                f"the data has {samples} samples, and drop_last leaves none of them at a "
                f"batch size of {self._runtime.plan.batch_size}",
                place=place_of(self._producer),
            )
        return self._drops_last

    def _refuse_empty(self) -> None:
        if self._mode != "predict":
            raise Error("the data holds no samples", place=place_of(self._producer))


@contextmanager
def open_feed(
    runtime: Runtime, producer: Producer, mode: Mode, epochs: int = 1, *, split: bool = False
) -> Iterator[Feed]:
    def held_out(indices: Array, length: int) -> Array:
        if not split:
            return np.zeros(len(indices), bool)
        return _split(runtime, length).holds_out(np.asarray(indices, np.int64))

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
        threads=1 if producer.buffer_size else runtime.plan.threads,  # or a step has the others
        held_out=held_out,
        training=mode == "train",
        **known_to_model(runtime),
    )
    try:
        with calling(producer, "open"):
            producer.open(ctx)
        if ctx.training:
            learn(runtime, producer, ctx, held_out if split else None)
        with closing(Feed(runtime, producer, mode, split=split)) as feed:
            yield feed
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
    batch = _buffers(runtime, runtime.program("train", counts[0])).batch(range(counts[0]))
    for i, array in enumerate(inputs):
        batch.set_input(array, i)
    for i, array in enumerate(labels):
        batch.set_label(array, i)
    scale_lone_batch(runtime, batch.inputs, len(batch), "train")
    _check(runtime, batch, len(batch), "train")
    return runtime.program("train", len(batch))


def _check(runtime: Runtime, batch: Batch, samples: int, mode: Mode) -> None:
    batch.check_labels(samples)
    if mode == "train" and samples and (found := batch.not_finite(samples)):
        runtime.program(mode, samples).rehearse(found)


def _quick_check(buffers: Buffers, mode: Mode, threads: int) -> Callable[[], bool]:
    """A test, bound once, that passes only batches in which `_check` would find nothing."""
    ranges = [(array, port.bounds) for port, array in buffers.labels if port.bounds]
    ranges += [(array, (-_LARGEST, _LARGEST)) for _, array in buffers.inputs if mode == "train"]
    if any(array.dtype != np.float32 for array, _ in ranges):
        return lambda: False
    tests = [kernels.range_test(array, *bounds, threads=threads) for array, bounds in ranges]

    def passes() -> bool:
        for test in tests:  # noqa: SIM110 (a generator would cost each batch a microsecond or two)
            if not test():
                return False
        return True

    return passes


def _buffers(runtime: Runtime, program: Program) -> Buffers:
    ports = runtime.plan.ports
    labels = list(zip(ports.labels, program.labels, strict=False))  # none for prediction
    return Buffers(list(zip(ports.inputs, program.inputs, strict=True)), labels)


def _has_revision(kind: type[Producer]) -> bool:
    """A subclass that reads in its own way, maybe to augment, does not inherit the promise."""
    for each in kind.__mro__:
        if "revision" in vars(each):
            return True
        if vars(each).keys() & {"read", "restart"}:
            break
    return False


def _split(runtime: Runtime, length: int) -> Split:
    share = runtime.description.settings.validation_split
    return Split.of(length, share, random_key(runtime.clock.seed, "validation_split"))
