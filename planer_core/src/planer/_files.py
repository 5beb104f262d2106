"""Writes files without leaving a half-made one, and without destroying an input."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from planer_core import FileError, InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name for a file or folder, which is renamed to `path` if the block succeeds."""
    scratch = path.with_name(f"{path.name[-100:]}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        raise FileError(f"{path} was not written: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            scratch.unlink()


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

    protected = {identity(path): path for path in inputs}
    for path in outputs:
        if (found := identity(path)) is not None and found in protected:
            raise InputError(f"that would overwrite the input {protected[found]}: change -o")
