"""Pauses the cyclic garbage collector, which would scan a growing graph again and again."""

import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_paused = [False]
if hasattr(os, "register_at_fork"):  # a child lacks the thread that would end the pause
    os.register_at_fork(after_in_child=lambda: gc.enable() if _paused[0] else None)


def with_collector_paused(function: Callable[..., _T], *arguments: Any) -> _T:
    """No context manager, since an interrupt can come before its `__exit__` has begun."""
    if not gc.isenabled():
        return function(*arguments)
    try:
        _paused[0] = True
        gc.disable()
        return function(*arguments)
    finally:
        _paused[0] = False
        gc.enable()
