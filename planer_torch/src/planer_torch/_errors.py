"""The errors after which another front end may be tried. Any other error ends the conversion."""

from planer_core import UnsupportedError


class CaptureError(UnsupportedError):
    """This front end cannot record the model, and nothing says that the model is unsafe."""


class DataAsNumberError(CaptureError):
    """The model takes a number from its data. The tracer would freeze it; export may follow it."""


def module_label(path: str) -> str:
    """What messages call the module with this path."""
    return f"module {path!r}" if path else "the top module"
