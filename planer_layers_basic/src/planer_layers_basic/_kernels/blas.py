"""Holds BLAS to one thread while ours run, and says what kind of BLAS it is."""

from __future__ import annotations

import functools
import os
import threading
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


class _OneThread:
    """The count is global to the process: the first caller in sets it, the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._counts: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders and not self._counts:
                counts = [(library, library.get_num_threads()) for library in _libraries()]
                self._counts = [(library, count) for library, count in counts if count != 1]
            if not self._holders:
                for library, _ in self._counts:
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()

    def _restore(self) -> None:
        for library, count in self._counts:
            library.set_num_threads(count)
        self._counts = []

    def after_fork(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._restore()


one_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_thread.after_fork)
