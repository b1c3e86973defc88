"""What producers share: working through many samples in little memory."""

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
