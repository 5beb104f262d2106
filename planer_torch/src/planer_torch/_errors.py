"""Errors of the conversion. Only after a `CaptureError` may another front end be tried."""

from planer_core import UnsupportedError


class CaptureError(UnsupportedError):
    """This front end cannot record the model, and nothing says that the model is unsafe."""


class DataAsNumberError(CaptureError):
    """The model takes a number from its data. The tracer would freeze it; export may follow it."""


class StateError(UnsupportedError):
    """The model's result depends on what earlier calls left under these names."""

    @classmethod
    def naming(cls, names: list[str]) -> "StateError":
        shown = ", ".join(map(repr, names[:4])) + " and more" * (len(names) > 4)
        return cls(
            f"each call changes {shown}, on which the result depends: a net keeps no state. Pass "
            "that state to forward as an argument, and return the new state with the result"
        )


def module_label(path: str) -> str:
    """What messages call the module with this path."""
    return f"module {path!r}" if path else "the top module"
