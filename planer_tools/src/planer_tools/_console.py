"""Messages and progress, on standard error so that results can be piped."""

import sys
import threading
from typing import Any, TextIO

from tqdm import tqdm

from planer_core.tools import printable

_LOG_INTERVAL = 5.0
_BAR = "{percentage:3.0f}%|{bar:16}| {elapsed}<{remaining} {desc}"


def say(message: str, file: TextIO | None = None) -> None:
    """Print lines without breaking up the progress bar, and without any control codes."""
    file, message = file or sys.stderr, "\n".join(map(printable, message.split("\n")))
    (Progress.write if sys.stderr.isatty() else print)(message, file=file)
    file.flush()


class Progress(tqdm):  # type: ignore[type-arg]  # only its stubs are generic
    """A bar on a terminal, and a line every few seconds in a log."""

    monitor_interval, _lock = 0, threading.RLock()  # tqdm then needs no thread and no semaphore

    def __init__(self, status: str, quiet: bool = False) -> None:
        wait = 0 if sys.stderr.isatty() else _LOG_INTERVAL
        timing: Any = {"delay": wait, "mininterval": wait, "miniters": 0, "smoothing": 0}
        super().__init__(
            None, printable(status), 1, False, bar_format="{desc}", disable=quiet, **timing
        )

    def report(self, share: float, status: str) -> None:
        """Show that this share of the work, from 0 to 1, is done."""
        self.bar_format, self.desc, self.n = _BAR, printable(status), share
        self.update(0)

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if sys.stderr.isatty():
            return super().display(msg, pos)
        return None if msg == "" else say(str(self))  # an empty message would erase the bar
