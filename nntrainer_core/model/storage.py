"""The base class of file formats, and the write that every one of them goes through."""

import fcntl
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Array, Layer, Plugin
from nntrainer_core.errors import Error
from nntrainer_core.graph import Settings
from nntrainer_core.manager import Plan
from nntrainer_core.model.matching import Listing
from nntrainer_core.model.sections import Section


@dataclass
class RunState:
    """What `fit` needs, beside the counters, to go on as if it had never stopped."""

    samples: int = 0  # of the epoch in progress
    loss: float = 0.0  # their mean
    length: int | None = None  # of the data that they came from
    mark: tuple[int, str] | None = None  # a stream's last `tell`, as JSON, after so many samples
    best: tuple[float, float, int] | None = None  # a validation's accuracy, loss and samples
    finished: bool = False  # whether `callbacks` is left over from a run that came to its end
    callbacks: dict[str, Any] = field(default_factory=dict)
    checksum: int | None = None  # of a few samples of the data that `length` is for


@dataclass(frozen=True)
class Progress:
    """Completed epochs and steps.

    `first_iterations` has an entry for each weight with optimizer state: the iteration at which
    that state began, from which an optimizer counts the weight's updates. `changed` names
    the frozen weights that differ from the model's base, and so belong in an adapter.
    """

    epoch: int = 0
    iteration: int = 0
    first_iterations: Mapping[str, int] = field(default_factory=dict)
    run: RunState = field(default_factory=RunState)
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Snapshot:
    """A model as a format sees it. The arrays are the arena's own, logical and maybe strided.

    `weights` is in NNTrainer's order. `optimizer_state` has, for each trained weight, the states
    of the optimizer whose type is `optimizer`, and under other names the core's own sums and
    counts of updates. `sections` is empty when the format is reading.
    `users` has, for each weight, the layers that use it: one, unless it is shared. Read and write
    the values through `array_pieces`: a weight that is held as bfloat16, or swapped, may be a
    stand-in with only an array's shape, dtype and sizes. A format that is `inference_only` gets
    `plan` and `settings` in place of `sections`. `pretrained` names, in lower case, the weights
    that a runner has supplied.
    """

    sections: Sequence[Section]
    weights: Mapping[str, Array]
    optimizer: str | None
    optimizer_state: Mapping[str, Mapping[str, Array]]
    progress: Progress
    users: Mapping[str, Sequence[Layer]] = field(default_factory=dict)
    base: str | None = None  # for an adapter, the hash of the weights that it leaves out
    plan: Plan | None = None
    settings: Settings = field(default_factory=Settings)
    pretrained: frozenset[str] = frozenset()


class Format(Plugin):
    """Reads and writes one kind of file. Its name is the suffix, without the dot.

    The core adds the file's name to an `Error` that has no place, and reports `OSError`. A
    format's properties are keywords of `nn.Model.load` and `Model.save`.
    """

    plugin_kind: ClassVar[str] = "format"
    plugin_group: ClassVar[str] = "nntrainer.formats"

    holds_weights: ClassVar[bool] = True
    # True for a file that another runtime predicts with, and from which no training can go on.
    inference_only: ClassVar[bool] = False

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
        """A format that describes no model leaves this method as it is."""
        raise Error(
            f"a {path.suffix} describes no model. Load its INI file, and give this one to "
            "load_weights, or as --weights."
        )

    def list_weights(self, path: Path) -> Listing | None:
        """The dtype's name and the shape of each weight in the file, or None if it has no names.

        The core matches a list against the model, and asks `read_weights` only for what it wants.
        """
        return None

    def read_base(self, path: Path) -> str | None:
        """An adapter's `Snapshot.base`. A format that holds no adapters leaves this as it is."""
        return None

    def read_weights(self, path: Path, into: Snapshot) -> Progress | None:
        """Check the whole file against `into`, and only then copy into its arrays.

        Return the file's counters, if it has any, with `first_iterations` for just those weights
        whose optimizer state was restored.
        """
        raise Error("this kind of file holds no weights")

    def write(self, file: BinaryIO, snapshot: Snapshot) -> None:
        raise Error("this kind of file can be read, but not written")


def format_for(path: Path, app: AppContext, /, **properties: Any) -> Format:
    suffix = path.suffix.lower().removeprefix(".")
    known = sorted({provider.name for provider in app.providers(Format.plugin_group)})
    if suffix not in known:
        found = f"'.{suffix}'" if suffix else "none"
        raise Error(
            f"the suffix picks the format: found {found}, but it needs .{' or .'.join(known)}"
        )
    chosen = app.create(Format, suffix, **properties)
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
    prefix = f".{os.fsdecode(os.fsencode(target.name)[:128])}."
    partial = target.parent / f"{prefix}{os.urandom(4).hex()}.partial"
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise OSError("it exists, and is not a plain file")
        _remove_abandoned(target.parent, prefix)
        with open(partial, "xb") as file:
            with suppress(OSError):  # not every file system has locks
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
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


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """What killed writers left behind, which would fill the disk. A live one holds a lock."""
    ours = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{8}}\.partial")
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if ours.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry, "rb") as file:
                    # The writer of a new, empty file may be just about to lock it.
                    if entry.stat().st_size or time.time() - entry.stat().st_mtime > 60:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        os.unlink(entry)
