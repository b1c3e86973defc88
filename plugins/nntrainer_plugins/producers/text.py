import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.classes import class_numbers, folded
from nntrainer_plugins.producers.csv_columns import Cells, find_columns
from nntrainer_plugins.producers.csv_file import DELIMITERS, Row, Table
from nntrainer_plugins.producers.csv_numbers import MARKS, decimal_mark
from nntrainer_plugins.producers.records import Records, about_file, open_regular
from nntrainer_plugins.producers.spool import append, open_spool
from nntrainer_plugins.producers.table_producer import TableProducer, label_shapes
from nntrainer_plugins.producers.tokenizer import (
    Tokenizer,
    own_padding_id,
    read_limited,
    tokenizer_note,
    unpacked,
)

_COLUMNS = "text_columns"  # the note on the training set's table
_HEAD_ROWS = 100
_WORDS_IN_A_NAME = 3


def _example(directory: Path) -> dict[str, Path]:
    words = {word: i for i, word in enumerate(["[PAD]", "?", "say", *"0123456789"])}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "?"}
    tokenizer = directory / "tokenizer.json"
    tokenizer.write_text(json.dumps({"pre_tokenizer": {"type": "Whitespace"}, "model": model}))
    rows = (f"say {i},{'abc'[i % 3]}\n" for i in range(10))
    (path := directory / "texts.csv").write_text("text,kind\n" + "".join(rows))
    return {"path": path, "tokenizer": tokenizer}


class Text(TableProducer):
    """A column of a CSV or TSV file as token ids. It needs tokenizers (the extra `text`).

    The model's own tokenizer cuts or pads each text to the input's length. The table and its
    labels are read as by `csv`, once, into a temporary file (in TMPDIR).
    """

    inputs: str | None = nn.prop(
        default=None,
        help="The column of texts. By default as in training, or else the one with most text.",
    )
    tokenizer: Path | None = nn.prop(
        default=None, help="A tokenizer.json, for a model that has none. The model then keeps it."
    )
    padding_id: int | None = nn.prop(
        default=None,
        at_least=0,
        at_most=2**24,
        help="What fills up a text, with that tokenizer. By default its own padding, or else 0.",
    )

    examples = (nn.Example(setup=_example, input_shape=4, label_shape=3),)

    def open(self, ctx: nn.DataContext) -> None:
        self._revision = revisions.of_files([self.path])  # the table is copied now
        self._ctx, self._files = ctx, ExitStack()
        self._tokenizer = self._open_tokenizer(ctx)
        try:
            trained = ctx.notes.get(_COLUMNS, {"has_header": None, "names": []})
            had_header, names = trained["has_header"], [*map(str.strip, trained["names"])]
        except (TypeError, KeyError):
            raise nn.Error("the model's data_notes on text are damaged", key="type") from None
        with about_file(self.path, "path"), open_regular(self.path) as file:
            wanted = [self.inputs] if self.inputs else names[:1]
            delimiter = DELIMITERS[self.delimiter] if self.delimiter else None
            table = _TextTable(file, self.encoding, delimiter, self.header, wanted)
            if self.header is None:
                table.doubt_header(wanted, ctx.class_names or ())
            alike = had_header == table.has_header and len(table.columns) > 1
            column, labels = self._choose(table, names if alike else [])
            self._records = self._tokenise(table, column)
            if ctx.needs_labels:
                self._parse_labels(table, labels)
        names = [table.columns[i] for i in (column, *labels)]
        ctx.remember(notes={_COLUMNS: {"has_header": table.has_header, "names": names}})
        self._tokenizer.warn_of_cuts(self.path)

    def revision(self) -> object:
        return self._revision

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for rows, ids in self._records.read(indices):
            for i, values in enumerate(self._tokenizer.inputs(ids)):
                batch.set_input(values, i, row=rows.start)
        for rows, stored in self._labels.read(indices) if batch.labels else ():
            values = stored if self._classes is None else stored.copy()
            if self._classes is not None:
                values[:, 0] = self._classes[values[:, 0].astype(np.intp)]
            for i, shape in enumerate(self._label_shapes):
                part, values = np.hsplit(values, [np.prod(shape)])
                batch.set_label(part.reshape(-1, *shape), i, row=rows.start)

    def _open_tokenizer(self, ctx: nn.DataContext) -> Tokenizer:
        note = ctx.notes.get("text")
        if not self.tokenizer or (note is not None and not self.tokenizer.exists()):
            return Tokenizer(note, ctx.inputs)
        with about_file(self.tokenizer, "tokenizer"), open_regular(self.tokenizer):
            text = read_limited(self.tokenizer)
        if note is None:
            padding_id = own_padding_id(text) if self.padding_id is None else self.padding_id
            ctx.remember(notes={"text": (note := tokenizer_note(text, padding_id))})
        tokenizer = Tokenizer(note, ctx.inputs)
        if unpacked(note) != text:
            warnings.warn(
                f"{self.tokenizer} is not used, since the model has another tokenizer of its own",
                stacklevel=1,
            )
        return tokenizer

    def _choose(self, table: "_TextTable", trained: Sequence[str]) -> tuple[int, list[int]]:
        """The indexes of the texts' column, and of the labels' if they are needed."""
        names, ctx = table.columns, self._ctx
        given = [self.inputs] if self.inputs else trained[:1]
        column, *more = find_columns(names, given, "inputs") or [table.wordiest_column()]
        if more:
            raise nn.Error(f"found {len(more) + 1} input columns, but it needs one")
        if not ctx.needs_labels:
            return column, []
        others = [i for i, name in enumerate(names) if name and i != column]
        labels = find_columns(names, self.labels or trained[1:], "labels")
        labels = labels or others[-len(ctx.labels) :]
        if column in labels:
            raise nn.Error(f"the column {names[column]!r:.60} is both the input and a label")
        self._label_shapes = label_shapes(ctx.labels, names, labels)
        return column, labels

    def _tokenise(self, table: Table, column: int) -> Records:
        assert self._files
        cells, spool, count = Cells(table, [], set()), open_spool(self._files), 0
        for number, row in cells.rows():
            if not (text := row[column].strip()):
                raise nn.Error(
                    f"{cells.place(number, column)}: the cell is empty, but it needs text"
                )
            append(spool, self._tokenizer.encode([text]).tobytes())
            count += 1
        if not count:
            raise nn.Error("it has a header, but no samples below it")
        return Records(spool, np.dtype(np.float32), self._tokenizer.length, count)

    def _parse_labels(self, table: Table, labels: Sequence[int]) -> None:
        assert self._files
        classes = labels[:1] if self._has_classes(table, labels[0]) else []
        cells = Cells(table, labels, {*classes}, totals=False)
        given = MARKS[self.decimal] if self.decimal else None
        mark = given or decimal_mark(cells.with_marks(), points_may_group=table.delimiter == ";")
        self._labels = self._spool(cells, mark, labels, len(classes), open_spool(self._files))
        self._classes = None
        for i, words in cells.words.items():
            places = {w: cells.place(words.first_rows[c], i) for w, c in words.codes.items()}
            numbers = self._class_numbers(words.counts, places)
            self._classes = np.array([numbers[word] for word in words.codes])

    def _class_numbers(
        self, counts: Mapping[str, int], places: Mapping[str, str]
    ) -> dict[str, int]:
        return class_numbers(self._ctx, counts, places)


