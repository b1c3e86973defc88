import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


class RandomSamples(nn.Producer):
    """Uniform inputs and one-hot labels, for trying and timing a model without data.

    A sample depends only on the seeds and on its number. A label of width 1 is 0 or 1.
    """

    num_samples: int = nn.prop(default=512, at_least=1, at_most=1 << 40, help="In an epoch.")
    min: float = nn.prop(default=0.0, at_least=-1e38, help="The lowest input value.")
    max: float = nn.prop(default=1.0, at_most=1e38, help="The upper end of the input values.")
    seed: int = nn.prop(
        default=0, at_least=0, help="Joins the model's seed, so that two sets can differ."
    )
    buffer_size = 0  # handing a batch from thread to thread costs more than reading it

    def validate(self) -> None:
        if self.min > self.max:
            raise nn.Error(f"found {self.min}, but it cannot be above max, {self.max}", key="min")

    def open(self, ctx: nn.DataContext) -> None:
        def keys(role: str, count: int) -> list[int]:
            return [nn.random_key(ctx.seed, role, self.seed, i) for i in range(count)]

        self._input_keys = keys("random input", len(ctx.inputs))
        self._label_keys = keys("random label", len(ctx.labels))

    def length(self) -> int:
        return self.num_samples

    def revision(self) -> object:
        return 0

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for inputs, key in zip(batch.inputs, self._input_keys, strict=True):
            _draw(inputs, indices, self.min, self.max, key)
        for i, labels in enumerate(batch.labels):
            draws = np.empty(labels.shape[:-1], np.float32)
            _draw(draws, indices, 0.0, 1.0, self._label_keys[i])
            # In float64 the product stays below the number of classes.
            classes = np.multiply(draws, max(labels.shape[-1], 2), dtype=np.float64)
            batch.set_label(classes.astype(np.int64), i)


def _draw(rows: nn.Array, indices: nn.Array, low: float, high: float, key: int) -> None:
    for row, index in zip(rows, indices.tolist(), strict=True):
        kernels.random_uniform(row, low, high, key, index * row.size % (1 << 62))
