"""The swap file, and the thread that moves tensors to and from it while the steps run."""

import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Hashable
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
        self.jobs = deque[_Job]()
        self.done = 0
        self.failure: OSError | None = None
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
                    except OSError as error:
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

    def _move(self, job: _Job) -> None:
        at, move = 0, os.preadv if job.reading else os.pwritev
        while at < len(job.data):
            if not (moved := move(self.descriptor, [job.data[at:]], job.offset_bytes + at)):
                raise OSError(0, "it was cut short")
            at += moved


class SwapFile:
    """A file with no name, so that it ends with the process and no other user can open it.

    Steps copy with pread and pwrite, which keep the file's pages out of the process's memory.
    `bytes` maps it, for weights that are read or set between steps.
    """

    def __init__(self, folder: Path, size_bytes: int) -> None:
        import tempfile

        self._folder, self._process = folder, os.getpid()
        try:
            with tempfile.TemporaryFile(dir=folder, prefix=".nntrainer-swap") as file:
                # A full disk must show now, and not in the middle of an update.
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size_bytes)
                else:
                    file.truncate(size_bytes)
                self._bytes = np.frombuffer(_Mapping(file.fileno(), size_bytes), np.uint8)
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

    def start(self, key: Hashable, data: memoryview, offset_bytes: int, *, reading: bool) -> None:
        """Queue a transfer. They happen in their order."""
        self._check_owner()
        self._transfers.jobs.append(_Job(data, offset_bytes, reading))
        self._numbers[key] = self._started = self._started + 1
        self._counts.put(self._started)

    def wait(self, key: Hashable) -> None:
        self._transfers.finish(self._numbers[key])
        if failure := self._transfers.failure:
            raise Error(
                f"cannot use the swap file in {self._folder}: {failure.strerror}", key="swap_dir"
            )

    def settle(self) -> None:
        """End the transfers of a stopped step, so that none writes into the next batch.

        Ctrl-C may have come between any two lines here, so the counts are set afresh.
        """
        if os.getpid() == self._process:
            self._transfers.cancel(self._started)

    def _check_owner(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                "a forked process cannot use a model whose swap file is its parent's. "
                "Make or load the model after the fork.",
                key="swap_dir",
            )
