"""The settings that kernels obey: those of the process, and those of one caller."""

from __future__ import annotations

import functools
import os
from contextvars import ContextVar
from typing import NamedTuple

from planer_core import InputError
from planer_layers_basic._support.cores import usable_cores


class Settings(NamedTuple):
    """How many `threads` may compute, and whether convolutions may use Winograd's method."""

    threads: int
    winograd: bool


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # The threads take turns at the interpreter between NumPy calls, so many more only queue.
    return min(usable_cores(), int(asked) if asked.isdecimal() and int(asked) else 8)


_process = Settings(_default_threads(), winograd=True)
_settings = functools.lru_cache(maxsize=16)(Settings)  # quicker than making one for each call
_own_threads = ContextVar("planer_threads", default=0)
_may_use_winograd = ContextVar("planer_winograd", default=True)


def current() -> Settings:
    """The settings in force for the caller. They may differ from one call of a net to the next."""
    threads, winograd = _process
    return _settings(_own_threads.get() or threads, winograd and _may_use_winograd.get())


def forbid_winograd() -> None:
    """For as long as the caller's context lasts."""
    _may_use_winograd.set(False)


def _checked(threads: int) -> int:
    if not isinstance(threads, int) or threads < 0:
        raise InputError(f"threads must be a whole number, 0 for the default, not {threads!r}")
    return threads


def configure(*, threads: int | None = None, winograd: bool | None = None) -> dict[str, int]:
    """Change the given settings, and return all as they were, for `configure(**previous)`.

    `threads` is how many compute at once; 0 restores the default. `winograd=False` allows direct
    convolution only, which is slower and has smaller rounding errors.
    """
    global _process
    previous = _process
    _process = Settings(
        previous.threads if threads is None else _checked(threads) or _default_threads(),
        previous.winograd if winograd is None else bool(winograd),
    )
    return previous._asdict()


class use_threads:
    """Compute on this many threads within the block, or with 0 on as many as `configure` says.

    Other threads and other asyncio tasks keep their own count.
    """

    def __init__(self, threads: int) -> None:
        self._threads = _checked(threads)

    def __enter__(self) -> None:
        self._token = _own_threads.set(self._threads)

    def __exit__(self, *error: object) -> None:
        _own_threads.reset(self._token)
