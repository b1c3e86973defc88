"""An image file as an array, the way that a viewer shows it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.extras import missing_extra
from nntrainer_plugins.producers.records import open_regular

try:
    from PIL import BmpImagePlugin, Image, ImageOps, JpegImagePlugin, PngImagePlugin
except ImportError:
    raise missing_extra("images", "an image file") from None

MAX_PIXELS = 64_000_000
# Phones take photos of 200 million. Only a progressive JPEG is held at its full size.
MAX_JPEG_PIXELS = 256_000_000

_Size = tuple[int, int]  # width, height
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The content picks among these, and no other decoder ever sees a file.
_DECODERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}


def check_image(path: Path) -> None:
    """Refuse what the header alone gives away."""
    with open_regular(path) as file, _decoding():
        _opened(file)


def read_image(
    path: Path,
    shape: tuple[int, int, int],
    *,
    resize: str = "stretch",
    interpolation: str = "bilinear",
    crop_fraction: float = 1.0,
) -> nn.Array:
    """Pixels from 0 to 1, as (channels, height, width)."""
    channels, height, width = shape
    with open_regular(path) as file, _decoding():
        image = _opened(file)
        # A JPEG can be decoded at a fraction of its size, time and memory. It may yet be turned.
        image.draft(None, (int(2 * max(height, width) / crop_fraction),) * 2)
        # Once the tags are read, their bytes go: Pillow would write them anew after turning the
        # image, which fails on the mistyped tags of some cameras.
        image.getexif()
        for key in ("exif", "Raw profile type exif"):
            image.info.pop(key, None)
        ImageOps.exif_transpose(image, in_place=True)
        deep = image.mode.startswith("I")  # Pillow would clip 16-bit grey to 8 bits, not scale it
        # Grey is resized as one channel, which gives the same values in less time.
        mode = "L" if image.mode == "L" and channels == 3 else _MODES[channels]
        image = image.convert("F") if deep else _in_mode(image, mode)
        whole = _whole_size(image.size, (width, height), resize == "crop", crop_fraction)
        image = _middle(image, whole, (width, height), Image.Resampling[interpolation.upper()])
        pixels = np.array(image, np.float32)
    pixels = pixels.reshape(height, width, -1).transpose(2, 0, 1)
    pixels /= 65535 if deep else 255
    if len(pixels) == 1 and channels == 4:
        return np.concatenate([pixels, pixels, pixels, np.ones_like(pixels)])
    return np.broadcast_to(pixels, shape)


def _whole_size(size: _Size, target: _Size, keep_proportions: bool, fraction: float) -> _Size:
    """The size before the crop. It is rounded as timm does, for the networks trained there."""
    width, height = (int(length / fraction) for length in target)
    if not keep_proportions:
        return width, height
    if width == height:
        return width * size[0] // min(size), width * size[1] // min(size)
    ratio = min(size[0] / width, size[1] / height)
    return round(size[0] / ratio), round(size[1] / ratio)


def _middle(image: Image.Image, whole: _Size, target: _Size, how: Image.Resampling) -> Image.Image:
    """The middle of the image as it would be at the size `whole`."""
    left, top = (round((length - kept) / 2) for length, kept in zip(whole, target, strict=True))
    right, bottom = left + target[0], top + target[1]
    if whole[0] * whole[1] <= 4 * target[0] * target[1]:
        return image.resize(whole, how).crop((left, top, right, bottom))
    # A thin strip would be huge when whole. Resizing only a part differs in the rounding.
    across, down = image.width / whole[0], image.height / whole[1]
    box = (
        left * across,
        top * down,
        min(right * across, image.width),
        min(bottom * down, image.height),
    )
    return image.resize(target, how, box)


def _opened(file: BinaryIO) -> Image.Image:
    start = file.read(2)
    if start not in _DECODERS:
        raise nn.Error("it is not a JPEG, PNG or BMP image" if start else "it is empty")
    file.seek(0)
    image = _DECODERS[start](file)
    shrinks = image.format == "JPEG" and not image.info.get("progressive")
    if image.width * image.height > (limit := MAX_JPEG_PIXELS if shrinks else MAX_PIXELS):
        raise nn.Error(
            f"it has {image.width:,} x {image.height:,} pixels, but the limit is {limit:,}"
        )
    return image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.has_transparency_data and mode != "RGBA":
        # The colour under a clear pixel is arbitrary, so the image is laid on white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (nn.Error, MemoryError):
        raise
    except Exception as error:  # Pillow has no one exception for bad data
        raise nn.Error(f"the image is damaged: {error}") from None
