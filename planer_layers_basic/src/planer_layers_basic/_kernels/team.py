"""Runs tasks on Python threads. NumPy releases the GIL, so they compute at the same time."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from planer_layers_basic import _settings
from planer_layers_basic._kernels import blas

_T = TypeVar("_T")
# NumPy copies rows shorter than its ufunc buffer into that buffer, which doubles their time.
_BUFFER = 512


class _Job:
    """Tasks that any thread may take. A helper that comes late finds none, and delays nobody."""

    def __init__(self, work: Callable[[Any], object], tasks: Sequence[Any]) -> None:
        self.work: Any = work
        self.tasks = deque(tasks)
        self.helpers: list[threading.Lock] = []
        self.error: BaseException | None = None

    def drain(self, take: Callable[[], Any]) -> None:
        while True:
            try:
                task = take()
            except IndexError:
                return
            self.work(task)

    def assist(self) -> None:
        busy = threading.Lock()
        with busy:
            self.helpers.append(busy)
            try:
                # From the far end, so that each core keeps to the half of the image in its cache.
                self.drain(self.tasks.pop)
            except BaseException as error:
                self.tasks.clear()
                self.error = error

    def lead(self) -> None:
        try:
            self.drain(self.tasks.popleft)
        finally:
            self.tasks.clear()
            for busy in self.helpers:
                busy.acquire()
            self.work = None  # lets go of the arrays while the job still waits in the queue
        if self.error is not None:
            raise self.error


class _Team:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0
        self._hiring = threading.Lock()

    def hire(self, wanted: int) -> int:
        """Start helpers up to this number; return how many there are to ask."""
        if self.size < wanted:
            with self._hiring, contextlib.suppress(RuntimeError):  # Pyodide has no threads
                while self.size < wanted:
                    threading.Thread(target=self._serve, name="planer", daemon=True).start()
                    self.size += 1
        return min(self.size, wanted)

    def _serve(self) -> None:
        np.seterr(all="ignore")
        np.setbufsize(_BUFFER)
        while True:
            self.jobs.get().assist()


_team = _Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_team=_Team()))


def run(work: Callable[[_T], object], tasks: Sequence[_T]) -> None:
    """Call `work` on each task, in any order, with BLAS held to one thread."""
    with blas.one_thread:
        job = _Job(work, tasks)
        for _ in range(_team.hire(min(_settings.current.threads, len(tasks)) - 1)):
            _team.jobs.put(job)
        previous = np.setbufsize(_BUFFER)
        try:
            job.lead()
        finally:
            np.setbufsize(previous)
