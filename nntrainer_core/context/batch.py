"""The buffers that a producer fills, and the rules for what may go into them."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nntrainer_core import kernels
from nntrainer_core.context.arrays import Array
from nntrainer_core.context.contract import Port
from nntrainer_core.errors import Error


class Batch:
    """Room for `len(batch)` samples, as arrays shaped (samples, channel, height, width).

    Write into `inputs` and `labels`, or let `set_input` and `set_label` check and convert.
    `labels` is empty when the model only predicts.
    """

    def __init__(
        self,
        inputs: Sequence[tuple[Port, Array]],
        labels: Sequence[tuple[Port, Array]],
        sample_numbers: Sequence[int] | Array,
    ) -> None:
        self._input_ports = [port for port, _ in inputs]
        self._label_ports = [port for port, _ in labels]
        self._sample_numbers = sample_numbers
        self.inputs = [array for _, array in inputs]
        self.labels = [array for _, array in labels]

    def __len__(self) -> int:
        return len(self.inputs[0])

    def renumbered(self, sample_numbers: Sequence[int] | Array) -> "Batch":
        """The same batch, for the next samples."""
        self._sample_numbers = sample_numbers
        return self

    def set_input(self, values: ArrayLike, index: int = 0, *, row: int = 0) -> None:
        """Copy samples, stacked along their first axis, into input `index` from `row` on."""
        samples = input_samples(values, self._input_ports[index])
        target = self.inputs[index][row : row + len(samples)]
        _convert(samples, target)
        if self._input_ports[index].pixels and samples.dtype == np.uint8:
            target /= 255

    def set_label(self, values: ArrayLike, index: int = 0, *, row: int = 0) -> None:
        """As `set_input`. Class numbers become one-hot along the width."""
        port = self._label_ports[index]
        samples = label_samples(values, port)
        target = self.labels[index][row : row + len(samples)]
        if samples.size == target.size:
            _convert(samples, target)
            if target.dtype.kind != "f":
                bad = target != samples.reshape(target.shape)
                self._refuse_any(bad, samples, row, port, f"a whole number that fits {port.dtype}")
            return
        classes = port.shape.width
        if samples.dtype.kind == "f" or not _within(samples, 0, classes - 1):
            valid = (samples >= 0) & (samples < classes)
            if samples.dtype.kind == "f":
                valid &= samples == np.floor(samples)
            self._refuse_any(~valid, samples, row, port, f"a class number from 0 to {classes - 1}")
        target.fill(0)
        target.reshape(-1, classes)[np.arange(samples.size), samples.ravel().astype(np.intp)] = 1

    def check_labels(self, count: int) -> None:
        """Refuse the first `count` samples if a label is outside the bounds that its loss gave."""
        for port, labels in zip(self._label_ports, self.labels, strict=True):
            if port.bounds is not None and not _within(labels[:count], *port.bounds):
                (low, high), values = port.bounds, labels[:count]
                outside = ~((values >= low) & (values <= high))
                self._refuse_any(outside, values, 0, port, f"a value from {low} to {high}")

    def not_finite(self, count: int) -> str | None:
        """In words, the first NaN or infinity in the inputs of the first `count` samples."""
        for port, inputs in zip(self._input_ports, self.inputs, strict=True):
            if (at := first_not_finite(inputs[:count])) is not None:
                return (
                    f"sample {self._sample_numbers[at // inputs[0].size]} (counting from 0) has "
                    f"the value {inputs.flat[at]} for '{port.name}'"
                )
        return None

    def _refuse_any(self, bad: Array, values: Array, row: int, port: Port, needs: str) -> None:
        if bad.any():
            at = int(bad.argmax())
            sample = self._sample_numbers[row + at // (values.size // len(values))]
            raise Error(
                f"sample {sample} (counting from 0) has the label {values.flat[at]:g}, "
                f"but '{port.name}' needs {needs}"
            )


def first_not_finite(values: Array) -> int | None:
    """The flat index of a NaN or an infinity in a contiguous float32 array, if there is one."""
    # One pass with no temporary settles the usual case. Huge values alone can fail it too.
    kernels.sum_squares(values, squares := np.empty(1, np.float32))
    if math.isfinite(squares.item()):
        return None
    finite = np.isfinite(values)
    return None if finite.all() else int(finite.argmin())


def input_samples(values: ArrayLike, port: Port) -> Array:
    """`values` as an array of samples that fit an input. Axes of length 1 may be left out."""
    samples = _numbers(values, port)
    if samples.ndim == 0 or _squeezed(samples.shape[1:]) != _squeezed(port.shape.sample):
        raise Error(_misfit("input", samples, port, ""))
    return samples


def label_samples(values: ArrayLike, port: Port) -> Array:
    """As `input_samples`, but a class number may stand for each row along the width."""
    samples = _numbers(values, port)
    allowed = [_squeezed(port.shape.sample)]
    if one_hot := port.dtype.kind == "f" and port.shape.width > 1:
        allowed.append(_squeezed(port.shape.sample[:2]))
    if samples.ndim == 0 or _squeezed(samples.shape[1:]) not in allowed:
        classes = f", or class numbers below {port.shape.width}" if one_hot else ""
        if one_hot and len(allowed[0]) > 1 and samples.ndim == 1:
            classes += ", one for each row. For one class a sample, flatten before the last layer"
        raise Error(_misfit("label", samples, port, classes))
    return samples


def per_port(data: Any, ports: Sequence[Port], what: str, samples: int = 1) -> list[Any]:
    """Split what a user passed as x or y into one item for each port.

    Several are a list or tuple in the ports' order, or a dict by layer name. `samples` is how many
    are expected, where that is known.
    """
    names = [port.name for port in ports]
    if isinstance(data, dict):
        by_name = {str(name).lower(): value for name, value in data.items()}
        if sorted(by_name) != sorted(names):
            raise Error(f"found the {what}s {list(data)}, but the model needs {names}")
        return [by_name[name] for name in names]
    several = isinstance(data, list | tuple)
    if len(ports) == 1:
        # [x] is the list form if x is a whole array of samples, and else a list of one sample.
        if several and len(data) == 1 and isinstance(data[0], np.ndarray):
            whole = samples > 1 or _squeezed(data[0].shape) != _squeezed(ports[0].shape.sample)
            return [data[0] if whole and data[0].ndim else data]
        return [data]
    if not several or len(data) != len(ports):
        found = len(data) if several else 1
        raise Error(f"found {found} {what}(s), but the model needs a list of {len(ports)}: {names}")
    return list(data)


def _convert(samples: Array, target: Array) -> None:
    """What does not fit is found afterwards, so NumPy need not warn of it."""
    with nullcontext() if samples.dtype == target.dtype else np.errstate(all="ignore"):
        target[...] = samples.reshape(target.shape)


def _within(values: Array, low: float, high: float) -> bool:
    """Quicker than comparing each. These two find a NaN, if there is one."""
    return (
        not values.size
        or low <= values.item(values.argmin()) <= values.item(values.argmax()) <= high
    )


def _numbers(values: ArrayLike, port: Port) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise Error(f"the data for '{port.name}' is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"the data for '{port.name}' holds {array.dtype.name}, but it needs numbers")
    return array


@lru_cache(maxsize=256)
def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _misfit(what: str, samples: Array, port: Port, alternative: str) -> str:
    needed = ", ".join(map(str, ["samples", *(_squeezed(port.shape.sample) or [1])]))
    message = (
        f"found an array of shape {samples.shape}, but the {what} '{port.name}' ({port.shape}) "
        f"needs ({needed}){alternative}"
    )
    if _squeezed(samples.shape) == _squeezed(port.shape.sample):
        message += ". For one sample, add an axis in front: x[None]"
    return message
