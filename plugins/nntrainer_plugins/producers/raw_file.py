import os
from pathlib import Path
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.records import Records, about_file, open_regular

_FLOAT = np.dtype("<f4")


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
        self._as_stored = all(port.dtype == _FLOAT for port in stored)

    def length(self) -> int:
        return self._records.count

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        try:
            if self._as_stored:
                targets = [batch.inputs[i] for i, _ in self._inputs]
                targets += [batch.labels[i] for i, _ in self._labels if batch.labels]
                self._records.read_into(indices, targets)
            else:
                self._convert(indices, batch)
        except (nn.Error, OSError):
            with about_file(self.path, "path"):  # entered only now, for its cost
                raise

    def _convert(self, indices: nn.Array, batch: nn.Batch) -> None:
        for rows, values in self._records.read(indices):
            for i, columns in self._inputs:
                target = batch.inputs[i][rows]
                target[...] = values[:, columns].reshape(target.shape)
            for i, columns in self._labels if batch.labels else ():
                labels = values[:, columns].reshape(-1, *batch.labels[i].shape[1:])
                batch.set_label(labels, i, row=rows.start)

    def close(self) -> None:
        if self._file:
            self._file.close()
