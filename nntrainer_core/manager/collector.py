"""Python's cyclic collector waits while a plan or a program is built.

Those are many small objects that all stay alive. The collector would walk them again and again as
they grow, find nothing, and take a third of the time.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()


@contextmanager
def paused_collector() -> Iterator[None]:
    """Only a block that finds the collector on touches it, so threads cannot leave it off."""
    if not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """The thread that would end the pause may not exist there."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
