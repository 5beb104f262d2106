"""Messages and progress, on standard error so that results can be piped."""

import functools
import sys
import threading
import time
from typing import Any, TextIO

from planer_core.tools import printable

_LOG_INTERVAL = 5.0
_BAR = "{percentage:3.0f}%|{bar:16}| {elapsed}<{remaining} {desc}"


@functools.cache
def _tqdm() -> Any:
    """Imported only once there is something to show, since that takes longer than a small net."""
    from tqdm import tqdm

    # It then needs no thread and no semaphore.
    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


def say(message: str, file: TextIO | None = None) -> None:
    """Print lines without breaking up the progress bar, and without any control codes."""
    file, message = file or sys.stderr, "\n".join(map(printable, message.split("\n")))
    (_tqdm().write if sys.stderr.isatty() else print)(message, file=file)
    file.flush()


class Progress:
    """A bar on a terminal, and a line every few seconds in a log."""

    def __init__(self, status: str, quiet: bool = False) -> None:
        self._quiet, self._bar = quiet, None
        self._began = self._logged = time.perf_counter()
        if sys.stderr.isatty() and not quiet:
            timing = {"mininterval": 0, "miniters": 0, "smoothing": 0}
            self._bar = _tqdm()(None, printable(status), 1, False, bar_format="{desc}", **timing)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.clear()

    def report(self, share: float, status: str) -> None:
        """Show that this share of the work, from 0 to 1, is done."""
        now, status = time.perf_counter(), printable(status)
        if self._bar is not None:
            self._bar.bar_format, self._bar.desc, self._bar.n = _BAR, status, share
            self._bar.update(0)
        elif not self._quiet and now - self._logged >= _LOG_INTERVAL:
            self._logged, looks = now, {"prefix": status, "ascii": True, "bar_format": _BAR}
            say(_tqdm().format_meter(share, 1, now - self._began, **looks))
