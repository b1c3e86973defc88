"""The swap file, and the thread that moves tensors to and from it while the steps run."""

import mmap
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.errors import Error


class _Mapping(mmap.mmap):
    """A swap file's pages, which unlike the arena's can be dropped and lose nothing."""


def drop_pages(array: Array) -> None:
    """Say that an array of a snapshot is done with for now.

    If it lies in a swap file, its pages stop counting as the process's memory.
    """
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping):
        owner.madvise(mmap.MADV_DONTNEED)


class _Job(NamedTuple):
    data: memoryview
    offset_bytes: int
    reading: bool


class _Transfers:
    """Jobs are done in their order, by the file's thread or by whoever is waiting for them."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.jobs = deque[_Job | Callable[[], None]]()
        self.done = 0
        self.failure: Exception | None = None
        self._working = threading.Lock()

    def finish(self, count: int) -> None:
        """Return once so many jobs have been done in all."""
        while self.done < count:
            with self._working:
                if self.done < count:
                    try:
                        # After a failure, what memory holds must not replace what the file does.
                        if self.failure is None:
                            self._move(self.jobs[0])
                    except Exception as error:
                        self.failure = error
                    self.done += 1
                    self.jobs.popleft()

    def cancel(self, count: int) -> None:
        """Let the job in hand end, forget the rest and any failure, and call `count` jobs done."""
        with self._working:
            self.jobs.clear()
            self.done, self.failure = count, None

    def serve(self, counts: SimpleQueue[int]) -> None:
        """Work up to each count that arrives, until a 0."""
        while count := counts.get():
            self.finish(count)
        os.close(self.descriptor)

    def _move(self, job: _Job | Callable[[], None]) -> None:
        if callable(job):
            job()
            return
        at, move = 0, os.preadv if job.reading else os.pwritev
        while at < len(job.data):
            if not (moved := move(self.descriptor, [job.data[at:]], job.offset_bytes + at)):
                raise OSError(0, "it was cut short")
            at += moved


def _allocate(descriptor: int, offset_bytes: int, size_bytes: int) -> None:
    """A full disk must show now, and not in the middle of an update."""
    if size_bytes and hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, offset_bytes, size_bytes)


class SwapFile:
    """A file with no name, so that it ends with the process and no other user can open it.

    Steps copy with pread and pwrite, which keep the file's pages out of the process's memory.
    `bytes` maps it, for weights that are read or set between steps. The first `unreserved_bytes`
    take no room on the disk until `reserve` asks for it.
    """

    def __init__(self, folder: Path, size_bytes: int, unreserved_bytes: int = 0) -> None:
        import tempfile

        self._folder, self._process = folder, os.getpid()
        try:
            if size_bytes > sys.maxsize:
                raise OSError("it is more than this process can address")
            with tempfile.TemporaryFile(dir=folder, prefix=".nntrainer-swap") as file:
                file.truncate(size_bytes)
                _allocate(file.fileno(), unreserved_bytes, size_bytes - unreserved_bytes)
                self._pages = _Mapping(file.fileno(), size_bytes)
                self._bytes = np.frombuffer(self._pages, np.uint8)
                descriptor = os.dup(file.fileno())
        except OSError as error:
            raise Error(
                f"cannot make a swap file of {size_bytes / 2**20:,.1f} MiB in {folder}: "
                f"{error.strerror or error}",
                key="swap_dir",
            ) from None
        self._transfers, self._counts = _Transfers(descriptor), SimpleQueue[int]()
        self._started = 0
        self._numbers: dict[Hashable, int] = {}
        threading.Thread(
            target=self._transfers.serve, args=[self._counts], name="nntrainer-swap", daemon=True
        ).start()
        weakref.finalize(self, self._counts.put, 0)

    @property
    def bytes(self) -> Array:
        self._check_owner()
        return self._bytes

    def reserve(self, offset_bytes: int, size_bytes: int) -> None:
        self._check_owner()
        try:
            _allocate(self._transfers.descriptor, offset_bytes, size_bytes)
        except OSError as error:
            raise self._unusable(error) from None

    def release(self, offset_bytes: int, size_bytes: int) -> None:
        """Give back the room of bytes that are no longer needed, where the system can."""
        self._check_owner()
        start, end = offset_bytes + -offset_bytes % mmap.PAGESIZE, offset_bytes + size_bytes
        if (length := end - end % mmap.PAGESIZE - start) > 0:
            with suppress(AttributeError, OSError):
                self._pages.madvise(mmap.MADV_REMOVE, start, length)

    def start(self, key: Hashable, data: memoryview, offset_bytes: int, *, reading: bool) -> None:
        """Queue a transfer. They happen in their order."""
        self.start_call(key, _Job(data, offset_bytes, reading))

    def start_call(self, key: Hashable, job: _Job | Callable[[], None]) -> None:
        """Queue a transfer that some function makes."""
        self._check_owner()
        self._transfers.jobs.append(job)
        self._numbers[key] = self._started = self._started + 1
        self._counts.put(self._started)

    def wait(self, key: Hashable) -> None:
        self._transfers.finish(self._numbers[key])
        if failure := self._transfers.failure:
            raise self._unusable(failure) if isinstance(failure, OSError) else failure

    def settle(self) -> None:
        """End the transfers of a stopped step, so that none writes into the next batch.

        Ctrl-C may have come between any two lines here, so the counts are set afresh.
        """
        if os.getpid() == self._process:
            self._transfers.cancel(self._started)

    def _unusable(self, why: OSError) -> Error:
        return Error(f"cannot use the swap file in {self._folder}: {why.strerror}", key="swap_dir")

    def _check_owner(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                "a forked process cannot use a model whose swap file is its parent's. "
                "Make or load the model after the fork.",
                key="swap_dir",
            )
