"""A C callback as a producer."""

from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_capi._native import ffi, lib
from nntrainer_capi.handles import Handled, feeding


class GeneratorError(nn.Error):
    """The callback returned something other than 0."""


class Generator(nn.Producer):
    """Has C call the callback for a whole batch, straight into the batch's buffers."""

    source: object = nn.prop(help="The callback, its user data, and the model that it feeds.")
    buffer_size = 0  # handing a batch from thread to thread costs more than most callbacks do

    def open(self, ctx: nn.DataContext) -> None:
        source: Any = self.source
        model: Handled
        callback, user_data, model = source
        self._ctx, self._feeding = ctx, feeding(model)
        ports = [ctx.inputs[i] for i in ctx.input_file_order]
        ports += [ctx.labels[i] for i in ctx.label_file_order]
        self._starts, self._sample = (ffi.new("float *[]", len(ports)) for _ in range(2))
        self._sizes = ffi.new("size_t[]", [port.shape.sample_size for port in ports])
        counts = len(ctx.inputs), len(ctx.labels)
        self._c = ffi.new(
            "nnc_batch *", (callback, user_data, *counts, self._starts, self._sizes, self._sample)
        )
        self._batch: nn.Batch | None = None

    def restart(self, epoch: int) -> None:
        self._c.last, self._done = False, 0

    def fill(self, batch: nn.Batch) -> int:
        if batch is not self._batch:
            self._bind(batch)
        with self._feeding:
            count: int = lib.nnc_fill(self._c, len(batch))
        self._done += count
        if self._c.status:
            raise GeneratorError(
                f"the generator returned {self._c.status} at sample {self._done} (counting from 0)"
            )
        for index, labels in self._staged.items() if count else ():
            batch.set_label(labels[:count], index)
        return count

    def tell(self) -> None:
        """The callback keeps its own position, so a run that goes on must skip none of it."""

    def seek(self, position: None) -> None:
        """See `tell`."""

    def _bind(self, batch: nn.Batch) -> None:
        labels = dict(enumerate(batch.labels))
        self._staged = {
            i: np.zeros(a.shape, np.float32) for i, a in labels.items() if a.dtype != np.float32
        }
        arrays = [batch.inputs[i] for i in self._ctx.input_file_order]
        arrays += [(labels | self._staged)[i] for i in self._ctx.label_file_order]
        for i, array in enumerate(arrays):
            self._starts[i] = ffi.from_buffer("float[]", array, require_writable=True)
        self._batch = batch
