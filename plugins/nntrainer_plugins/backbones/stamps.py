"""Weights are read long after their file was opened, so it must be shown to be the same."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import nntrainer_core as nn


@dataclass(frozen=True)
class Stamp:
    """A file as it was at one time. With a `descriptor`, it is the open one, wherever that is."""

    path: Path = field(compare=False)
    inode: int
    size_bytes: int
    written_ns: int

    @classmethod
    def of(cls, path: Path, descriptor: int | None = None) -> Self:
        status = os.stat(path if descriptor is None else descriptor)
        return cls(path, status.st_ino, status.st_size, status.st_mtime_ns)

    def check(self, descriptor: int | None = None) -> None:
        if self.of(self.path, descriptor) != self:
            raise self.unreadable("it has changed")

    def unreadable(self, cause: str | OSError) -> nn.Error:
        cause = getattr(cause, "strerror", None) or cause
        return nn.Error(
            f"cannot read its weights: {cause}. They are read when the model is first used",
            place=nn.Place(file=str(self.path)),
        )
