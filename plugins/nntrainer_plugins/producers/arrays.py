from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.samples import are_class_numbers, check_class_numbers, chunks


def _example(_: Path) -> dict[str, nn.Array]:
    return {"x": np.arange(60).reshape(10, 2, 3), "y": np.arange(10) % 3}


def _are_words(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], str)
    flat = hasattr(data, "__array__") and getattr(data, "ndim", 0) == 1
    return flat and isinstance(next(iter(data), None), str)  # type: ignore[call-overload]


class Arrays(nn.Producer):
    """Samples in arrays, along their first axis. It is what `fit(x, y)` uses.

    Arrays of any numeric type, memory-mapped ones too, are read where they lie and converted a
    batch at a time. Several inputs or labels are a list, or a dict by layer name. For a model
    with a tokenizer, x may be strings, and then y may be the names of classes.
    """

    x: object = nn.prop(help="The inputs.")
    y: object = nn.prop(default=None, help="Class numbers, or labels shaped like the output.")
    buffer_size = 0  # handing a batch from thread to thread costs more than reading it

    examples = (nn.Example(setup=_example, input_shape="2:3", label_shape=3),)

    def open(self, ctx: nn.DataContext) -> None:
        with nn.located(None, "x"):
            if texts := _are_words(self.x):
                from nntrainer_plugins.producers import strings

                given = strings.as_inputs(self.x, ctx)
            else:
                given = nn.per_port(self.x, ctx.inputs, "input")
            self._inputs = list(map(nn.input_samples, given, ctx.inputs))
        self._labels: list[nn.Array] = []
        if ctx.needs_labels:
            with nn.located(None, "y"):
                if self.y is None:
                    raise nn.Error("no labels were given, and only prediction can do without")
                y = strings.as_classes(self.y, ctx) if texts and _are_words(self.y) else self.y
                given = nn.per_port(y, ctx.labels, "label", self.length())
                self._labels = list(map(nn.label_samples, given, ctx.labels))
        self._check_counts(ctx)
        with nn.located(None, "y"):
            for labels, port in zip(self._labels, ctx.labels, strict=False):
                if len(labels) and are_class_numbers(labels[0].size, port):
                    for rows in chunks(len(labels), labels[0].nbytes):
                        check_class_numbers(labels[rows], port, rows.start)

    def length(self) -> int:
        return len(self._inputs[0])

    def revision(self) -> object:
        return revisions.of_arrays([*self._inputs, *self._labels])

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for arrays, store in ((self._inputs, batch.set_input), (self._labels, batch.set_label)):
            for i, array in enumerate(arrays):
                for rows in chunks(len(indices), array.nbytes // len(array)):
                    store(array[indices[rows]], i, row=rows.start)

    def _check_counts(self, ctx: nn.DataContext) -> None:
        for key, arrays, ports in (
            ("x", self._inputs, ctx.inputs),
            ("y", self._labels, ctx.labels),
        ):
            for array, port in zip(arrays, ports, strict=False):
                if len(array) != self.length():
                    raise nn.Error(
                        f"found {len(array)} samples for '{port.name}', but it needs "
                        f"{self.length()}, as many as x has for '{ctx.inputs[0].name}'",
                        key=key,
                    )
