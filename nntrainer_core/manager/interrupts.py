"""Ctrl-C waits while the model's memory is between two consistent states."""

# `signal` wraps these two in attempts to make enums of the handlers, which cost ten times as much
# as the calls themselves, at every step.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from contextlib import AbstractContextManager
from types import FrameType


def deferred_interrupts() -> AbstractContextManager[None]:
    """Hold back SIGINT until the block ends. Only the main thread ever gets it."""
    return _Deferral()


class _Deferral:
    __slots__ = ("_frames", "_handler")

    def __enter__(self) -> None:
        self._frames: list[FrameType | None] = []
        self._handler = getsignal(SIGINT)
        if callable(self._handler):
            try:
                signal(SIGINT, self._hold)
            except ValueError:  # not the main thread
                self._handler = None

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            signal(SIGINT, self._handler)
            if self._frames:
                self._handler(SIGINT, self._frames.pop(0))

    def _hold(self, _: int, frame: FrameType | None) -> None:
        self._frames.append(frame)
