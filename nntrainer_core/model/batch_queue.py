"""Reading ahead: a thread fills the arena's spare batches while the model computes.

The producer gets the same calls in the same order as it would without the thread, and nothing
that was read is ever thrown away, so the queue changes no result.
"""

import contextvars
import os
import threading
from collections import deque
from queue import SimpleQueue

import numpy as np

from nntrainer_core.model.reading import Buffers, Part, Reader
from nntrainer_core.model.runtime import Runtime

Filled = tuple[Buffers, Part] | BaseException

_running: dict["BatchQueue", int] = {}  # each with the thread that takes its batches


class BatchQueue:
    """Stands in for a reader. The arena's room serves one queue at a time; others read directly.

    `whole_batches` leaves a last, smaller batch unread where the length shows it coming.
    """

    def __init__(self, runtime: Runtime, reader: Reader, depth: int, whole_batches: bool) -> None:
        self._runtime, self._reader = runtime, reader
        self._depth, self._whole_batches = depth, whole_batches
        self._thread: threading.Thread | None = None
        self._halting = False
        self._free = SimpleQueue[Buffers | None]()
        self._ready = SimpleQueue[Filled | None]()
        self._kept = deque[Filled]()  # read before a halt, and moved out of the arena

    def read(self, into: Buffers) -> Part:
        if not (self._thread or self._kept or self._reader.ended or self._runtime.halt_queue):
            self._start(into)
        filled = self._ready.get() if self._thread else None
        if filled is None:
            self.halt()
            return self._read_without_thread(into)
        if isinstance(filled, BaseException):
            raise filled
        slot, part = filled
        into.copy_from(slot.rows(0, len(part[0])))
        self._free.put(slot)
        return part

    def halt(self, *, keep: bool = True) -> None:
        """End the thread after its current read, and leave the arena. `read` starts another."""
        if self._thread is None:
            return
        self._halting = True
        self._free.put(None)
        self._thread.join()
        self._thread = self._runtime.halt_queue = self._runtime.lock.reader = None
        del _running[self]
        while keep and not self._ready.empty():
            filled = self._ready.get()
            if isinstance(filled, tuple):
                slot, part = filled
                filled = slot.like([a[: len(part[0])].copy() for a in slot.arrays]), part
            if filled is not None:
                self._kept.append(filled)
        self._free, self._ready, self._halting = SimpleQueue(), SimpleQueue(), False

    def _start(self, like: Buffers) -> None:
        arena = self._runtime.arena
        slots = [
            like.like([arena.queued(slot, i) for i in range(len(like.arrays))])
            for slot in range(min(self._depth, arena.plan.queued_batches))
        ]
        if not slots or like.room < slots[0].room:
            return
        thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._work,),
            name="nntrainer batch queue",
            daemon=True,
        )
        try:
            thread.start()
        except RuntimeError:  # the system has no thread to spare
            self._depth = 0
            return
        self._thread = self._runtime.lock.reader = thread
        self._runtime.halt_queue, _running[self] = self.halt, threading.get_ident()
        for each in slots:
            self._free.put(each)

    def _work(self) -> None:
        reader = self._reader
        try:
            while not reader.ended and (slot := self._free.get()) and not self._halting:
                if (
                    self._whole_batches
                    and reader.length
                    and reader.done + slot.room > reader.length
                ):
                    break
                self._ready.put((slot, reader.read(slot)))
        except BaseException as error:
            self._ready.put(error)
        finally:
            self._ready.put(None)

    def _read_without_thread(self, into: Buffers) -> Part:
        """What was kept comes first. It may have been read for another batch size."""
        if not self._kept:
            return self._reader.read(into)
        parts, row = list[Part](), 0
        while self._kept and row < into.room:
            filled = self._kept.popleft()
            if isinstance(filled, BaseException):
                raise filled
            held, (numbers, mark) = filled
            count = min(held.room, into.room - row)
            into.rows(row, into.room).copy_from(held.rows(0, count))
            if count < held.room:
                rest = numbers[count:], mark
                self._kept.appendleft((held.rows(count, held.room), rest))
                numbers, mark = numbers[:count], None
            parts.append((numbers, mark))
            row += count
        if row < into.room:
            parts.append(self._reader.read(into.rows(row, into.room)))
        numbers = np.concatenate([np.asarray(each, np.int64) for each, _ in parts])
        return numbers, next((mark for _, mark in reversed(parts) if mark), None)


def _halt_own_queues() -> None:
    """A callback may fork, and go on training in a child, which inherits no thread."""
    for queue, consumer in list(_running.items()):
        if consumer == threading.get_ident():
            queue.halt()


os.register_at_fork(before=_halt_own_queues, after_in_child=_running.clear)
