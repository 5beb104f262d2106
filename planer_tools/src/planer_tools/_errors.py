"""Puts any error into words for a message."""

from contextvars import ContextVar
from typing import Any

from planer_core import PlanerError

in_command = ContextVar("in_command", default=False)


def option(name: str, value: Any = None, separator: str = ",") -> str:
    """An option as its user gives it: `--resize 8x8` to the command, `resize=(8, 8)` in Python."""
    if not in_command.get():
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = "-o" if name == "out" else f"--{name.replace('_', '-')}"
    values = value if isinstance(value, tuple) else (value,)
    return flag if value is None or value is True else f"{flag} {separator.join(map(str, values))}"


def explain(error: BaseException) -> str:
    """The cause on one line. Only Planer's own lists, such as unsupported ops, take more."""
    if isinstance(error, PlanerError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= 400 else f"{text[:400]}..."
