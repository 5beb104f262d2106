"""The threads that help a caller. `csrc/runtime/team.c` shares the work among them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading

from planer_native._runtime.library import library
from planer_native._runtime.memory import Block

MOST_THREADS = 1024


def _yielder() -> ctypes.c_void_p:
    """The system's function that lets another thread run."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p)
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)


class Team:
    """Helpers, which sleep on a lock while there is no work."""

    def __init__(self) -> None:
        self._state = Block(library().team_bytes(MOST_THREADS) // 4)
        self._state.values[...] = 0
        self.address = self._state.address
        library().form_team(self.address, _yielder())
        self._alarms: list[threading.Lock] = []
        self._size, self._growing = 0, threading.RLock()

    def grow(self, helpers: int) -> None:
        if self._size >= helpers:
            return
        # The others do the share of a thread that cannot start.
        with self._growing, contextlib.suppress(RuntimeError):
            while self._size < helpers:
                threading.Thread(target=self._help, name="planer-native", daemon=True).start()
                self._size += 1

    def _help(self) -> None:
        # Each numbers itself, so that no interrupt of `grow` can give two the same scratch.
        assist, alarm = library().assist, threading.Lock()
        self._alarms.append(alarm)
        index = self._alarms.index(alarm) + 1
        while alarm.acquire():
            assist(self.address, index)

    def wake(self, helpers: int) -> None:
        for alarm in self._alarms[:helpers]:
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another caller was quicker
                    alarm.release()


_teams: list[Team] = []  # callers that race may each add one, and all use the first
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_teams.clear)  # a child has none of the threads


def team_of(threads: int) -> Team | None:
    """The process's team, grown to this size. A caller that finds it busy works alone meanwhile."""
    if threads == 1 or sys.platform == "emscripten":
        return None
    if not _teams:
        _teams.append(Team())
    _teams[0].grow(threads - 1)
    return _teams[0]
