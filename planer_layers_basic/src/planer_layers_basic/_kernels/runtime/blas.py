"""Holds BLAS to one thread while ours run, and says what kind of BLAS it is."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

# OpenBLAS on these processors multiplies small matrices in place, without packing them first.
_UNPACKED_ARCHITECTURES = ("skylakex", "cooperlake", "sapphirerapids")


@functools.cache
def _libraries() -> list[Any]:
    try:
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)
    except Exception:  # the thread count cannot be set everywhere, and nothing depends on it
        return []


@functools.cache
def favours_small_products() -> bool:
    """Whether many products of up to a million multiplications beat one large product."""
    ours = [library for library in _libraries() if "numpy" in library.filepath] or _libraries()
    return any(
        str(getattr(library, "architecture", "")).lower() in _UNPACKED_ARCHITECTURES
        for library in ours
    )


def _set_count(library: Any, count: int) -> None:
    """Recent threadpoolctl puts a lock and a check for one controlling thread around its setter."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _counts_by_thread(library: Any) -> bool:
    """MKL and OpenMP may have a count for each thread, depending on threadpoolctl's version."""
    if getattr(library, "threading_layer", "") in ("pthreads", "disabled"):
        return False
    before = library.get_num_threads()
    other = threading.Thread(target=_set_count, args=(library, 2 if before == 1 else 1))
    with contextlib.suppress(RuntimeError):  # Pyodide has no threads
        other.start()
        other.join()
    if library.get_num_threads() == before:
        return True
    _set_count(library, before)
    return False


class _Shared:
    """Where the count is global, the first holder sets it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holders: set[Hold] = set()
        self.counts: list[tuple[Any, int]] = []
        self.by_thread: list[Any] | None = None

    def restore(self) -> None:
        for library, count in self.counts:
            _set_count(library, count)
        self.counts = []

    def after_fork(self) -> None:
        self.lock, self.holders = threading.RLock(), set()
        self.restore()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)


class Hold:
    """One caller's limit of one thread. Wherever either method is interrupted, `end` undoes it."""

    _own: Sequence[tuple[Any, int]] = ()

    def begin(self) -> None:
        with _shared.lock:
            if _shared.by_thread is None:
                _shared.by_thread = list(filter(_counts_by_thread, _libraries()))
            self._own = _counts_above_one(_shared.by_thread)
            _shared.holders.add(self)
            if not _shared.counts:
                others = [x for x in _libraries() if x not in _shared.by_thread]
                _shared.counts = _counts_above_one(others)
            for library, _ in (*self._own, *_shared.counts):
                _set_count(library, 1)

    def end(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is held only if an interrupt left it so
            _shared.lock.release()
        with _shared.lock:
            _shared.holders.discard(self)
            if not _shared.holders:
                _shared.restore()
        for library, count in self._own:
            _set_count(library, count)


def _counts_above_one(libraries: list[Any]) -> list[tuple[Any, int]]:
    return [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]


def limit_this_thread() -> None:
    """Hold a worker's own counts to one. Global counts are left to the caller's `Hold`."""
    for library in _shared.by_thread or ():
        _set_count(library, 1)
