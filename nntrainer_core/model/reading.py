"""One pass over an open producer, into whichever buffers it is given, from whichever thread."""

import json
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from nntrainer_core.context import Array, Batch, Port, Producer, calling
from nntrainer_core.errors import Error, PluginError
from nntrainer_core.manager.ports import Ports

# Sample numbers are worked out for this many at a time, which makes their cost per batch vanish.
_BLOCK = 4096

Numbers = range | Array
Mark = tuple[int, str]  # a count of samples, and as JSON what a stream's `tell` gave after them
Part = tuple[Numbers, Mark | None]  # the samples of one read


class Buffers:
    """Room for some samples: an array for each input and label."""

    def __init__(
        self, inputs: Sequence[tuple[Port, Array]], labels: Sequence[tuple[Port, Array]]
    ) -> None:
        self.inputs, self.labels = inputs, labels
        self.arrays = [array for _, array in (*inputs, *labels)]
        self.room = len(self.arrays[0])
        self._batch = Batch(
            inputs, labels, ()
        )  # always the same, so that a producer can bind to it

    def like(self, arrays: Sequence[Array]) -> "Buffers":
        ports = [port for port, _ in (*self.inputs, *self.labels)]
        pairs = list(zip(ports, arrays, strict=True))
        return Buffers(pairs[: len(self.inputs)], pairs[len(self.inputs) :])

    def rows(self, start: int, stop: int) -> "Buffers":
        whole = not start and stop == self.room
        return self if whole else self.like([array[start:stop] for array in self.arrays])

    def batch(self, numbers: Numbers) -> Batch:
        return self._batch.renumbered(numbers)

    def copy_from(self, source: "Buffers") -> None:
        for target, values in zip(self.arrays, source.arrays, strict=True):
            target[: source.room] = values


def has_random_access(producer: Producer) -> bool:
    return type(producer).read is not Producer.read


def checksum(producer: Producer, ports: Ports, numbers: Array) -> int:
    """CRC-32 of these samples' inputs and labels. It holds one at a time, outside the arena."""
    batch, crc = spare_batch(ports.inputs, ports.labels, range(1)), 0
    for number in numbers.reshape(-1, 1):
        producer.read(number, batch.renumbered(number))
        for array in (*batch.inputs, *batch.labels):
            crc = zlib.crc32(array.data, crc)
    return crc


def spare_batch(inputs: Sequence[Port], labels: Sequence[Port], numbers: Numbers) -> Batch:
    """Room for these samples outside the arena."""

    def room(ports: Sequence[Port]) -> list[tuple[Port, Array]]:
        return [(port, np.zeros((len(numbers), *port.shape.sample), port.dtype)) for port in ports]

    return Batch(room(inputs), room(labels), numbers)


class Reader:
    """`order` turns places in the pass into sample numbers. A stream has none."""

    def __init__(
        self,
        producer: Producer,
        length: int | None,
        order: Callable[[int, int], Array] | None,
        *,
        tells: bool,
    ) -> None:
        self._producer, self._order, self._tells = producer, order, tells
        self._coming: list[Array] = []  # the next batches' sample numbers, the last first
        self.length = length
        self.done = 0
        self.ended = False

    def skip(self, samples: int, mark: Mark | None, scratch: Buffers) -> None:
        """Go past the first samples, or to the end of a stream that has fewer."""
        if self._order:
            self.done = samples
        elif mark and self._tells:
            with calling(self._producer, "seek"):
                self._producer.seek(json.loads(mark[1]))
            self.done = mark[0]
        while self.done < samples and not self.ended:
            self.read(scratch.rows(0, min(scratch.room, samples - self.done)))

    def read(self, into: Buffers) -> Part:
        """The next samples. Fewer than fit end the pass."""
        if self.ended:
            return range(0), None
        part = self._read(into) if self._order else self._fill(into)
        self.done += (count := len(part[0]))
        self.ended = count < into.room
        return part

    def _read(self, into: Buffers) -> Part:
        if not self._coming or len(self._coming[-1]) != into.room:
            self._look_ahead(into.room)
            into = into.rows(0, len(self._coming[-1]))
        indices = self._coming.pop()
        try:
            if into.room:
                self._producer.read(indices, into.batch(indices))
        except Exception as error:
            with calling(self._producer, "read"):
                if isinstance(error, Error):
                    raise
                raise _raised(error, self._culprit(indices, into.rows(0, 1), error)) from error
        return indices, None

    def _look_ahead(self, room: int) -> None:
        assert self._order is not None
        assert self.length is not None
        stop = min(self.done + max(_BLOCK // room, 1) * room, self.length)
        block = self._order(min(self.done, stop), stop)
        self._coming = [block[at : at + room] for at in range(0, len(block) or 1, room)][::-1]

    def _culprit(self, indices: Array, row: Buffers, error: Exception) -> str:
        """Which sample of a batch fails, found by reading them one at a time."""
        for index in indices.reshape(-1, 1):
            try:
                self._producer.read(index, row.batch(index))
            except Exception as again:
                if type(again) is type(error):
                    return f"at sample {index[0]}"
        return f"in the batch that starts with sample {indices[0]}"

    def _fill(self, into: Buffers) -> Part:
        producer, done, room = self._producer, self.done, into.room
        with calling(producer, "fill"):
            try:
                samples = producer.fill(into.batch(range(done, done + room)))
            except Error:
                raise
            except Exception as error:
                raise _raised(error, f"in the batch that starts with sample {done}") from error
            if samples not in range(room + 1):
                raise PluginError(f"returned {samples!r}, but it must count samples, 0 to {room}")
        numbers = range(done, done + int(samples))
        if not self._tells:
            return numbers, None
        with calling(producer, "tell"):
            return numbers, (numbers.stop, json.dumps(producer.tell()))


def _raised(error: Exception, where: str) -> PluginError:
    return PluginError(f"raised {type(error).__name__}: {error}, {where} (counting from 0)")
