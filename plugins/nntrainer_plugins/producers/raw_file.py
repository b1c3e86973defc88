import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.records import Records, about_file, open_regular

_FLOAT = np.dtype("<f4")

Columns = list[tuple[int, slice]]  # inputs or labels, each with its part of a record


def _example(directory: Path) -> dict[str, Path]:
    np.arange(10 * (6 + 2 + 3), dtype=_FLOAT).tofile(path := directory / "samples.dat")
    return {"path": path}


class RawFile(nn.Producer):
    """NNTrainer's sample file: float32 values with no header, each sample's inputs, then labels.

    Several inputs or labels follow [Model]'s `input_layers` and `label_layers`, or else
    NNTrainer's order, in which the branch that was declared last comes first.
    """

    path: Path = nn.prop(help="The file.")
    has_labels: bool = nn.prop(default=True, help="False for inputs alone, to predict from.")
    buffer_size = 0  # handing a batch from thread to thread costs more than reading it

    examples = (nn.Example(setup=_example, input_shape="2:3,2", label_shape=3),)

    _file: BinaryIO | None = None
    _batch: nn.Batch | None = None  # the one that `_read` fills

    def open(self, ctx: nn.DataContext) -> None:
        if ctx.needs_labels and not self.has_labels:
            raise nn.Error("only prediction can do without labels", key="has_labels")
        stored = [ctx.inputs[i] for i in ctx.input_file_order]
        stored += [ctx.labels[i] for i in ctx.label_file_order if self.has_labels]
        sizes = [port.shape.sample_size for port in stored]
        columns = [slice(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]
        self._inputs = list(zip(ctx.input_file_order, columns, strict=False))
        self._labels = list(zip(ctx.label_file_order, columns[len(ctx.inputs) :], strict=False))
        with about_file(self.path, "path"):
            self._file = open_regular(self.path)
            size_bytes, sample_bytes = os.fstat(self._file.fileno()).st_size, sum(sizes) * 4
            count, rest = divmod(size_bytes, sample_bytes)
            if rest:
                parts = " + ".join(f"{p.shape.sample_size} for '{p.name}'" for p in stored)
                raise nn.Error(
                    f"it ends inside a sample: it has {size_bytes:,} bytes, but it needs a "
                    f"multiple of {sample_bytes:,} (float32 values: {parts})"
                )
        self._records = Records(self._file, _FLOAT, sum(sizes), count)
        self._threads = ctx.threads

    def length(self) -> int:
        return self._records.count

    def revision(self) -> object:
        return revisions.of_files([self.path])

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        try:
            if batch is not self._batch:
                self._read, self._batch = self._reader(batch), batch
            self._read(indices)
        except (nn.Error, OSError):
            with about_file(self.path, "path"):  # entered only now, for its cost
                raise

    def _reader(self, batch: nn.Batch) -> Callable[[nn.Array], None]:
        targets = [batch.inputs[i] for i, _ in self._inputs]
        targets += [batch.labels[i] for i, _ in self._labels if batch.labels]
        if all(target.dtype == _FLOAT for target in targets):
            return self._records.reader(targets, threads=self._threads)
        return partial(_convert, self._records, self._inputs, self._labels, batch)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _convert(
    records: Records, inputs: Columns, labels: Columns, batch: nn.Batch, indices: nn.Array
) -> None:
    for rows, values in records.read(indices):
        for i, columns in inputs:
            target = batch.inputs[i][rows]
            target[...] = values[:, columns].reshape(target.shape)
        for i, columns in labels if batch.labels else ():
            shaped = values[:, columns].reshape(-1, *batch.labels[i].shape[1:])
            batch.set_label(shaped, i, row=rows.start)
