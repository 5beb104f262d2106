"""Holds BLAS to one thread while ours run, and says what kind of BLAS it is."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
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
    """Recent threadpoolctl obeys only the first thread that asks, unless told to forget it."""
    forget = getattr(library, "clear_controlling_thread", lambda force: None)
    forget(force=True)
    library.set_num_threads(count)
    forget(force=True)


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


class _Limit:
    """Where the count is global, the first caller in sets it and the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._counts: list[tuple[Any, int]] = []
        self._by_thread: list[Any] | None = None

    def by_thread(self) -> list[Any]:
        with self._lock:
            if self._by_thread is None:
                self._by_thread = list(filter(_counts_by_thread, _libraries()))
            return self._by_thread

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        by_thread = self.by_thread()
        own = _counts_above_one(by_thread)
        with self._lock:
            if not self._holders and not self._counts:
                self._counts = _counts_above_one([x for x in _libraries() if x not in by_thread])
            for library, _ in own if self._holders else own + self._counts:
                _set_count(library, 1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore()
            for library, count in own:
                _set_count(library, count)

    def _restore(self) -> None:
        for library, count in self._counts:
            _set_count(library, count)
        self._counts = []

    def after_fork(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._restore()


def _counts_above_one(libraries: list[Any]) -> list[tuple[Any, int]]:
    return [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]


_limit = _Limit()
one_thread = _limit.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.after_fork)


def limit_this_thread() -> None:
    """Hold a worker's own counts to one. Global counts are left to the caller's `one_thread`."""
    for library in _limit.by_thread():
        _set_count(library, 1)
