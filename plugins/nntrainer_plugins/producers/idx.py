import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.idx_file import open_idx
from nntrainer_plugins.producers.records import Records, about_file
from nntrainer_plugins.producers.samples import are_class_numbers, check_class_numbers, squeezed

# Holding the labels halves the system calls of a batch. MNIST's take 60,000 bytes.
_MAX_HELD_BYTES = 2 << 20
_MAX_TABULATED_CLASSES = 256


def _example(directory: Path) -> dict[str, Path]:
    files = {"images": np.arange(60).reshape(10, 2, 3), "labels": np.arange(10) % 3}
    for name, values in files.items():
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (directory / name).write_bytes(header + values.astype(np.uint8).tobytes())
    return {name: directory / name for name in files}


class Idx(nn.Producer):
    """Two IDX files, the format of MNIST, gzipped or not, for a model with one input and label.

    A gzipped file is inflated to a temporary file (in TMPDIR), and never into memory.
    """

    images: Path = nn.prop(help="The inputs, each shaped like the model's, or as long if flat.")
    labels: Path | None = nn.prop(
        default=None, help="Class numbers, or shaped like the output. Prediction needs none."
    )
    scale: float | None = nn.prop(
        default=None,
        at_least=-1e38,
        at_most=1e38,
        help="Multiplies the inputs. By default 1/255 for unsigned bytes, else 1.",
    )
    buffer_size = 0  # handing a batch from thread to thread costs more than reading it

    examples = (nn.Example(setup=_example, input_shape="2:3", label_shape=3),)

    _files: ExitStack | None = None
    _batch: nn.Batch | None = None  # the one that `_read` fills
    _labels: Records | None = None
    _held_labels: nn.Array | None = None
    _one_hot: nn.Array | None = None  # a row for each class, if the labels are known to be those

    def open(self, ctx: nn.DataContext) -> None:
        if len(ctx.inputs) > 1 or (ctx.needs_labels and len(ctx.labels) != 1):
            raise nn.Error(
                f"the model has {len(ctx.inputs)} input(s) and {len(ctx.labels)} label(s), "
                "but IDX files hold one of each",
                key="type",
            )
        if ctx.needs_labels and self.labels is None:
            raise nn.Error("no file was given, and only prediction can do without", key="labels")
        self._files = files = ExitStack()
        with about_file(self.images, "images"):
            self._images = open_idx(self.images, partial(_check_images, ctx.inputs[0]), files)
        usual = 1 / 255 if self._images.dtype == np.uint8 else 1.0
        self._scale = np.float32(usual if self.scale is None else self.scale)
        self._threads = ctx.threads
        if ctx.needs_labels and self.labels:
            with about_file(self.labels, "labels"):
                self._open_labels(self.labels, ctx.labels[0], files)

    def length(self) -> int:
        return self._images.count

    def revision(self) -> object:
        return revisions.of_files([self.images, self.labels])

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        try:
            if batch is not self._batch:
                self._read, self._batch = self._reader(batch.inputs[0]), batch
            self._read(indices)
        except (nn.Error, OSError):
            with about_file(self.images, "images"):  # entered only now, for its cost
                raise
        if self._held_labels is not None and self._one_hot is not None:
            self._one_hot.take(self._held_labels.take(indices, 0), 0, batch.labels[0], "clip")
        elif self._held_labels is not None:
            batch.set_label(self._held_labels[indices])
        elif self._labels:
            with about_file(self.labels, "labels"):
                for rows, values in self._labels.read(indices):
                    batch.set_label(values.reshape(self._label_shape), row=rows.start)

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _reader(self, inputs: nn.Array) -> Callable[[nn.Array], None]:
        if self._images.dtype == np.uint8:
            return self._images.reader([inputs], float(self._scale), self._threads)
        return partial(_convert, self._images, self._scale, inputs)

    def _open_labels(self, path: Path, port: nn.Port, files: ExitStack) -> None:
        self._labels = labels = open_idx(path, partial(self._check_labels, port), files)
        numbers = are_class_numbers(labels.size, port)
        self._label_shape = (-1, *port.shape.sample[: 2 if numbers else 3])
        parts: Iterable[tuple[slice, nn.Array]] = labels.scan()
        if 0 < labels.count * labels.size * labels.dtype.itemsize <= _MAX_HELD_BYTES:
            parts = list(parts)
            self._held_labels = np.concatenate([v for _, v in parts]).reshape(self._label_shape)
        for rows, values in parts if numbers else ():
            check_class_numbers(values, port, rows.start)
        few_classes = 1 < port.shape.width <= _MAX_TABULATED_CLASSES
        if numbers and few_classes and labels.dtype.kind != "f" and port.dtype.kind == "f":
            self._one_hot = np.eye(port.shape.width, dtype=port.dtype)

    def _check_labels(self, port: nn.Port, shape: tuple[int, ...]) -> None:
        if not _fits(shape[1:], port) and squeezed(shape[1:]) != squeezed(port.shape.sample[:2]):
            raise nn.Error(
                f"it holds an array of shape {shape}, but the label '{port.name}' needs class "
                f"numbers, or samples of {port.shape}"
            )
        if shape[0] != self.length():
            raise nn.Error(
                f"it holds {shape[0]:,} labels, but it needs {self.length():,}, "
                f"one for each image in {self.images}"
            )


def _convert(images: Records, scale: np.float32, inputs: nn.Array, indices: nn.Array) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        for rows, values in images.read(indices):
            target = inputs[rows].reshape(values.shape)
            target[...] = values
            target *= scale


def _check_images(port: nn.Port, shape: tuple[int, ...]) -> None:
    if not _fits(shape[1:], port):
        hint = ". It looks like labels: are images and labels swapped?" if len(shape) == 1 else ""
        raise nn.Error(
            f"it holds an array of shape {shape}, but the input '{port.name}' needs samples of "
            f"{port.shape}{hint}"
        )


def _fits(sample: tuple[int, ...], port: nn.Port) -> bool:
    """Equal sizes are enough only if one side is flat: 32:32:3 is not 3:32:32."""
    found, needed = squeezed(sample), squeezed(port.shape.sample)
    flat = min(len(found), len(needed)) == 1
    return found == needed or (flat and math.prod(found) == math.prod(needed))
