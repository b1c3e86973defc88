"""How much memory this process can have at the most."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def memory_limit(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> tuple[int, str]:
    """The bytes, and who sets them. Past a container's limit, the system kills without a word."""
    machine, holder = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, "machine"
    if machine > sys.maxsize:
        machine, holder = sys.maxsize, "32-bit process"
    container = min(_group_limits(membership, mount), default=machine)
    return (container, "container") if container < machine else (machine, holder)


def _group_limits(membership: Path, mount: Path) -> Iterator[int]:
    try:
        lines = os.fsdecode(membership.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            root, file = mount, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = mount / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            # A group without a limit has no such file, or says "max" in it.
            with suppress(OSError, ValueError):
                yield int((root / folder / file).read_text())