class _TextTable(Table):
    """Prose holds every delimiter, and no numbers to tell samples from a header by."""

    def _merit(self, delimiter: str) -> tuple[bool, float, int]:
        """The right one gives most rows the same number of cells."""
        head = self._head(delimiter)
        widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
        alike = max(widths.values(), default=0)
        if not alike or 2 * alike < len(head):
            return False, 0, delimiter == ","
        return True, alike / len(head), 0

    def doubt_header(self, wanted: Sequence[str], classes: Sequence[str]) -> None:
        """The first row is a sample after all if it has a sentence, or a label that recurs."""
        names = [*map(folded, self.columns)]
        if not self.has_header or (wanted and folded(wanted[0]) in names):
            return
        below = {(i, folded(cell)) for _, row in self._first_rows() for i, cell in enumerate(row)}
        known = {*map(folded, classes)}
        if any(
            name and (len(name.split()) > _WORDS_IN_A_NAME or name in known or (i, name) in below)
            for i, name in enumerate(names)
        ):
            self.has_header, self._first_row = False, self._first_row - 1
            self.columns = [str(i + 1) for i in range(len(names))]
        elif len(names) == 1 and names != ["text"]:
            raise nn.Error(
                f"row {self._first_row - 1} ({self.columns[0]:.80}) could be the header or a "
                "sample. Say which with header = true or false."
            )

    def wordiest_column(self) -> int:
        sizes: Counter[int] = Counter()
        for _, row in self._first_rows():
            sizes.update({i: len(cell) for i, cell in enumerate(row)})
        return max(range(len(self.columns)), key=sizes.__getitem__)

    def _first_rows(self) -> Iterator[Row]:
        return islice(self.rows(), _HEAD_ROWS)
