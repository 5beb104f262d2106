"""Messages and progress, on standard error so that results can be piped."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from types import TracebackType

from planer_core._contract.errors import PlanerError, describe
from planer_core._reports.text import elided, printable

_CLEAR_LINE = "\r\x1b[K"
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.25, 5.0


def say(message: str) -> None:
    start = _CLEAR_LINE if sys.stderr.isatty() else ""
    print(f"{start}{message}\n", end="", file=sys.stderr, flush=True)


def explain(error: BaseException) -> str:
    """The cause on one line. Only Planer's own lists, such as unsupported ops, take more."""
    if isinstance(error, PlanerError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = " ".join(describe(error).split())
    return text if len(text) <= 400 else f"{text[:400]}..."


class Progress:
    """Shows `status` while a block runs: in place on a terminal, now and then in a log."""

    def __init__(self, status: str = "", quiet: bool = False) -> None:
        self.status, self._quiet = status, quiet
        self._finished = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Progress:
        if not self._quiet:
            self._ticker.start()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._finished.set()
        if not self._quiet:
            self._ticker.join()

    def _tick(self) -> None:
        start, on_terminal = time.monotonic(), sys.stderr.isatty()
        while not self._finished.wait(_TERMINAL_INTERVAL if on_terminal else _LOG_INTERVAL):
            line = f"{printable(self.status)} ({time.monotonic() - start:.0f} s)"
            if on_terminal:
                line = elided(line, shutil.get_terminal_size().columns - 1)
                print(f"{_CLEAR_LINE}{line}", end="", file=sys.stderr, flush=True)
            else:
                say(line)
        if on_terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
