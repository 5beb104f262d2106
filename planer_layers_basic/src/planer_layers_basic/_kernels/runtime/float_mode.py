"""Carries a thread's floating-point mode to another: its rounding, and its flushing to zero."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

_Environment = ctypes.c_uint64 * 16  # room for any system's `fenv_t`


@functools.cache
def _c_library() -> Any:
    """PyDLL keeps the GIL through these short calls."""
    return ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)


def current() -> object:
    """This thread's mode, or None in a Python that is linked so as to hide the C library."""
    try:
        _c_library().fegetenv(mode := _Environment())
    except (OSError, AttributeError):
        return None
    return mode


def use(mode: object) -> None:
    if mode is not None:
        _c_library().fesetenv(mode)
