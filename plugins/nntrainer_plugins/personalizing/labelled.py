"""Samples whose classes are known before there is a model for them."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.commands.given_data import producer_type
from nntrainer_plugins.producers.classes import in_order, listed
from nntrainer_plugins.producers.records import about_file


@dataclass(frozen=True)
class Labelled:
    """The samples `numbers` of a producer. `classes` has each one's place in `names`."""

    source: nn.Producer
    names: tuple[str, ...]
    numbers: nn.Array
    classes: nn.Array

    @classmethod
    def of(
        cls,
        x: Any,
        labels: Any = None,
        model: Callable[[], nn.Model] | None = None,
        properties: Mapping[str, Any] | None = None,
    ) -> Self:
        """A folder of class folders, a table of texts, or arrays with a class name for each.

        `model` gives one with the tokenizer, and is called only for a table.
        """
        if isinstance(x, str | os.PathLike):
            if labels is not None:
                raise nn.Error("a folder or a table gives its own labels, so they must be left out")
            keys = {**(properties or {}), "path": Path(x)}
            if not (model and is_table(x)):
                return cls._of_folder(Path(x), keys)
            from nntrainer_plugins.personalizing.texts import survey

            source = nn.producer("text", **keys)
            names, classes = survey(model(), keys)
            return cls(source, names, np.arange(len(classes)), classes)
        if labels is None or np.ndim(labels) != 1 or not len(labels):
            raise nn.Error("arrays need a list with a class name for each sample", key="labels")
        names, classes = _numbered([str(label) for label in labels])
        source = nn.producer("arrays", x=x, y=classes)
        return cls(source, names, np.arange(len(classes)), classes)

    @classmethod
    def _of_folder(cls, folder: Path, properties: dict[str, Any]) -> Self:
        from nntrainer_plugins.producers.image_list import ImageList

        source = nn.producer("images", **properties)
        if not os.path.isdir(folder):
            found = "it is a file" if os.path.exists(folder) else "there is no such folder"
            raise nn.Error(f"{folder}: {found}, but it needs class folders, or a CSV file of texts")
        with about_file(folder, "path"):
            files = ImageList(folder, in_folders=True)
            names, classes = _numbered([files[i].partition("/")[0] for i in range(files.count)])
            files.close()
            if not names:
                raise nn.Error("it needs images in a folder for each class, as in cat/1.jpg")
        return cls(source, names, np.arange(len(classes)), classes)

    def __len__(self) -> int:
        return len(self.numbers)

    def need_two_classes(self) -> None:
        if len(self.names) < 2:
            raise nn.Error(f"found only the class {listed(self.names)}, but it needs at least two")

    def split(self, share: float, seed: int, known: Collection[str] = ()) -> tuple[Self, Self]:
        """What is left, and what is held out: that share of each class, but never all or none.

        None is of a `known` class, since a model may have seen these very samples before.
        """
        order = np.empty(len(self), np.int64)
        nn.kernels.shuffled_indices(order, 0, len(self), nn.random_key(seed, "held out"))
        held = np.zeros(len(self), bool)
        for number, name in enumerate(self.names if share else ()):
            if name in known:
                continue
            own = order[self.classes[order] == number]
            if len(own) < 2:
                raise nn.Error(
                    f"the class {name[:40]!r} has one sample, which is too few to hold one out. "
                    "Add more, or use --validation-split 0."
                )
            held[own[: min(max(round(share * len(own)), 1), len(own) - 1)]] = True
        left, out = (
            replace(self, numbers=self.numbers[part], classes=self.classes[part])
            for part in (~held, held)
        )
        return left, out

    def producer(self, class_names: Sequence[str]) -> nn.Producer:
        """For a model with these classes, which may be more than the samples have."""
        number_of = {name: number for number, name in enumerate(class_names)}
        return _Part(self, np.array([number_of[name] for name in self.names])[self.classes])


def is_table(data: str | os.PathLike[str]) -> bool:
    return os.path.isfile(data) and producer_type(Path(data)) == "csv"


def is_folder(x: Any) -> bool:
    return isinstance(x, str | os.PathLike) and os.path.isdir(x)


def _numbered(labels: Sequence[str]) -> tuple[tuple[str, ...], nn.Array]:
    number_of = {name: number for number, name in enumerate(in_order(set(labels)))}
    return tuple(number_of), np.array([number_of[label] for label in labels], np.int64)


class _Part(nn.Producer):
    """The source is always opened as for training on its own classes, so it lists the same."""

    buffer_size = 0  # a batch of large images ahead would take more memory than it saves time

    def __init__(self, samples: Labelled, labels: nn.Array) -> None:
        super().__init__()
        self._samples, self._labels = samples, labels

    def open(self, ctx: nn.DataContext) -> None:
        names = self._samples.names
        self._inputs, self._source = ctx.inputs, self._samples.source.with_properties()
        self._label = nn.Port("class", nn.Shape(1, 1, 1, max(len(names), 2)))
        own: dict[str, Any] = {
            "labels": [self._label],
            "label_file_order": [0],
            "class_names": names,
        }
        self._source.open(replace(ctx, needs_labels=True, held_out=self._is_left_out, **own))

    def length(self) -> int:
        return len(self._samples)

    def revision(self) -> object:
        return 0  # the samples count as they are when first read

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        numbers = self._samples.numbers[indices]
        unused = np.empty((len(indices), *self._label.shape.sample), np.float32)
        inputs = list(zip(self._inputs, batch.inputs, strict=True))
        self._source.read(numbers, nn.Batch(inputs, [(self._label, unused)], numbers))
        if batch.labels:
            batch.set_label(self._labels[indices])

    def close(self) -> None:
        self._source.close()

    def _is_left_out(self, numbers: nn.Array, length: int) -> nn.Array:
        return ~np.isin(numbers, self._samples.numbers)
