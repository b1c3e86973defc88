"""Files of one array each, named on the command line: .npy, IDX, or bare float32 values."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers.idx_file import open_idx
from nntrainer_plugins.producers.npy_file import MAGIC, open_npy
from nntrainer_plugins.producers.records import Records, open_regular
from nntrainer_plugins.producers.samples import checked_sample_shape, sample_shape

_RAW_SUFFIXES = (".dat", ".bin", ".raw", ".f32")


@dataclass(frozen=True)
class _File:
    path: Path
    records: Records
    sample_shape: tuple[int, ...]
    holds_pixels: bool = False


class SampleFiles(nn.Producer):
    """A file for each input and label of the model, in any mixture of the formats."""

    def __init__(self, inputs: Sequence[Path], labels: Sequence[Path] = ()) -> None:
        super().__init__()
        self._paths = inputs, labels
        self._files = ExitStack()

    def open(self, ctx: nn.DataContext) -> None:
        self._inputs = self._open_each(self._paths[0], ctx.inputs, label=False)
        labels = ctx.labels if ctx.needs_labels else ()
        self._labels = self._open_each(self._paths[1], labels, label=True)
        for other in (*self._inputs, *self._labels):
            if other.records.count != self.length():
                raise nn.Error(
                    f"{other.path} holds {other.records.count:,} samples, but it needs "
                    f"{self.length():,}, as many as {self._inputs[0].path}"
                )

    def length(self) -> int:
        return self._inputs[0].records.count

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for files, store in ((self._inputs, batch.set_input), (self._labels, batch.set_label)):
            for i, file in enumerate(files):
                with _about(file.path):
                    for rows, stored in file.records.read(indices):
                        values = stored * np.float32(1 / 255) if file.holds_pixels else stored
                        store(values.reshape(-1, *file.sample_shape), i, row=rows.start)

    def close(self) -> None:
        self._files.close()

    def _open_each(
        self, paths: Sequence[Path], ports: Sequence[nn.Port], *, label: bool
    ) -> list[_File]:
        if len(paths) != len(ports):
            names = ", ".join(port.name for port in ports) or "none"
            raise nn.Error(
                f"found {len(paths)} file(s), but the model needs one for each of its "
                f"{'labels' if label else 'inputs'}: {names}"
            )
        return [_open(*pair, self._files, label) for pair in zip(paths, ports, strict=True)]


def _open(path: Path, port: nn.Port, files: ExitStack, label: bool) -> _File:
    """The first bytes pick the format. As in the `idx` producer, IDX pixels are scaled to 0..1."""
    with _about(path):
        file = files.enter_context(open_regular(path))
        start = file.read(6)
        if start == MAGIC or path.suffix.lower() in (".npy", ".npz"):
            array = open_npy(file)
            several = array.shape and sample_shape(array.shape[1:], port, label)
            alone = not several and sample_shape(array.shape, port, label)
            shape = alone or checked_sample_shape(array.shape, port, label)
            return _File(path, array.records(1 if alone else array.shape[0], files), shape)

        if _is_idx(path, start):
            shapes: list[tuple[int, ...]] = []
            records = open_idx(
                path, lambda found: shapes.append(checked_sample_shape(found, port, label)), files
            )
            return _File(path, records, shapes[0], records.dtype == np.uint8 and not label)

        # Any bytes can be read as floats, so only the name can say that they are meant so.
        if path.suffix.lower() not in _RAW_SUFFIXES:
            raise nn.Error(
                "it is neither .npy nor IDX. An image needs a name that ends in .jpg, .png or "
                f".bmp, a table in .csv or .tsv, and raw float32 in {', '.join(_RAW_SUFFIXES)}"
            )
        size, size_bytes = port.shape.sample_size, os.fstat(file.fileno()).st_size
        count, surplus = divmod(size_bytes, 4 * size)
        if surplus:
            raise nn.Error(
                f"it is neither .npy nor IDX, and as raw float32 its {size_bytes:,} bytes end "
                f"inside a sample: '{port.name}' ({port.shape}) takes {4 * size:,} bytes for each"
            )
        return _File(path, Records(file, np.dtype("<f4"), size, count), port.shape.sample)


def _is_idx(path: Path, start: bytes) -> bool:
    # Read as a float32, such a header is below 1e-34, which real data does not start with.
    header = len(start) > 3 and start[:2] == b"\0\0" and 8 <= start[2] <= 14 and 0 < start[3] < 6
    return header or start[:3] == b"\x1f\x8b\x08" or path.suffix.lower() == ".idx"


@contextmanager
def _about(path: Path) -> Iterator[None]:
    with nn.located(nn.Place(file=str(path))):
        try:
            yield
        except OSError as error:
            raise nn.Error(f"cannot be read: {error.strerror or error}") from None
