import os
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.classes import class_numbers
from nntrainer_plugins.producers.records import Records, about_file, open_regular
from nntrainer_plugins.producers.samples import check_class_numbers, sample_shape

_SHAPE, _PIXELS = (3, 32, 32), 3072
_FILES = {"train": ("data_batch_*.bin", "train.bin"), "test": ("test_batch.bin", "test.bin")}
_MAX_NAMES_BYTES = 1 << 16


def _example(directory: Path) -> dict[str, Path]:
    records = np.random.default_rng(0).integers(0, 256, (10, 1 + _PIXELS), np.uint8)
    records[:, 0] = range(10)
    records.tofile(path := directory / "data_batch_1.bin")
    return {"path": path}


class Cifar(nn.Producer):
    """The binary version of CIFAR-10 or CIFAR-100: 3:32:32 images, with pixels from 0 to 1.

    A model with 20 outputs gets CIFAR-100's coarse labels, and any other the fine ones. The class
    names are read from the text files that come with the data, if they are there.
    """

    path: Path = nn.prop(help="One .bin file, or the folder that the archive unpacks to.")
    split: Literal["train", "test"] | None = nn.prop(
        default=None, help="Which of a folder's files to read."
    )
    standardize: bool = nn.prop(
        default=False, help="Have the model scale each channel to mean 0 and deviation 1."
    )

    examples = (nn.Example(setup=_example, input_shape="3:32:32", label_shape=10),)

    _files: ExitStack | None = None

    def open(self, ctx: nn.DataContext) -> None:
        port = ctx.inputs[0]
        one_label = len(ctx.labels) == 1 and ctx.labels[0].shape.sample[:2] == (1, 1)
        if len(ctx.inputs) > 1 or not sample_shape(_SHAPE, port, label=False):
            found = ", ".join(str(each.shape) for each in ctx.inputs)
            raise nn.Error(f"the model takes {found}, but CIFAR gives 3:32:32", key="type")
        if ctx.needs_labels and not one_label:
            raise nn.Error("the model needs other labels than one class a sample", key="type")
        classes = ctx.labels[0].shape.width if ctx.labels else 0
        self._files = ExitStack()
        self._parts: list[tuple[Path, Records]] = []
        for path in self._paths():
            with about_file(path, "path"):
                file = self._files.enter_context(open_regular(path))
                self._parts.append((path, _records(file, classes)))
        self._ends = np.cumsum([records.count for _, records in self._parts])
        self._coarse = classes == 20
        if ctx.needs_labels:
            self._open_labels(ctx)
        channels = np.ones((port.shape.sample[0], 1, 1), bool)
        ctx.remember(pixels=[0], standardize={0: channels} if self.standardize else None)

    def length(self) -> int:
        return int(self._ends[-1])

    def revision(self) -> object:
        return revisions.of_files(path for path, _ in self._parts)

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        images, labels = batch.inputs[0], np.empty(len(indices), np.uint8)
        for (path, records), end in zip(self._parts, self._ends, strict=True):
            start = end - records.count
            (wanted,) = np.nonzero((indices >= start) & (indices < end))
            with about_file(path, "path"):
                for rows, values in records.read(indices[wanted] - start):
                    images[wanted[rows]] = values[:, -_PIXELS:].reshape(-1, *images.shape[1:])
                    labels[wanted[rows]] = self._labels(values)
        images /= 255
        if batch.labels:
            batch.set_label(self._numbers[labels])

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _paths(self) -> list[Path]:
        if not os.path.isdir(self.path):
            return [self.path]
        if self.split is None:
            raise nn.Error("no value was given, and a folder needs train or test", key="split")
        for pattern in _FILES[self.split]:
            if paths := sorted(self.path.glob(pattern)):
                return paths
        raise nn.Error(
            f"{self.path} has no {' or '.join(_FILES[self.split])}. It needs CIFAR's binary "
            "version, unpacked; the Python version is a pickle, which is never loaded.",
            key="path",
        )

    def _labels(self, records: nn.Array) -> nn.Array:
        """A record of CIFAR-100 starts with the coarse label, then the fine one."""
        return records[:, 0 if self._coarse else -_PIXELS - 1]

    def _open_labels(self, ctx: nn.DataContext) -> None:
        for path, records in self._parts:
            with about_file(path, "path"):
                for rows, values in records.scan():
                    check_class_numbers(self._labels(values), ctx.labels[0], rows.start)
        self._numbers = np.arange(256)
        path, records = self._parts[0]
        hundred = f"{'coarse' if self._coarse else 'fine'}_label_names.txt"
        path = path.with_name("batches.meta.txt" if records.size == _PIXELS + 1 else hundred)
        if not path.is_file():
            return
        with about_file(path, "path"):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                lines = file.read(_MAX_NAMES_BYTES).splitlines()
            names = [line.strip() for line in lines if line.strip()][:256]
            if ctx.class_names:
                places = {name: f"line {i}" for i, name in enumerate(names, 1)}
                numbers = class_numbers(ctx, dict.fromkeys(names, 1), places)
                self._numbers[: len(names)] = [numbers[name] for name in names]
            elif len(names) == ctx.labels[0].shape.width:
                ctx.remember(class_names=names)


def _records(file: BinaryIO, classes: int) -> Records:
    """A file has no header, so its size tells one label from two, and the model settles a tie."""
    size_bytes = os.fstat(file.fileno()).st_size
    for size in (_PIXELS + 2, _PIXELS + 1) if classes in (20, 100) else (_PIXELS + 1, _PIXELS + 2):
        if size_bytes % size == 0:
            return Records(file, np.dtype(np.uint8), size, size_bytes // size)
    raise nn.Error(
        f"it has {size_bytes:,} bytes, but CIFAR's binary version has 3,073 for each image, or "
        "3,074 in CIFAR-100. It is cut short, still packed, or the Python version."
    )
