"""NNStreamer's static tensors.

Its caps list each tensor's dimensions with the innermost first, so `28:28:1:4` is the C array
[4][1][28][28]. A buffer has one block of memory for each tensor, in the machine's byte order.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

import nntrainer_core as nn

# A buffer has no more blocks. NNStreamer packs any further tensors into the last, with a header.
MAX_TENSORS = 16
_TYPES = (
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for n in (8, 16, 32, 64) for u in ("", "u")),
)


class Tensors:
    """Buffers of one list of tensors, which has been checked against the model's inputs."""

    def __init__(
        self, model: nn.Model, count: int, dimensions: str, types: str, layout: str
    ) -> None:
        ports = model.inputs
        # NNStreamer takes a full stop too, since a comma needs quoting in a pipeline's text.
        sizes, names = ([x.strip() for x in re.split("[,.]", text)] for text in (dimensions, types))
        if not count == len(sizes) == len(names):
            raise nn.Error(
                f"the caps have num_tensors={count}, but {len(sizes)} dimensions and "
                f"{len(names)} types"
            )
        _check_count(count)
        if count != len(ports):
            inputs = ", ".join(port.name for port in ports)
            raise nn.Error(
                f"found {count} tensor(s), but the model needs one for each of: {inputs}"
            )
        for name in names:
            if name not in _TYPES:
                raise nn.Error(f"there is no tensor type '{name}'. {nn.suggestion(name, _TYPES)}")
        batches = [_batch(text, port, layout) for text, port in zip(sizes, ports, strict=True)]
        if len(set(batches)) > 1:
            raise nn.Error(f"the tensors hold {batches} samples, but each needs the same number")
        self.batch, self._layout = batches[0], layout
        self._inputs = list(zip(ports, map(np.dtype, names), strict=True))

    def read(self, data: bytes, blocks_bytes: Sequence[int]) -> list[nn.Array]:
        """`data` is the blocks end to end. A file's reader gives all the tensors in one."""
        needed = [self.batch * port.shape.sample_size * t.itemsize for port, t in self._inputs]
        if len(data) != sum(needed) or (
            len(blocks_bytes) == len(needed) and blocks_bytes != needed
        ):
            found, wanted = (" + ".join(map(str, each)) for each in (blocks_bytes or [0], needed))
            raise nn.Error(f"found a buffer of {found} bytes, but its caps need {wanted}")
        inputs, start = [], 0
        for (port, dtype), size_bytes in zip(self._inputs, needed, strict=True):
            values = np.frombuffer(data, dtype, size_bytes // dtype.itemsize, start)
            values = values.reshape(self.batch, *_sample(port, self._layout))
            inputs.append(values.transpose(0, 3, 1, 2) if self._layout == "nhwc" else values)
            start += size_bytes
        return inputs


def output_fields(model: nn.Model, batch: int) -> str:
    """The fields of the caps for what the model gives."""
    ports = model.outputs
    _check_count(len(ports))
    dimensions = ",".join(_text((batch, *port.shape.sample)) for port in ports)
    types = ",".join(port.dtype.name for port in ports)
    return (
        f"format=static, num_tensors={len(ports)}, "
        f'dimensions=(string)"{dimensions}", types=(string)"{types}"'
    )


def _check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise nn.Error(f"a buffer would hold {count} tensors, but the limit is {MAX_TENSORS}")


def _sample(port: nn.Port, layout: str) -> tuple[int, int, int]:
    channel, height, width = port.shape.sample
    return (height, width, channel) if layout == "nhwc" else (channel, height, width)


def _batch(text: str, port: nn.Port, layout: str) -> int:
    """How many samples a tensor holds. Axes of length 1 may be left out, or added."""
    # Zeros at the end stand for the axes beyond the rank.
    found = re.fullmatch(r"([1-9][0-9]{0,9}(?::[1-9][0-9]{0,9}){0,15})(?::0)*", text)
    if not found:
        raise nn.Error(f"found the dimensions {text[:200]!r}, but they need a form like 28:28:1:1")
    shape = [int(length) for length in reversed(found[1].split(":"))]
    batch = math.prod(shape) // port.shape.sample_size

    def fits(layout: str) -> bool:
        return [n for n in shape if n != 1] == [
            n for n in (batch, *_sample(port, layout)) if n != 1
        ]

    if not fits(layout):
        other = "nchw" if layout == "nhwc" else "nhwc"
        raise nn.Error(
            f"found the dimensions {text}, but '{port.name}' takes "
            f"{_text(_sample(port, layout))}:N for N samples, with the innermost first"
            + (f". They would fit with input-layout={other}." if fits(other) else "")
        )
    return batch


def _text(shape: Sequence[int]) -> str:
    return ":".join(map(str, reversed(shape)))
