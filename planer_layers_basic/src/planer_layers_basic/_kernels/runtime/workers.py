"""Runs tasks on Python threads. NumPy releases the GIL, so they compute at the same time."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from planer_layers_basic._kernels.runtime import blas, float_mode
from planer_layers_basic._support import settings

_T = TypeVar("_T")
Stage = Sequence[Callable[[], object]]
Stages = Sequence[Stage]

# NumPy copies rows shorter than its ufunc buffer into that buffer, which doubles their time.
_UFUNC_BUFFER = 512
# A checksum of these bytes passes the time without the GIL: about a millisecond for all the polls.
_POLLS, _FILLER = 64, bytes(1 << 16)


def _wait(unfinished: list[int], ended: SimpleQueue[None]) -> None:
    """Waking a thread takes as long as a small task, so stay awake a little, outside the GIL."""
    for _ in range(_POLLS):
        if not unfinished:
            return
        zlib.crc32(_FILLER)
    ended.get()


class _Job:
    """Stages whose tasks any thread may take. Nobody waits for a worker to wake."""

    def __init__(self, stages: Stages) -> None:
        # For each stage: the tasks not yet taken, a countdown, and a queue that signals its end.
        self.stages = [
            (deque(tasks), list(range(len(tasks))), SimpleQueue[None]())
            for tasks in stages
            if tasks
        ]
        self.busy_locks: list[threading.RLock] = []
        self.error: BaseException | None = None
        self.float_mode: object = None  # the caller's

    def work(self, from_the_end: bool) -> None:
        for waiting, unfinished, ended in self.stages:
            # Threads start at opposite ends, so each keeps to the half of the image in its cache.
            take = waiting.pop if from_the_end else waiting.popleft
            while self.error is None:
                try:
                    task = take()
                except IndexError:
                    _wait(unfinished, ended)
                    break
                task()
                if not unfinished.pop():
                    break
            ended.put(None)  # for the next thread that waits there

    def _wake_all(self) -> None:
        for _, _, ended in self.stages:
            ended.put(None)

    def assist(self) -> None:
        """Work on a worker's thread."""
        busy = threading.RLock()
        with busy:
            self.busy_locks.append(busy)
            try:
                float_mode.use(self.float_mode)
                self.work(from_the_end=True)
            except BaseException as error:
                self.error = self.error or error
                self._wake_all()

    def end(self) -> None:
        """Return when no task runs or will start. If this is interrupted, call it again."""
        if self.error is not None:
            self._wake_all()
            for busy in self.busy_locks:
                busy.acquire()
        self.stages = []  # lets go of the arrays while the job may still wait in the queue


class _Pool:
    """The threads that work beside the caller's. All nets share them."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size, self._growing = 0, threading.RLock()

    def grow(self, wanted: int) -> int:
        """Start workers up to this number; return how many there are to ask."""
        if self.size < wanted:
            with self._growing, contextlib.suppress(RuntimeError):  # Pyodide has no threads
                while self.size < wanted:
                    threading.Thread(target=self._serve, name="planer", daemon=True).start()
                    self.size += 1
        return min(self.size, wanted)

    def _serve(self) -> None:
        np.seterr(all="ignore")
        np.setbufsize(_UFUNC_BUFFER)
        blas.limit_this_thread()
        while True:
            self.jobs.get().assist()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_pool=_Pool()))


def run_stages(stages: Stages) -> None:
    """Run the stages in order, with BLAS held to one thread.

    However it ends, no task is still running: one would write into the next call's memory.
    """
    workers = min(settings.current().threads, max(map(len, stages), default=0)) - 1
    job, hold, previous = _Job(stages), blas.Hold(), np.getbufsize()

    def end() -> None:
        job.end()
        hold.end()
        np.setbufsize(previous)

    try:
        np.setbufsize(_UFUNC_BUFFER)
        hold.begin()
        for _ in range(_pool.grow(workers)):
            job.float_mode = job.float_mode or float_mode.current()
            _pool.jobs.put(job)
        job.work(from_the_end=False)
        end()
    except BaseException as error:  # not `finally`, since an interrupt may come during `end`
        job.error = error
        while True:
            try:
                end()
                break
            except KeyboardInterrupt:  # pressed again
                continue
        raise
    if job.error is not None:
        raise job.error


def run(work: Callable[[_T], object], items: Sequence[_T]) -> None:
    """Call `work` on each item, in any order."""
    run_stages([[functools.partial(work, item) for item in items]])
