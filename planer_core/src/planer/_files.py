"""Writes files without leaving a half-made one, and without destroying an input."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from planer_core import FileError, InputError
from planer_core.tools import replacing as replacing


def make_parent(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error


def protect_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise if an output is one of the inputs, also through a link or by another spelling."""

    def identity(path: Path) -> object:
        try:
            status = os.stat(os.path.realpath(path))
        except OSError:
            return None
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)

    # Replacing a Zarr folder would take the inputs inside it along.
    protected = {
        identity(each): path
        for path in inputs
        for each in (path, *(p for p in path.absolute().parents if p.suffix.lower() == ".zarr"))
    }
    for path in outputs:
        if (found := identity(path)) is not None and found in protected:
            raise InputError(f"that would overwrite the input {protected[found]}: change -o")
