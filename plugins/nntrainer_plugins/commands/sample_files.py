"""Samples in a file that is named on the command line: .npy, IDX, or bare float32 values."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.idx_file import open_idx
from nntrainer_plugins.producers.records import Records, open_regular
from nntrainer_plugins.producers.samples import squeezed

_RAW_SUFFIXES = (".dat", ".bin", ".raw", ".f32")
_Reader = Callable[[nn.Array], nn.Array]


@dataclass(frozen=True)
class SampleFile:
    path: Path
    count: int
    sample_shape: tuple[int, ...]
    _read: _Reader

    def read(self, indices: nn.Array) -> nn.Array:
        with _about(self.path):
            return self._read(indices).reshape(len(indices), *self.sample_shape)


def open_samples(path: Path, port: nn.Port, files: ExitStack, *, label: bool = False) -> SampleFile:
    """The first bytes pick the format. As in the `idx` producer, IDX pixels are scaled to 0..1."""
    with _about(path):
        file = files.enter_context(open_regular(path))
        start = file.read(6)
        if start == b"\x93NUMPY":
            array = _mapped(path)
            if array.ndim == 0 or not _sample_shape(array.shape[1:], port, label):
                array = array[None] if _sample_shape(array.shape, port, label) else array
            shape = _checked(array.shape, port, label)
            return SampleFile(path, len(array), shape, array.__getitem__)
        if path.suffix.lower() in (".npy", ".npz"):
            raise nn.Error("it needs to be one array as numpy.save writes it, and it is not")

        if _is_idx(path, start):
            shapes: list[tuple[int, ...]] = []
            records = open_idx(path, lambda s: shapes.append(_checked(s, port, label)), files)
            scaled = records.dtype == np.uint8 and not label
            return SampleFile(path, records.count, shapes[0], _reader(records, scaled=scaled))

        # Any bytes can be read as floats, so only the name can say that they are meant so.
        if path.suffix.lower() not in _RAW_SUFFIXES:
            raise nn.Error(
                f"it is neither .npy nor IDX. Raw float32 values need a name that ends in "
                f"{', '.join(_RAW_SUFFIXES)}"
            )
        size, size_bytes = port.shape.sample_size, os.fstat(file.fileno()).st_size
        count, surplus = divmod(size_bytes, 4 * size)
        if surplus:
            raise nn.Error(
                f"it is neither .npy nor IDX, and as raw float32 its {size_bytes:,} bytes end "
                f"inside a sample: '{port.name}' ({port.shape}) takes {4 * size:,} bytes for each"
            )
        records = Records(file, np.dtype("<f4"), size, count)
        return SampleFile(path, count, port.shape.sample, _reader(records, scaled=False))


def open_one_for_each(
    paths: Sequence[Path], ports: Sequence[nn.Port], files: ExitStack, *, label: bool = False
) -> list[SampleFile]:
    if len(paths) != len(ports):
        names = ", ".join(port.name for port in ports) or "none"
        raise nn.Error(
            f"found {len(paths)} file(s), but the model needs one for each of its "
            f"{'labels' if label else 'inputs'}: {names}"
        )
    return [open_samples(*pair, files, label=label) for pair in zip(paths, ports, strict=True)]


def common_count(samples: Sequence[SampleFile]) -> int:
    first = samples[0]
    for other in samples:
        if other.count != first.count:
            raise nn.Error(
                f"{other.path} holds {other.count:,} samples, but it needs {first.count:,}, "
                f"as many as {first.path}"
            )
    return first.count


def _mapped(path: Path) -> nn.Array:
    try:
        array: nn.Array = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # NumPy lets out whatever its parser of the header raises
        raise nn.Error(f"it cannot be read as an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise nn.Error(f"it holds {array.dtype.name}, but it needs numbers")
    return array


def _is_idx(path: Path, start: bytes) -> bool:
    # Read as a float32, such a header is below 1e-34, which real data does not start with.
    header = len(start) > 3 and start[:2] == b"\0\0" and 8 <= start[2] <= 14 and 0 < start[3] < 6
    return header or start[:3] == b"\x1f\x8b\x08" or path.suffix.lower() == ".idx"


def _reader(records: Records, *, scaled: bool) -> _Reader:
    def read(indices: nn.Array) -> nn.Array:
        values = np.concatenate([part for _, part in records.read(indices)])
        return values * np.float32(1 / 255) if scaled else values

    return read


def _sample_shape(found: tuple[int, ...], port: nn.Port, label: bool) -> tuple[int, ...] | None:
    """The port's shape that `found` stands for. Flat ones fit, but 32:32:3 is not 3:32:32."""
    axes, needed = squeezed(found), squeezed(port.shape.sample)
    flat = min(len(axes), len(needed)) == 1
    if axes == needed or (flat and math.prod(axes) == math.prod(needed)):
        return port.shape.sample
    class_numbers = port.shape.sample[:2]
    return class_numbers if label and axes == squeezed(class_numbers) else None


def _checked(shape: tuple[int, ...], port: nn.Port, label: bool) -> tuple[int, ...]:
    if shape and (sample_shape := _sample_shape(shape[1:], port, label)):
        return sample_shape
    raise nn.Error(
        f"it holds an array of shape {shape}, but the {'label' if label else 'input'} "
        f"'{port.name}' needs samples of {port.shape}{', or class numbers' if label else ''}"
    )


@contextmanager
def _about(path: Path) -> Iterator[None]:
    with nn.located(nn.Place(file=str(path))):
        try:
            yield
        except OSError as error:
            raise nn.Error(f"cannot be read: {error.strerror or error}") from None
