import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.classes import class_numbers, folded, in_order, listed
from nntrainer_plugins.producers.csv_columns import Cells, find_columns
from nntrainer_plugins.producers.csv_file import DELIMITERS, Table
from nntrainer_plugins.producers.csv_numbers import MARKS, decimal_mark
from nntrainer_plugins.producers.records import about_file, open_regular
from nntrainer_plugins.producers.spool import open_spool
from nntrainer_plugins.producers.table_producer import TableProducer, label_shapes


def _example(directory: Path) -> dict[str, Path]:
    rows = (f"{i};{i},5;{'abc'[i % 3]}\n" for i in range(10))
    (path := directory / "samples.csv").write_text("x;y;kind\n" + "".join(rows))
    return {"path": path}


@dataclass(frozen=True)
class _Layout:
    """The note that a model keeps. Each category's values are in the order of their numbers."""

    columns: list[str] = field(default_factory=list)
    has_header: bool = True
    inputs: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    decimal_comma: bool = False

    def __post_init__(self) -> None:
        for names in (self.columns, self.inputs, self.labels, *self.categories.values()):
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise TypeError


class Csv(TableProducer):
    """A table in a CSV or TSV file, with a sample in each row.

    The input columns fill the model's inputs in order, and so do the label columns. One column
    can give the class, as a number or a word. The file is parsed once, into a temporary file (in
    TMPDIR). Columns that are not given are those of the training set.
    """

    inputs: tuple[str, ...] = nn.prop(
        default=(), help="Columns by name, or first:last. By default all but the labels."
    )
    categories: tuple[str, ...] = nn.prop(
        default=(),
        help="Input columns of words or IDs, for an embedding. The training set's values are "
        "numbered from 1, and any other is 0.",
    )
    standardize: bool = nn.prop(
        default=False,
        help="Have the model scale each input that is no category to mean 0 and deviation 1.",
    )

    examples = (nn.Example(setup=_example, input_shape=2, label_shape=3),)

    def open(self, ctx: nn.DataContext) -> None:
        self._revision = revisions.of_files([self.path])  # the table is copied now
        try:
            trained = _Layout(**ctx.notes.get("csv", {}))
        except (TypeError, AttributeError):
            raise nn.Error("the model's data_notes on csv are damaged", key="type") from None
        self._ctx, self._files = ctx, ExitStack()
        with about_file(self.path, "path"), open_regular(self.path) as file:
            delimiter = DELIMITERS[self.delimiter] if self.delimiter else None
            wanted = self.inputs or trained.inputs
            words = {word for values in trained.categories.values() for word in values}
            table = Table(file, self.encoding, delimiter, self.header, wanted, words)
            self._load(table, trained, open_spool(self._files))

    def revision(self) -> object:
        return self._revision

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for rows, stored in self._records.read(indices):
            values = stored.copy()
            for at, numbers in self._numbers.items():
                values[:, at] = numbers[values[:, at].astype(np.intp)]
            for i, port in enumerate(self._ctx.inputs):
                part, values = np.hsplit(values, [port.shape.sample_size])
                batch.set_input(part.reshape(-1, *port.shape.sample), i, row=rows.start)
            for i, shape in enumerate(self._label_shapes):
                part, values = np.hsplit(values, [np.prod(shape)])
                batch.set_label(part.reshape(-1, *shape), i, row=rows.start)

    def _load(self, table: Table, trained: _Layout, spool: BinaryIO) -> None:
        ctx, names = self._ctx, _names(table, trained)
        inputs, labels = self._choose(names, trained)
        self._label_shapes = label_shapes(ctx.labels, names, labels) if ctx.needs_labels else []
        # Categories are known by their place among the inputs, so a file may name them otherwise.
        known = {
            i: trained.categories[name]
            for i, name in zip(inputs, trained.inputs, strict=False)
            if name in trained.categories
        }
        categories = {*known, *find_columns(names, self.categories, "categories")}
        if stray := categories - set(inputs):
            raise nn.Error(f"the category {names[min(stray)]!r} is not among the inputs")
        classes = labels[:1] if labels and self._has_classes(table, labels[0]) else []
        chosen = inputs + labels
        cells = Cells(table, chosen, {*categories, *classes})
        # A point groups digits only where the comma is the decimal mark, and semicolons go with it.
        groups = table.delimiter == ";" or (trained.decimal_comma and table.delimiter != ",")
        given = MARKS[self.decimal] if self.decimal else None
        mark = given or decimal_mark(cells.with_marks(), points_may_group=groups)
        self._records = self._spool(cells, mark, chosen, len(classes), spool)

        self._numbers: dict[int, nn.Array] = {}
        for i, words in cells.words.items():
            places = {w: cells.place(words.first_rows[c], i) for w, c in words.codes.items()}
            if i in classes:
                numbers = class_numbers(ctx, words.counts, places)
            else:
                known.setdefault(i, in_order(set(map(folded, words.codes))))
                numbers = self._category_numbers(known[i], places)
            self._numbers[chosen.index(i)] = np.array([numbers[word] for word in words.codes])
        layout = _Layout(
            list(names),
            table.has_header,
            [names[i] for i in inputs],
            [names[i] for i in labels],
            {names[i]: values for i, values in known.items()},
            mark == ",",
        )
        ctx.remember(notes={"csv": asdict(layout)})
        if self.standardize:
            ctx.remember(standardize=_masks(ctx.inputs, [i not in categories for i in inputs]))

    def _choose(self, names: Sequence[str], trained: _Layout) -> tuple[list[int], list[int]]:
        """The indexes of the input columns, and of the label columns if they are needed."""
        ctx = self._ctx
        needed = sum(port.shape.sample_size for port in ctx.inputs)
        named = [i for i, name in enumerate(names) if name]  # pandas gives its index no name
        inputs = find_columns(names, self.inputs or trained.inputs, "inputs")
        if given := self.labels or trained.labels:
            wanted = ctx.needs_labels or not inputs
            labels = find_columns(names, given, "labels") if wanted else []
        elif not ctx.needs_labels and len(named) == needed:
            labels = []
        else:
            rest = sorted(set(named) - set(inputs)) if inputs else named[needed:]
            whole = sum(port.shape.sample_size for port in ctx.labels)
            labels = rest if len(rest) == whole else (rest or named)[-max(len(ctx.labels), 1) :]
        inputs = inputs or sorted(set(named) - set(labels))
        if len(inputs) != needed:
            raise nn.Error(
                f"found {len(inputs):,} input columns ({listed([names[i] for i in inputs])}), but "
                f"the model takes {needed:,} values. Pick columns with inputs and labels."
            )
        labels = labels if ctx.needs_labels else []
        if twice := sorted({*inputs} & {*labels}):
            raise nn.Error(f"the column {names[twice[0]]!r} is both an input and a label")
        if len({*inputs}) < len(inputs) or len({*labels}) < len(labels):
            raise nn.Error("a column is picked twice")
        # A later file is read by these names, so they must be unique.
        find_columns(names, [names[i] for i in inputs + labels if names[i]], "inputs")
        return inputs, labels

    def _category_numbers(self, known: Sequence[str], places: dict[str, str]) -> dict[str, int]:
        index = {value: number for number, value in enumerate(known, 1)}
        numbers = {word: index.get(folded(word), 0) for word in places}
        if unseen := [word for word, number in numbers.items() if not number]:
            warnings.warn(
                f"{self.path}: {places[unseen[0]]}: {len(unseen):,} value(s) that training did not "
                f"have count as category 0, such as {unseen[0][:40]!r}",
                stacklevel=1,
            )
        return numbers


def _names(table: Table, trained: _Layout) -> list[str]:
    """Where this file or the training set has no header, columns go by their positions."""
    if trained.inputs and not (table.has_header and trained.has_header):
        if len(table.columns) == len(trained.columns):
            return trained.columns
        if len(table.columns) == len(trained.inputs):
            return trained.inputs
        raise nn.Error(
            f"it has {len(table.columns)} columns, but without names to go by it needs the "
            f"{len(trained.columns)} of the training set, or its {len(trained.inputs)} inputs"
        )
    return table.columns


def _masks(ports: Sequence[nn.Port], scaled: Sequence[bool]) -> dict[int, nn.Array]:
    masks, rest = {}, np.array(scaled)
    for i, port in enumerate(ports):
        mask, rest = np.split(rest, [port.shape.sample_size])
        flat = port.shape.sample[:2] == (1, 1)
        if mask.any():
            masks[i] = mask if flat else mask.reshape(port.shape.sample)
    return masks
