"""The threads that help a caller. `csrc/runtime/team.c` shares the work among them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading

from planer_native._runtime.library import library
from planer_native._runtime.memory import Block


def _yielder() -> ctypes.c_void_p:
    """The system's function that lets another thread run."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p)
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)


class Team:
    """`threads - 1` helpers, which sleep on a lock while there is no work."""

    def __init__(self, threads: int) -> None:
        self._state = Block(library().team_bytes(threads) // 4)
        self._state.values[...] = 0
        self.address = self._state.address
        library().form_team(self.address, threads, _yielder())
        self._alarms: list[threading.Lock] = []
        with contextlib.suppress(RuntimeError):  # the others do the share of one that cannot start
            for index in range(1, threads):
                alarm = threading.Lock()
                threading.Thread(
                    target=self._help, args=(index, alarm), name="planer-native", daemon=True
                ).start()
                self._alarms.append(alarm)

    def _help(self, index: int, alarm: threading.Lock) -> None:
        assist = library().assist
        while alarm.acquire():
            assist(self.address, index)

    def wake(self) -> None:
        for alarm in self._alarms:
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another caller was quicker
                    alarm.release()


_teams: dict[int, Team] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_teams.clear)  # a child has none of the threads


def team_of(threads: int) -> Team | None:
    """The process's team of this size. A caller that finds it busy works alone meanwhile."""
    if threads == 1 or sys.platform == "emscripten":
        return None
    return _teams.get(threads) or _teams.setdefault(threads, Team(threads))
