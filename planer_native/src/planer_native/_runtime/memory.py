"""Aligned memory, and the arenas in which programs keep what passes between their operations."""

from __future__ import annotations

import contextlib
import mmap
import sys
import weakref
from typing import Any

import numpy as np

from planer_core import Array
from planer_layers_basic.engines import address_of as address_of

ALIGNMENT = 128  # bytes
_LARGEST_KEPT = 1 << 26  # floats. A call that needs more is too long to notice the allocation.
# Bytes. NumPy gives larger arrays huge pages too, but for about 2 MB at their ends.
_SLAB, _POOLED = 1 << 26, range(1 << 17, 1 << 25)
_free_ends: list[tuple[weakref.ref[mmap.mmap], int]] = []  # of slabs, each for one thread at a time


def _allocated(size: int) -> Array:
    """Bytes. Linux fills huge pages six times as fast, so those of a layer's size share some."""
    if sys.platform != "linux" or size not in _POOLED:
        return np.empty(size, np.uint8)
    size += -size % mmap.PAGESIZE
    slab = None
    with contextlib.suppress(IndexError):
        reference, start = _free_ends.pop()
        slab = reference()
    if slab is None or start + size > _SLAB:
        try:
            slab, start = mmap.mmap(-1, _SLAB, mmap.MAP_PRIVATE), 0
            slab.madvise(mmap.MADV_HUGEPAGE)
        except (OSError, AttributeError):  # no room, or no huge pages
            return np.empty(size, np.uint8)
    _free_ends.append((weakref.ref(slab), start + size))
    memory = np.frombuffer(slab, np.uint8, size, start)
    weakref.finalize(memory, slab.madvise, mmap.MADV_DONTNEED, start, size).atexit = False
    return memory


class Block:
    """Aligned items that have not been set."""

    def __init__(self, count: int, dtype: Any = np.float32) -> None:
        size = count * np.dtype(dtype).itemsize
        memory = _allocated(size + ALIGNMENT)
        start = address_of(memory)
        skipped = -start % ALIGNMENT
        self.values, self.address = memory[skipped : skipped + size].view(dtype), start + skipped


def block_of(values: Array, dtype: Any = np.float32) -> Block:
    """An aligned copy, in row-major order."""
    block = Block(values.size, dtype)
    block.values.reshape(values.shape)[...] = values
    return block


class Arena:
    """Memory for one call at a time, of any program. It lasts while a program holds on to it."""

    # A list's `pop` and `append` are atomic, so there is no lock for a fork to inherit. An arena
    # that an interrupt keeps from being returned is only lost.
    _idle: list[weakref.ref[Arena]] = []  # noqa: RUF012

    def __init__(self) -> None:
        self.block = Block(0)

    @classmethod
    def take(cls, count: int) -> Arena:
        """An arena of at least `count` floats, for the caller alone."""
        arena = None
        while arena is None:
            try:
                arena = cls._idle.pop()()
            except IndexError:
                arena = cls()
        if (size := arena.block.values.size) < count:
            arena.block = Block(0)  # free the old memory first
            # Room to spare costs nothing until it is used, and new memory is slow at first.
            arena.block = Block(max(count, min(2 * size, _LARGEST_KEPT)))
        return arena

    def give_back(self) -> None:
        if self.block.values.size > _LARGEST_KEPT:
            self.block = Block(0)
        self._idle.append(weakref.ref(self))
