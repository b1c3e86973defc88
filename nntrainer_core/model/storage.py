"""The base class of file formats, and the write that every one of them goes through."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Array, Layer, Plugin
from nntrainer_core.errors import Error
from nntrainer_core.model.sections import Section


@dataclass(frozen=True)
class Progress:
    """Completed epochs and steps.

    `first_iterations` has an entry for each weight with optimizer state: the iteration at which
    that state began, from which an optimizer counts the weight's updates.
    """

    epoch: int = 0
    iteration: int = 0
    first_iterations: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """A model as a format sees it. The arrays are the arena's own, logical and maybe strided.

    `weights` is in NNTrainer's order. `optimizer_state` has, for each trained weight, the states
    of the optimizer whose type is `optimizer`, and under other names the core's own sums and
    counts of updates. `sections` is empty when the format is reading.
    `users` has, for each weight, the layers that use it: one, unless it is shared.
    """

    sections: Sequence[Section]
    weights: Mapping[str, Array]
    optimizer: str | None
    optimizer_state: Mapping[str, Mapping[str, Array]]
    progress: Progress
    users: Mapping[str, Sequence[Layer]] = field(default_factory=dict)


class Format(Plugin):
    """Reads and writes one kind of file. Its name is the suffix, without the dot.

    The core adds the file's name to an `Error` that has no place, and reports `OSError`. A
    format's properties are keywords of `nn.Model.load`.
    """

    plugin_kind: ClassVar[str] = "format"
    plugin_group: ClassVar[str] = "nntrainer.formats"

    holds_weights: ClassVar[bool] = True

    _app: AppContext | None = None

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """The user's `{"section.key": value}`. The core applies those that the reader leaves in."""
        return {}

    @property
    def app(self) -> AppContext:
        """The registry of the model that is read or written."""
        return self._app or AppContext.default()

    def read_description(self, path: Path) -> Sequence[Section]:
        raise Error("this kind of file describes no model; load it with load_weights")

    def read_weights(self, path: Path, into: Snapshot) -> Progress | None:
        """Check the whole file against `into`, and only then copy into its arrays.

        Return the file's counters, if it has any, with `first_iterations` for just those weights
        whose optimizer state was restored.
        """
        raise Error("this kind of file holds no weights")

    def write(self, file: BinaryIO, snapshot: Snapshot) -> None:
        raise Error("this kind of file can be read, but not written")


def format_for(path: Path, app: AppContext) -> Format:
    suffix = path.suffix.lower().removeprefix(".")
    known = sorted({provider.name for provider in app.providers(Format.plugin_group)})
    if suffix not in known:
        found = f"'.{suffix}'" if suffix else "none"
        raise Error(
            f"the suffix picks the format: found {found}, but it needs .{' or .'.join(known)}"
        )
    chosen = app.create(Format, suffix)
    chosen._app = app
    return chosen


def check_writable(file: Path) -> None:
    """Refuse an output file before the work, not after it."""
    folder = os.path.dirname(os.path.realpath(file))
    if not os.path.isdir(folder):
        raise Error(f"cannot write {file}: there is no folder {file.parent}")
    if os.path.exists(file) and not os.path.isfile(file):
        raise Error(f"cannot write {file}: it exists, and is not a plain file")
    if not os.access(folder, os.W_OK):
        raise Error(f"cannot write {file}: its folder is read-only")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole and on the disk."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:64]}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
