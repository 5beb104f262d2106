"""The failures after which another front end may be tried. Every other refusal is final."""

from planer_core import UnsupportedError


class CaptureError(UnsupportedError):
    """This front end cannot record the model, and nothing says that the model is unsafe."""


class DataAsNumberError(CaptureError):
    """The model takes a number from its data. The tracer would freeze it; export may follow it."""
