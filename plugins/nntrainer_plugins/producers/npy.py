import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.producers import revisions
from nntrainer_plugins.producers.classes import listed
from nntrainer_plugins.producers.npy_file import Archive, open_npy
from nntrainer_plugins.producers.records import Records, about_file, open_regular
from nntrainer_plugins.producers.samples import (
    are_class_numbers,
    check_class_numbers,
    checked_sample_shape,
    features,
)


def _example(directory: Path) -> dict[str, Path]:
    x, y = np.arange(60).reshape(10, 2, 3), np.arange(10) % 3
    np.savez_compressed(path := directory / "samples.npz", x=x, y=y)
    return {"path": path}


@dataclass(frozen=True)
class _Source:
    """The array for one input or label. `name` is None for an .npy file."""

    path: Path
    key: str
    name: str | None
    records: Records
    shape: tuple[int, ...]


class Npy(nn.Producer):
    """NumPy's .npy and .npz files, with the samples along the first axis. Nothing is unpickled.

    A compressed or Fortran-ordered array is copied to a temporary file (in TMPDIR), and never
    into memory.
    """

    path: Path = nn.prop(help="An .npy file of inputs, or an .npz file of inputs and labels.")
    labels: Path | None = nn.prop(default=None, help="The file of labels, if `path` has none.")
    x: tuple[str, ...] = nn.prop(
        default=(), help="In an .npz, an array for each input. By default x, or the inputs' names."
    )
    y: tuple[str, ...] = nn.prop(
        default=(), help="In an .npz, an array for each label. By default y, or the labels' names."
    )
    standardize: bool = nn.prop(
        default=False,
        help="Have the model scale each channel, or with one channel each column, to mean 0 and "
        "deviation 1.",
    )

    examples = (nn.Example(setup=_example, input_shape="2:3", label_shape=3),)

    _files: ExitStack | None = None

    def open(self, ctx: nn.DataContext) -> None:
        self._files = files = ExitStack()
        self._inputs = self._open(self.path, "path", ctx.inputs, "x", files)
        self._labels = []
        if ctx.needs_labels:
            key = "labels" if self.labels else "path"
            self._labels = self._open(self.labels or self.path, key, ctx.labels, "y", files)
        for source in (*self._inputs, *self._labels):
            with _about(source.path, source.key, source.name):
                if source.records.count != self.length():
                    raise nn.Error(
                        f"it holds {source.records.count:,} samples, but it needs "
                        f"{self.length():,}, as many as there are for '{ctx.inputs[0].name}'"
                    )
        for source, port in zip(self._labels, ctx.labels, strict=False):
            if are_class_numbers(source.records.size, port):
                with _about(source.path, source.key, source.name):
                    for rows, values in source.records.scan():
                        check_class_numbers(values, port, rows.start)
        if self.standardize:
            ctx.remember(standardize=dict(enumerate(map(features, ctx.inputs))))

    def length(self) -> int:
        return self._inputs[0].records.count

    def revision(self) -> object:
        return revisions.of_files([self.path, self.labels])

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        for sources, store in ((self._inputs, batch.set_input), (self._labels, batch.set_label)):
            for i, source in enumerate(sources):
                with _about(source.path, source.key, source.name):
                    for rows, values in source.records.read(indices):
                        store(values.reshape(-1, *source.shape), i, row=rows.start)

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _open(
        self, path: Path, key: str, ports: Sequence[nn.Port], role: str, files: ExitStack
    ) -> list[_Source]:
        with about_file(path, key):
            file = files.enter_context(open_regular(path))
            archive = Archive(file, files) if os.pread(file.fileno(), 2, 0) == b"PK" else None
            if not archive and len(ports) > 1:
                raise nn.Error(f"it holds one array, but the model needs {len(ports)}: use an .npz")
        if not archive and role == "y" and not self.labels:
            raise nn.Error("no file was given, and only prediction can do without", key="labels")
        with about_file(path, role):
            names = _chosen(archive.names, getattr(self, role), ports, role) if archive else [None]
        sources = []
        for name, port in zip(names, ports, strict=True):
            with _about(path, key, name):
                array = archive.open(name) if archive and name is not None else open_npy(file)
                shape = checked_sample_shape(array.shape, port, label=role == "y")
                records = array.records(array.shape[0], files)
            sources.append(_Source(path, key, name, records, shape))
        return sources


def _chosen(
    held: Sequence[str], given: Sequence[str], ports: Sequence[nn.Port], role: str
) -> Sequence[str | None]:
    spelt = {name.lower(): name for name in held} | {name: name for name in held}
    only = [held] if len(held) == 1 and role == "x" else []
    for names in [given] if given else [[port.name for port in ports], [role], *only]:
        if len(names) == len(ports) and all(name in spelt for name in names):
            return [spelt[name] for name in names]
    raise nn.Error(
        f"it holds the arrays {listed(held) or '(none)'}, and {role} needs to name one of them "
        f"for each of {listed([port.name for port in ports])}"
    )


@contextmanager
def _about(path: Path, key: str, name: str | None) -> Iterator[None]:
    with about_file(path if name is None else Path(f"{path}[{name}]"), key):
        yield
