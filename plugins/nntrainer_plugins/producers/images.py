import os
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.classes import class_numbers
from nntrainer_plugins.producers.image_list import ImageList
from nntrainer_plugins.producers.records import about_file


def _example(directory: Path) -> dict[str, Path]:
    from nntrainer_plugins.producers.image_file import Image  # type: ignore[attr-defined]

    for i in range(10):
        (folder := directory / "abc"[i % 3]).mkdir(exist_ok=True)
        Image.new("RGB", (7, 9), (20 * i, i, 0)).save(folder / f"{i}.png")
    return {"path": directory}


class Images(nn.Producer):
    """JPEG, PNG and BMP files, in a folder for each class. It needs Pillow (the extra `images`).

    Each is turned as its EXIF data says, and brought to the input's size and channels: grey, RGB
    or RGBA, with pixels from 0 to 1. Other files, and hidden ones, are passed over.
    """

    path: Path = nn.prop(help="The folder of class folders. For prediction, any folder or image.")
    resize: Literal["stretch", "crop"] | None = nn.prop(
        default=None,
        help="For other proportions: stretch the image, or crop it to its middle. By default as "
        "in training, or else stretch.",
    )
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = nn.prop(
        default=None, help="How to resize. By default as in training, or else bilinear."
    )
    crop_fraction: float | None = nn.prop(
        default=None,
        at_least=0.25,
        at_most=1,
        help="Resize to the input's size divided by this, and keep the middle. By default as in "
        "training, or else 1.",
    )
    shape: nn.Shape | None = nn.prop(
        default=None, help="channels:height:width, for a model whose input is flat."
    )
    standardize: bool = nn.prop(
        default=False, help="Have the model scale each channel to mean 0 and deviation 1."
    )

    examples = (nn.Example(setup=_example, input_shape="3:4:5", label_shape=3),)

    _list: ImageList | None = None

    def open(self, ctx: nn.DataContext) -> None:
        # Imported here, so that a model that names this type loads without Pillow.
        from nntrainer_plugins.producers import image_file

        self._decoder = image_file
        self._read_as_in_training(ctx)
        with about_file(self.path, "path"):
            if ctx.needs_labels or os.path.isdir(self.path):
                self._list = ImageList(self.path, in_folders=ctx.needs_labels)
            if not self.length():
                where = " in a folder for each class, as in cat/1.jpg" if ctx.needs_labels else ""
                raise nn.Error(f"it needs JPEG, PNG or BMP images{where}, and it has none")
        if ctx.needs_labels:
            self._open_labels(ctx)
        channels = np.ones((ctx.inputs[0].shape.sample[0], 1, 1), bool)
        ctx.remember(
            notes={"images": {"shape": ":".join(map(str, self._shape)), **self._fitting}},
            pixels=[0],
            standardize={0: channels} if self.standardize else None,
        )

    def length(self) -> int:
        return self._list.count if self._list else 1

    def file(self, index: int) -> Path:
        """Where a sample comes from."""
        return self.path / self._list[index] if self._list else self.path

    def revision(self) -> object:
        return revisions.of_files(map(self.file, range(self.length())))

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for row, index in enumerate(indices.tolist()):
            with about_file(path := self.file(index), "path"):
                pixels = self._decoder.read_image(path, self._shape, **self._fitting)
            batch.inputs[0][row] = pixels.reshape(batch.inputs[0].shape[1:])
            if batch.labels:
                batch.set_label([self._numbers[self._class_of(path)]], row=row)

    def close(self) -> None:
        if self._list:
            self._list.close()

    def _class_of(self, path: Path) -> str:
        return path.parts[len(self.path.parts)]

    def _read_as_in_training(self, ctx: nn.DataContext) -> None:
        try:
            trained = self.with_properties(**ctx.notes.get("images", {}))
        except (nn.Error, TypeError):
            raise nn.Error("the model's data_notes on images are damaged", key="type") from None
        port, *others = ctx.inputs
        if others:
            raise nn.Error(f"the model has {len(ctx.inputs)} inputs, but needs one", key="type")
        flat = port.shape.sample[:2] == (1, 1)
        shape = self.shape or (trained.shape if flat else port.shape)
        if shape is None:
            raise nn.Error(
                f"'{port.name}' is flat ({port.shape}), so it needs the images' shape, as in "
                "1:28:28",
                key="shape",
            )
        if shape.sample != port.shape.sample and not (
            flat and shape.sample_size == port.shape.width
        ):
            raise nn.Error(f"found {shape}, but '{port.name}' takes {port.shape}", key="shape")
        if shape.sample[0] not in (1, 3, 4):
            raise nn.Error(
                f"'{port.name}' takes {shape}, but an image is channels:height:width, with 1 "
                "channel (grey), 3 (RGB) or 4 (RGBA)",
                key="type",
            )
        self._shape = shape.sample
        self._fitting: dict[str, Any] = {"resize": "stretch"}
        for key in ("resize", "interpolation", "crop_fraction"):
            if value := getattr(self, key) or getattr(trained, key):
                self._fitting[key] = value

    def _open_labels(self, ctx: nn.DataContext) -> None:
        if len(ctx.labels) != 1 or ctx.labels[0].shape.sample[:2] != (1, 1):
            raise nn.Error("the model needs other labels than one class a sample", key="type")
        counts: Counter[str] = Counter()
        for path in map(self.file, range(self.length())):
            counts[self._class_of(path)] += 1
            with about_file(path, "path"):
                self._decoder.check_image(path)
        with about_file(self.path, "path"):
            self._numbers = class_numbers(ctx, counts, {name: f"folder {name}" for name in counts})
