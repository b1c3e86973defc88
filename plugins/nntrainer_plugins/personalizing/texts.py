"""The classes of a table of texts, found as the `text` producer will read them."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import folded, in_order
from nntrainer_plugins.producers.text import Text


class _Survey(Text):
    """Takes whatever classes there are. Spellings that differ only in case or spaces are one."""

    def _class_numbers(
        self, counts: Mapping[str, int], places: Mapping[str, str]
    ) -> dict[str, int]:
        self._names = in_order({folded(name): name for name in in_order(counts)[::-1]}.values())
        numbers = {folded(name): number for number, name in enumerate(self._names)}
        return {label: numbers[folded(label)] for label in counts}

    def found(self) -> tuple[tuple[str, ...], nn.Array]:
        assert self._classes is not None
        codes = np.concatenate([cells[:, 0] for _, cells in self._labels.scan()])
        return tuple(self._names), self._classes[codes.astype(np.intp)]


def survey(model: nn.Model, properties: dict[str, Any]) -> tuple[tuple[str, ...], nn.Array]:
    """The class names, and each row's place among them. `model` has the tokenizer."""
    ctx = nn.DataContext(
        inputs=model.inputs,
        labels=[nn.Port("class", nn.Shape(1, 1, 1, 2))],
        needs_labels=True,
        input_file_order=range(len(model.inputs)),
        label_file_order=[0],
        seed=0,
        epochs=1,
        notes=model.description.settings.data_notes or {},
    )
    with closing(_Survey(**properties)) as table:
        table.open(ctx)
        return table.found()
