"""The two settings of the NumPy kernels. They apply to the whole process."""

from __future__ import annotations

import os
from typing import NamedTuple

from planer_core import InputError


class Settings(NamedTuple):
    threads: int
    winograd: bool


def _default_threads() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # The threads take turns at the interpreter between NumPy calls, so many more only queue.
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else 8)


current = Settings(_default_threads(), winograd=True)


def configure(*, threads: int | None = None, winograd: bool | None = None) -> dict[str, int]:
    """Change the given settings, and return all as they were, for `configure(**previous)`.

    `threads` is how many compute at once; 0 restores the default. `winograd=False` allows direct
    convolution only, which is slower but keeps a NaN or a huge value within the kernel's reach.
    """
    global current
    if threads is not None and (not isinstance(threads, int) or threads < 0):
        raise InputError(f"threads must be a whole number, 0 for the default, not {threads!r}")
    previous = current
    current = Settings(
        previous.threads if threads is None else threads or _default_threads(),
        previous.winograd if winograd is None else bool(winograd),
    )
    return previous._asdict()
