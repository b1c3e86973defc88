from typing import Any

import numpy as np

import nntrainer_core as nn


class Indexed(nn.Producer):
    """Anything with `__len__` and `__getitem__`, such as a PyTorch data set. The core shuffles.

    An item is one sample: a pair (x, y), or for prediction also x alone. With several inputs or
    labels it may be flat, as in (x1, x2, y). It is what `fit(data_set)` uses.
    """

    samples: object = nn.prop(help="The data set.")

    examples = (
        nn.Example(samples=[([i, -i], i % 3) for i in range(10)], input_shape=2, label_shape=3),
    )

    def open(self, ctx: nn.DataContext) -> None:
        self._ctx = ctx
        samples: Any = self.samples
        if not (hasattr(samples, "__len__") and hasattr(samples, "__getitem__")):
            raise nn.Error(
                f"found {self.samples!r:.60}, but it needs __len__ and __getitem__", key="samples"
            )
        self._samples, self._length = samples, len(samples)

    def length(self) -> int:
        return self._length

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        # All are fetched before any is stored, as the data's code may call the model.
        samples = [self._sample(index) for index in indices.tolist()]
        for row, (inputs, labels) in enumerate(samples):
            for i, values in enumerate(inputs):
                batch.set_input(values, i, row=row)
            for i, values in enumerate(labels):
                batch.set_label(values, i, row=row)

    def _sample(self, index: int) -> tuple[list[nn.Array], list[nn.Array]]:
        at = f"at sample {index} (counting from 0)"
        try:
            item = self._samples[index]
        except Exception as error:
            raise nn.Error(
                f"{at}, the data's code raised {type(error).__name__}: {error}"
            ) from error
        try:
            return self._labelled(item) if self._ctx.needs_labels else (self._unlabelled(item), [])
        except nn.Error as error:
            raise nn.Error(f"{at}: {error.cause}") from None

    def _labelled(self, item: Any) -> tuple[list[nn.Array], list[nn.Array]]:
        x, y = self._pair(item)
        given = zip(nn.per_port(y, self._ctx.labels, "label"), self._ctx.labels, strict=True)
        return self._inputs(x), [nn.label_samples(_one(v, port), port) for v, port in given]

    def _unlabelled(self, item: Any) -> list[nn.Array]:
        """Of two things that read either way, a tuple is (x, y) and a list is x."""
        readings = [lambda: self._inputs(item), lambda: self._inputs(self._pair(item)[0])]
        if isinstance(item, tuple):
            readings.reverse()
        try:
            return readings[0]()
        except nn.Error as error:
            try:
                return readings[1]()
            except nn.Error:
                raise error from None

    def _pair(self, item: Any) -> tuple[Any, Any]:
        inputs, labels = len(self._ctx.inputs), len(self._ctx.labels)
        if not isinstance(item, list | tuple) or len(item) not in (2, inputs + max(labels, 1)):
            size = f" of length {len(item)}" if isinstance(item, list | tuple) else ""
            raise nn.Error(f"found a {type(item).__name__}{size}, but it needs a pair (x, y)")
        if len(item) == 2:
            return item[0], item[1]
        return item[:inputs] if inputs > 1 else item[0], item[inputs:] if labels > 1 else item[-1]

    def _inputs(self, x: Any) -> list[nn.Array]:
        given = zip(nn.per_port(x, self._ctx.inputs, "input"), self._ctx.inputs, strict=True)
        return [nn.input_samples(_one(values, port), port) for values, port in given]


def _one(values: Any, port: nn.Port) -> nn.Array:
    """A batch of one. It is a copy, so that the data's code may reuse its buffer."""
    try:
        return np.asarray(values)[None].copy()
    except (ValueError, TypeError, RuntimeError) as error:
        raise nn.Error(f"the data for '{port.name}' is not an array of numbers: {error}") from None
