"""How many cores the process can keep busy, which in a container is fewer than it sees."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

# For each version of cgroups: its folder, and the files that hold the quota and the period.
_V1 = "sys/fs/cgroup/cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")
_V2 = "sys/fs/cgroup", ("cpu.max",)


def usable_cores(root: Path = Path("/")) -> int:
    """A quota is rounded down, since threads that exceed it are all stopped for a while."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min([cores, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The limits, in whole cores, of the process's cgroup and of those above it."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, files = _V1 if controllers else _V2
        group = Path(path.lstrip("/"))
        # A container may know its group's full path, and yet have that group mounted at the top.
        for folder in group, *group.parents:
            with contextlib.suppress(OSError, ValueError):  # no such group, or a quota of "max"
                texts = [(root / mount / folder / name).read_bytes() for name in files]
                quota, period = map(int, b" ".join(texts).split())
                if quota > 0:
                    yield quota // period
