"""Finds PyTorch's private names when they are used, so that a missing one gives a clear error."""

from __future__ import annotations

import importlib
import os
from types import FrameType
from typing import Any
from unittest import mock

import torch

from planer_core import UnsupportedError

TESTED = "2.9, 2.12, 2.14 and 2.16"
PYTORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


class MissingNameError(UnsupportedError):
    """This release of PyTorch lacks something that a front end needs."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"PyTorch {torch.__version__} has no {name}, which this conversion needs. Planer was "
            f"tested with PyTorch {TESTED}: install one of those, or a newer planer-torch"
        )


def private(name: str) -> Any:
    """The object with this dotted name, such as `torch._C.parse_schema`."""
    found: Any = torch
    for part in name.split(".")[1:]:
        try:
            found = getattr(found, part)
        except AttributeError:
            try:
                found = importlib.import_module(f"{found.__name__}.{part}")
            except (ImportError, AttributeError):
                raise MissingNameError(name) from None
    return found


def member(owner: Any, name: str) -> Any:
    """A private attribute of one of PyTorch's objects."""
    try:
        return getattr(owner, name)
    except AttributeError:
        raise MissingNameError(f"{type(owner).__name__}.{name}") from None


def available(name: str) -> bool:
    try:
        private(name)
    except MissingNameError:
        return False
    return True


def patched(name: str, replacement: Any) -> Any:
    """A context in which the object with this dotted name is replaced."""
    private(name)
    owner, _, attribute = name.rpartition(".")
    return mock.patch.object(private(owner), attribute, replacement)


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame runs, such as "torch"."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]
