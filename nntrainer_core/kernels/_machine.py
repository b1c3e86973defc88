"""What this machine offers: instruction sets and cores."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from nntrainer_core.errors import Error
from nntrainer_core.kernels._native import ffi, lib

MAX_THREADS: int = lib.NNK_MAX_THREADS

_chosen: str | None = None


def available_isas() -> tuple[str, ...]:
    """The instruction sets that this processor can run, best first.

    "plain", the slow scalar twins, is not listed but can always be chosen.
    """
    names: list[str] = []
    while (name := ffi.string(lib.nnk_isa_name(len(names))).decode()) != "plain":
        names.append(name)
    return tuple(names)


def _runnable(name: str, asked_by: str) -> str:
    choices = (*available_isas(), "plain")
    if name not in choices:
        raise Error(
            f"{asked_by} asks for the instruction set '{name}', which is unknown or which this "
            f"processor cannot run. Choose from: {', '.join(choices)}."
        )
    return name


def isa() -> str:
    """The instruction set in use: the one that NNTRAINER_ISA names, or else the best."""
    global _chosen
    if _chosen is None:
        forced = os.environ.get("NNTRAINER_ISA", "").strip().lower()
        _chosen = _runnable(forced, "NNTRAINER_ISA") if forced else available_isas()[0]
    return _chosen


@contextmanager
def use_isa(name: str) -> Iterator[None]:
    """Use another instruction set for a while, in all threads of the process. For tests."""
    global _chosen
    before, _chosen = _chosen, _runnable(name, "use_isa")
    try:
        yield
    finally:
        _chosen = before


@cache
def find(isa_name: str, kernel: str) -> tuple[Any, Any]:
    """A kernel's C function, and the C type of its argument."""
    function = lib.nnk_find(isa_name.encode(), kernel.encode())
    assert function, f"there is no kernel '{kernel}'"
    return function, ffi.typeof(ffi.string(lib.nnk_argument_type(kernel.encode())).decode())


def default_threads() -> int:
    """As many threads as the process's affinity and its container's CPU limit can keep busy."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limits = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min(cores, MAX_THREADS, *limits)


def cgroup_limits(membership: Path, mount: Path) -> Iterator[int]:
    """The CPU quota, in cores rounded up, of each control group that holds this process."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            root, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            # A group without a limit has no such file, or says "max" or -1 in it.
            with suppress(OSError, ValueError):
                text = " ".join((root / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)
