import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.samples import squeezed

Item = tuple[list[nn.Array], list[nn.Array]]  # the inputs and the labels of some samples


class IterableSamples(nn.Producer):
    """Samples from Python code, in the order in which they come. It is what `fit(samples)` uses.

    An item is a pair (x, y): one sample, or a batch of any size. For prediction it may be x alone.
    The code may reuse its own buffers, and may call the model unless it is given a buffer_size.
    """

    samples: object = nn.prop(help="An iterable, or a function that gives one for each epoch.")
    buffer_size = 0

    examples = (
        nn.Example(samples=[([i, -i], i % 3) for i in range(10)], input_shape=2, label_shape=3),
    )

    _iterator: Iterator[Any] | None = None

    def open(self, ctx: nn.DataContext) -> None:
        source = self.samples
        if isinstance(source, str | bytes | os.PathLike):
            raise nn.Error(
                f"found {source!r:.60}, but it needs samples. A file is read by a producer, "
                "such as nn.producer('file', path=...).",
                key="samples",
            )
        if not (isinstance(source, Iterable) or callable(source) or hasattr(source, "__getitem__")):
            raise nn.Error(
                f"found {source!r:.60}, but it needs an iterable, or a function that gives one",
                key="samples",
            )
        if isinstance(source, Iterator) and ctx.epochs > 1:
            raise nn.Error(
                f"a {type(source).__name__} can be read only once, but {ctx.epochs} epochs need "
                "it. Pass a list, or a function that makes it anew: `samples`, not `samples()`.",
                key="samples",
            )
        self._ctx = ctx
        self._length: int | None = None
        if isinstance(source, list | tuple):
            # Items may be batches, so only a look at each one gives the number of samples.
            self._length = 0
            for item in source:
                self._length += len(self._item(item, self._length)[0][0])

    def length(self) -> int | None:
        return self._length

    def restart(self, epoch: int) -> None:
        self.close()
        self._position = 0
        self._pending: Item = ([np.empty(0)], [])

    def fill(self, batch: nn.Batch) -> int:
        # The samples gather outside the arena, which a call of the model would overwrite.
        staged = nn.Batch(
            list(zip(self._ctx.inputs, map(np.empty_like, batch.inputs), strict=True)),
            list(zip(self._ctx.labels, map(np.empty_like, batch.labels), strict=False)),
            range(self._position, self._position + len(batch)),
        )
        row = 0
        while row < len(batch) and self._has_pending():
            inputs, labels = self._pending
            count = min(len(inputs[0]), len(batch) - row)
            for i, array in enumerate(inputs):
                staged.set_input(array[:count], i, row=row)
            for i, array in enumerate(labels):
                staged.set_label(array[:count], i, row=row)
            self._pending = [a[count:] for a in inputs], [a[count:] for a in labels]
            row += count
            self._position += count
        targets, sources = batch.inputs + batch.labels, staged.inputs + staged.labels
        for target, source in zip(targets, sources, strict=True):
            target[:row] = source[:row]
        return row

    def close(self) -> None:
        iterator, self._iterator = self._iterator, None
        # A generator that the caller passed stays theirs, to go on with.
        if isinstance(iterator, Generator) and iterator is not self.samples:
            iterator.close()

    def _has_pending(self) -> bool:
        """The next item is asked for only once the last is used up, so its buffer may be reused."""
        while not len(self._pending[0][0]):
            try:
                if self._iterator is None:
                    source: Any = self.samples
                    makes = callable(source) and not isinstance(source, Iterable)
                    self._iterator = iter(source() if makes else source)
                item = next(self._iterator)
            except StopIteration:
                return False
            except Exception as error:
                raise nn.Error(
                    f"at sample {self._position} (counting from 0), the data's code raised "
                    f"{type(error).__name__}: {error}"
                ) from error
            self._pending = self._item(item, self._position)
        return True

    def _item(self, item: Any, position: int) -> Item:
        try:
            return self._labelled(item) if self._ctx.needs_labels else (self._unlabelled(item), [])
        except nn.Error as error:
            raise nn.Error(f"at sample {position} (counting from 0): {error.cause}") from None

    def _labelled(self, item: Any) -> Item:
        if not _is_pair(item):
            size = f" of length {len(item)}" if isinstance(item, list | tuple) else ""
            raise nn.Error(f"found a {type(item).__name__}{size}, but it needs a pair (x, y)")
        inputs, single = self._inputs(item[0])
        ports = self._ctx.labels
        given = nn.per_port(item[1], ports, "label")
        labels = [
            nn.label_samples([y] if single else y, port)
            for y, port in zip(given, ports, strict=True)
        ]
        _check_counts([*inputs, *labels])
        return inputs, labels

    def _unlabelled(self, item: Any) -> list[nn.Array]:
        """Of two things that read either way, a tuple is (x, y) and a list is two samples."""
        if _is_pair(item):
            first, item = (item[0], item) if isinstance(item, tuple) else (item, item[0])
            with suppress(nn.Error):
                return self._inputs(first)[0]
        return self._inputs(item)[0]

    def _inputs(self, x: Any) -> tuple[list[nn.Array], bool]:
        """The inputs as batches, and whether x was one sample."""
        ports = self._ctx.inputs
        given = nn.per_port(x, ports, "input")
        single = all(map(_is_one_sample, given, ports))
        inputs = [
            nn.input_samples([values] if single else values, port)
            for values, port in zip(given, ports, strict=True)
        ]
        _check_counts(inputs)
        return inputs, single


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _is_one_sample(values: Any, port: nn.Port) -> bool:
    try:
        return squeezed(np.shape(values)) == squeezed(port.shape.sample)
    except (ValueError, TypeError):
        return False


def _check_counts(arrays: list[nn.Array]) -> None:
    counts = [len(array) for array in arrays]
    if len(set(counts)) > 1:
        raise nn.Error(f"the item's arrays hold {counts} samples, but they need the same number")
