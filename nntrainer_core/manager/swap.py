"""The swap file, and the thread that moves tensors to and from it while the steps run."""

import mmap
import os
import threading
import weakref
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
    unfinished: threading.Lock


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
        self._jobs = SimpleQueue[_Job | None]()
        self._failures: list[OSError] = []
        self._unfinished: dict[Hashable, threading.Lock] = {}
        work = (descriptor, self._jobs, self._failures)
        threading.Thread(target=_serve, args=work, name="nntrainer-swap", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    @property
    def bytes(self) -> Array:
        self._check_owner()
        return self._bytes

    def start(self, key: Hashable, data: memoryview, offset_bytes: int, *, reading: bool) -> None:
        """Queue a transfer. They happen in their order."""
        self._check_owner()
        self._unfinished[key] = unfinished = threading.Lock()
        unfinished.acquire()
        self._jobs.put(_Job(data, offset_bytes, reading, unfinished))

    def wait(self, key: Hashable) -> None:
        with self._unfinished[key]:
            del self._unfinished[key]
        if self._failures:
            raise Error(
                f"cannot use the swap file in {self._folder}: {self._failures[0].strerror}",
                key="swap_dir",
            )

    def settle(self) -> None:
        """Let the transfers of a stopped step end, so that none writes into the next batch."""
        while self._unfinished and os.getpid() == self._process:
            self._unfinished.popitem()[1].acquire()
        self._failures.clear()

    def _check_owner(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                "a forked process cannot use a model whose swap file is its parent's. "
                "Make or load the model after the fork.",
                key="swap_dir",
            )


def _serve(descriptor: int, jobs: SimpleQueue[_Job | None], failures: list[OSError]) -> None:
    while job := jobs.get():
        try:
            # After a failure the values in memory cannot be trusted to replace those in the file.
            if not failures:
                _transfer(descriptor, job)
        except OSError as error:
            failures.append(error)
        job.unfinished.release()
        del job  # it would keep the arena alive
    os.close(descriptor)


def _transfer(descriptor: int, job: _Job) -> None:
    done, move = 0, os.preadv if job.reading else os.pwritev
    while done < len(job.data):
        if not (moved := move(descriptor, [job.data[done:]], job.offset_bytes + done)):
            raise OSError(0, "it was cut short")
        done += moved
