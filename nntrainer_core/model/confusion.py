"""Which classes were taken for which, in memory that grows only with the pairs that occur."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.errors import Error
from nntrainer_core.model.wording import table

MAX_MATRIX_CLASSES = 4096  # 128 MiB

_MAX_PRINTED_CLASSES = 20
_PRINTED_MISTAKES = 10
_MIN_PENDING = 1 << 12


@dataclass(frozen=True, eq=False)
class Confusion:
    """A confusion matrix. Printed, it is a table; with many classes, of the commonest mistakes.

    `pairs` has a row (label, predicted, count) for each count that is not zero, in ascending order.
    """

    classes: int
    pairs: Array
    class_names: Sequence[str] | None = None

    def matrix(self) -> Array:
        """The counts, with a row for each label and a column for each predicted class."""
        if self.classes > MAX_MATRIX_CLASSES:
            raise Error(
                f"there are {self.classes:,} classes, but a whole matrix is made for at most "
                f"{MAX_MATRIX_CLASSES:,}. Use confusion.pairs."
            )
        counts = np.zeros((self.classes, self.classes), np.int64)
        counts[self.pairs[:, 0], self.pairs[:, 1]] = self.pairs[:, 2]
        return counts

    def __str__(self) -> str:
        if self.classes <= _MAX_PRINTED_CLASSES:
            names = list(map(self._name, range(self.classes)))
            rows = [[n, *map(str, row)] for n, row in zip(names, self.matrix(), strict=True)]
            return "\n".join(table(["label \\ predicted", *names], rows, text_columns=1))
        wrong = self.pairs[self.pairs[:, 0] != self.pairs[:, 1]]
        worst = wrong[np.argsort(-wrong[:, 2], kind="stable")[:_PRINTED_MISTAKES]]
        rows = [[self._name(label), self._name(other), str(count)] for label, other, count in worst]
        if not rows:
            return "No class was taken for another"
        return "\n".join(table(["label", "mistaken for", "times"], rows, text_columns=2))

    def _name(self, number: int) -> str:
        name = self.class_names[number] if self.class_names else str(number)
        return name if name.isprintable() else ascii(name)


class PairCounter:
    """Counts pairs of classes in sorted arrays, which are merged whenever the new ones match them
    in length. So the time is that of a few sorts."""

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._codes = self._counts = np.empty(0, np.int64)
        self._pending: list[Array] = []
        self._pending_size = 0

    def add(self, labels: Array, predicted: Array) -> None:
        self._pending.append(labels.astype(np.int64) * self._classes + predicted)
        self._pending_size += len(labels) + 1
        if self._pending_size > max(_MIN_PENDING, len(self._codes)):
            self._merge()

    def confusion(self, class_names: Sequence[str] | None) -> Confusion:
        """Names that are not one for each class belong to another output, and are left out."""
        self._merge()
        pairs = np.stack([*np.divmod(self._codes, self._classes), self._counts], axis=1)
        pairs.flags.writeable = False
        named = class_names is not None and len(class_names) == self._classes
        return Confusion(self._classes, pairs, class_names if named else None)

    def _merge(self) -> None:
        known = len(self._codes)
        codes, at = np.unique(np.concatenate([self._codes, *self._pending]), return_inverse=True)
        counts = np.bincount(at[known:], minlength=len(codes)).astype(np.int64)
        counts[at[:known]] += self._counts
        self._codes, self._counts, self._pending, self._pending_size = codes, counts, [], 0
