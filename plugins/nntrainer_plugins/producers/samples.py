"""What producers share: working through many samples in little memory."""

import math
from collections.abc import Iterator

import numpy as np

import nntrainer_core as nn

_CHUNK_BYTES = 1 << 20


def chunks(count: int, sample_bytes: int) -> Iterator[slice]:
    """Stretches of `count` samples, short enough for a copy of one not to matter."""
    step = max(_CHUNK_BYTES // sample_bytes, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def are_class_numbers(sample_size: int, port: nn.Port) -> bool:
    """Whether labels of this size are small, so that all of them are cheap to check."""
    return sample_size * port.shape.width == port.shape.sample_size


def check_class_numbers(labels: nn.Array, port: nn.Port, first_sample: int) -> None:
    """Refuse now what a batch would refuse in the middle of an epoch."""
    if (classes := port.shape.width) > 1:
        valid = (labels >= 0) & (labels < classes)
        if labels.dtype.kind == "f":
            valid &= labels == np.floor(labels)
        needs = f"a class number from 0 to {classes - 1}"
    elif port.bounds:
        low, high = port.bounds
        valid, needs = (labels >= low) & (labels <= high), f"a value from {low} to {high}"
    else:
        return
    if not valid.all():
        at = int(valid.argmin())
        raise nn.Error(
            f"sample {first_sample + at // labels[0].size} (counting from 0) has the label "
            f"{labels.flat[at]:g}, but '{port.name}' needs {needs}"
        )


def sample_shape(found: tuple[int, ...], port: nn.Port, label: bool) -> tuple[int, ...] | None:
    """The port's shape that `found` stands for. Flat ones fit, but 32:32:3 is not 3:32:32."""
    axes, needed = squeezed(found), squeezed(port.shape.sample)
    flat = min(len(axes), len(needed)) == 1
    if axes == needed or (flat and math.prod(axes) == math.prod(needed)):
        return port.shape.sample
    class_numbers = port.shape.sample[:2]
    return class_numbers if label and axes == squeezed(class_numbers) else None


def checked_sample_shape(shape: tuple[int, ...], port: nn.Port, label: bool) -> tuple[int, ...]:
    """As `sample_shape`, for an array with the samples along its first axis."""
    if shape and (fitting := sample_shape(shape[1:], port, label)):
        return fitting
    raise nn.Error(
        f"it holds an array of shape {shape}, but the {'label' if label else 'input'} "
        f"'{port.name}' needs samples of {port.shape}{', or class numbers' if label else ''}"
    )


def features(port: nn.Port) -> nn.Array:
    """What to standardize apart: the channels of an image, or else the columns."""
    channels, _, width = port.shape.sample
    return np.ones((channels, 1, 1) if channels > 1 else width, bool)
