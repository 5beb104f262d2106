"""Aligned memory, and the arenas in which programs keep what passes between their operations."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from planer_core import Array

ALIGNMENT = 128  # bytes
_LARGEST_KEPT = 1 << 26  # floats. A call that needs more is too long to notice the allocation.


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class Block:
    """Aligned items that have not been set."""

    def __init__(self, count: int, dtype: Any = np.float32) -> None:
        size = count * np.dtype(dtype).itemsize
        memory = np.empty(size + ALIGNMENT, np.uint8)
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
        if arena.block.values.size < count:
            arena.block = Block(0)  # free the old memory first
            arena.block = Block(count)
        return arena

    def give_back(self) -> None:
        if self.block.values.size > _LARGEST_KEPT:
            self.block = Block(0)
        self._idle.append(weakref.ref(self))
