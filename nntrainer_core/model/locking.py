"""A model's lock, which refuses wherever waiting for it would never end."""

import os
import threading
import weakref

from nntrainer_core.errors import Error

_locks: "weakref.WeakSet[ModelLock]" = weakref.WeakSet()


class ModelLock:
    """Reentrant. `reader` is the thread that reads ahead for the holder, who waits for it."""

    def __init__(self) -> None:
        self.reader: threading.Thread | None = None
        self._lock = threading.RLock()
        self._orphaned = False
        _locks.add(self)

    def acquire(self) -> None:
        if self._orphaned:
            raise Error(
                "another thread was using this model when the process forked, so the child's copy "
                "may hold half a step. Fork while the model is idle, or load it again in the child."
            )
        if self.reader and self.reader is threading.current_thread():
            raise Error(
                "a producer that calls the model cannot be read ahead: set its buffer_size to 0"
            )
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()


def _find_orphans() -> None:
    for each in _locks:
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._orphaned = True


os.register_at_fork(after_in_child=_find_orphans)
