"""Puts any error into words for a message."""

from planer_core import PlanerError


def explain(error: BaseException) -> str:
    """The cause on one line. Only Planer's own lists, such as unsupported ops, take more."""
    if isinstance(error, PlanerError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= 400 else f"{text[:400]}..."
