"""Planer's errors. Each is a PlanerError, and also the built-in error that fits it."""

import re
from collections.abc import Iterable

# What a terminal acts on: control codes but for tab and newline, and changes of direction.
_ESCAPES = {
    code: ascii(chr(code))[1:-1]
    for first, last in ((0, 8), (0xB, 0x1F), (0x7F, 0x9F), (0x202A, 0x202E), (0x2066, 0x2069))
    for code in range(first, last + 1)
}
# Control codes, line breaks, changes of direction, and what XML cannot hold.
_UNSAFE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(text: str) -> str:
    """The text with control characters escaped, so that it stays on its line."""
    return re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


class PlanerError(Exception):
    """Base of every error that Planer raises on purpose."""

    def __str__(self) -> str:
        # Not the built-in base's: that of ImportError would ignore a file name put into `args`.
        text = super().__str__() if len(self.args) != 1 else str(self.args[0])
        return text.translate(_ESCAPES)  # a message may quote names from a model file


class InputError(PlanerError, ValueError):
    """An array or an option that the caller passed cannot be used."""


class LayerError(PlanerError, ValueError):
    """A layer rejected its arguments or its weights, or failed on its input."""


class ModelError(PlanerError, ValueError):
    """A model, in a file or in memory, is damaged or inconsistent."""


class FileError(PlanerError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class PluginError(PlanerError, ImportError):
    """A plugin or an optional package is missing or broken."""


class BackendError(PlanerError, RuntimeError):
    """An array library is missing, has no device, or is not like NumPy."""


class ConversionError(PlanerError, RuntimeError):
    """A source model could not be turned into a net that gives the same results."""


class UnsupportedError(ConversionError, NotImplementedError):
    """Something valid that Planer does not implement. A converter raises it to decline."""


def describe(error: BaseException) -> str:
    """The cause in one phrase. Foreign errors keep their type, which is often all they say."""
    if isinstance(error, PlanerError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory (MemoryError: {str(error) or 'an allocation failed'})"
    return f"{type(error).__name__}: {error}"


def closest(word: str, options: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The option that a mistyped word most likely means."""
    from difflib import get_close_matches  # slow to import, and only errors need it

    return next(iter(get_close_matches(word, options, 1, cutoff)), None)


def did_you_mean(word: str, options: Iterable[str]) -> str:
    return f": did you mean {near!r}?" if (near := closest(word, options)) else ""
