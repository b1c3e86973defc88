"""Objects that C knows by number, who owns them, and whose turn it is.

A handle is looked up and never followed, so a dead or made-up one does no harm.
"""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import nntrainer_core as nn
from nntrainer_capi._native import ffi

Pointer = Any
H = TypeVar("H", bound="Handled")

_live: dict[int, "Handled"] = {}
_numbers = itertools.count(0x4E4E0001)  # far from any small integer that is passed by mistake
_thread = threading.local()


class Handled:
    """An object and all that it owns share one lock, that of the topmost owner."""

    kind: ClassVar[str]

    def __init__(self) -> None:
        self.owner: Handled | None = None
        self.lock = threading.RLock()
        self._number = 0

    @property
    def root(self) -> "Handled":
        owner = self.owner
        return owner.root if owner else self

    def handle(self) -> Pointer:
        # With 32 bits the numbers come round again, after four thousand million handles.
        while not self._number:
            number = next(_numbers) & (2 * sys.maxsize + 1)
            if number and _live.setdefault(number, self) is self:
                self._number = number
        return ffi.cast("void *", self._number)

    def owned(self) -> list["Handled"]:
        return []

    def changed(self) -> None:
        """Called on the root, once something under it has changed. It may refuse by raising."""

    def destroy(self) -> None:
        if self.owner:
            raise nn.Error(f"the {self.kind} belongs to {_a(self.owner.kind)}, which destroys it")
        self._forget()

    def _forget(self) -> None:
        _live.pop(self._number, None)
        for each in self.owned():
            each._forget()
        # The cycles would keep an arena until the collector next runs.
        vars(self).update(dict.fromkeys(vars(self).keys() - {"lock", "_number"}))


@contextmanager
def held(handle: Pointer, cls: type[H], *, loose: bool = False) -> Iterator[H]:
    """The object, for this thread alone. One that is to be attached must be `loose`."""
    while True:
        found = _find(handle, cls)
        root = found.root
        if loose and root is not found:
            raise nn.Error(f"the {cls.kind} already belongs to {_a(root.kind)}")
        if root in getattr(_thread, "feeding", ()):
            raise nn.Error("a generator cannot use the model that it feeds, or any part of it")
        with root.lock:
            # While this thread waited, another may have attached, detached or destroyed it.
            if _find(handle, cls).root is root:
                yield found
                return


class feeding:
    """Marks a thread as being inside a generator of `model`, which must not wait for its lock."""

    def __init__(self, model: Handled) -> None:
        self._model = model

    def __enter__(self) -> None:
        _thread.feeding = (*getattr(_thread, "feeding", ()), self._model)

    def __exit__(self, *_: object) -> None:
        _thread.feeding = _thread.feeding[:-1]


def _find(handle: Pointer, cls: type[H]) -> H:
    found = _live.get(int(ffi.cast("uintptr_t", handle)))
    if isinstance(found, cls):
        return found
    what = "a handle that was destroyed or never made" if handle else "NULL"
    raise nn.Error(f"found {_a(found.kind) if found else what}, but it needs {_a(cls.kind)}")


def _a(kind: str) -> str:
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"
