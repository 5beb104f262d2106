"""Keeps traced values out of the caches that a model's code fills, such as those of einops."""

from __future__ import annotations

import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from planer_core import leaves

_LRU_CACHE = type(functools.lru_cache(int))
_DEEPEST_KEY = 4
Place = tuple[CodeType, int]


def _lru_caches() -> list[Any]:
    return [item for item in gc.get_objects() if type(item) is _LRU_CACHE]


class SizesAsKeys:
    """Hashes traced sizes, during one trace.

    An `lru_cache` only saves its function's work. So a size misses it, however warm it is, and the
    function gets traced. Any other table may hold anything, and needs the size's value. Which of
    the two a place has shows only afterwards: `tables` gains such places, and `misled` says that
    the trace must be made again.
    """

    def __init__(self, tables: set[Place]) -> None:
        self._tables, self._known_before = tables, frozenset(tables)
        self._hashed: dict[int, torch.Tensor] = {}
        self._unmatched = itertools.count(1 << 48)
        self._waiting: tuple[FrameType, Place] | None = None

    @property
    def misled(self) -> bool:
        return self._tables != self._known_before

    @functools.cached_property
    def _cached_code(self) -> set[CodeType | None]:
        functions = [vars(cache).get("__wrapped__") for cache in _lru_caches()]
        return {function.__code__ for function in functions if inspect.isfunction(function)}

    def hash(self, size: torch.Tensor, asker: FrameType) -> int:
        place = asker.f_code, asker.f_lasti
        if self._waiting != (asker, place):
            self._stop_waiting(cached=False)
        self._hashed[id(size)] = size
        if place in self._known_before or sys.getprofile() not in (None, self._next_event):
            return hash(size.item())
        if self._cached_code is not None:  # looked up now, while no profiler slows that
            self._waiting = asker, place
            sys.setprofile(self._next_event)
        return next(self._unmatched)

    def _next_event(self, frame: FrameType, event: str, _: Any) -> None:
        """After a miss, an `lru_cache` calls its function before the asker does anything else."""
        if self._waiting is None:
            return
        asker, (_, instruction) = self._waiting
        called = event == "call" and frame.f_back is asker and asker.f_lasti == instruction
        if called and frame.f_code in self._cached_code:
            self._stop_waiting(cached=True)
        elif frame is asker or asker.f_lasti != instruction:
            self._stop_waiting(cached=False)

    def _stop_waiting(self, cached: bool) -> None:
        if self._waiting is not None:
            if not cached:
                self._tables.add(self._waiting[1])
            self._waiting = None
            sys.setprofile(None)

    def close(self) -> None:
        """Empty each `lru_cache` that was given a size, and take the sizes out of other tables."""
        self._stop_waiting(cached=False)
        if not self._hashed:
            return

        def is_traced(item: Any) -> bool:
            return id(item) in self._hashed

        clear_lru_caches(is_traced)
        for table in _tables_with(list(self._hashed.values())):
            kept = [pair for pair in table.items() if not _holds(pair[0], is_traced)]
            if len(kept) < len(table):
                table.clear()  # a traced key no longer has the hash by which to delete it
                table.update(kept)


def _holds(item: Any, is_traced: Callable[[Any], bool]) -> bool:
    return any(map(is_traced, leaves(item, (torch.Tensor, torch.SymInt, torch.SymFloat))))


def _tables_with(parts: list[Any]) -> list[dict[Any, Any]]:
    tables = []
    for _ in range(_DEEPEST_KEY):
        holders = gc.get_referrers(*parts) if parts else []
        tables += [holder for holder in holders if isinstance(holder, dict)]
        parts = [holder for holder in holders if isinstance(holder, tuple)]
    return tables


def clear_lru_caches(is_traced: Callable[[Any], bool]) -> None:
    """Empty those with a traced value in a key or a result. One entry cannot be taken out."""
    for cache in _lru_caches():
        own = str(vars(cache).get("__module__")).partition(".")[0] in ("torch", "sympy")
        if not own and cache.cache_info().currsize:
            held = [item for item in gc.get_referents(cache) if item is not vars(cache)]
            keys = [list(item) for item in held if isinstance(item, dict)]
            if _holds([held, keys], is_traced):
                cache.cache_clear()
