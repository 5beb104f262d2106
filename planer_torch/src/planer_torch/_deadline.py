"""Bounds the time of an attempt that the user did not ask for."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_REMINDER_SECONDS = 2.0


class OutOfTime(BaseException):
    """Not an Exception, which a model or PyTorch might catch and carry on from."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in the block, as Ctrl-C would. A signal would reach only the main thread."""
    thread = ctypes.c_ulong(threading.get_ident())
    finished, ending = threading.Event(), threading.Lock()
    raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc

    def watch() -> None:
        wait = seconds
        while not finished.wait(wait):
            with ending:
                if not finished.is_set():
                    raise_in_thread(thread, ctypes.py_object(OutOfTime))
            wait = _REMINDER_SECONDS  # a bare `except` may have swallowed the first

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        try:
            ending.acquire()
        finally:
            finished.set()
        ending.release()
