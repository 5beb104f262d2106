"""Writes a file or folder under a scratch name, so that the old one stays until it is complete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from planer_core import FileError, PlanerError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name for a file or folder, which is renamed to `path` if the block succeeds."""
    target = Path(os.path.realpath(path))  # a link keeps pointing to the result
    scratch = target.with_name(f"{target.name[-100:]}.{os.urandom(4).hex()}.part")
    old = scratch.with_suffix(".old")
    try:
        if os.name == "nt" and target.is_file():
            os.rename(target, target)  # fails before the work, if another program holds it open
        yield scratch
        with suppress(OSError):
            shutil.copymode(target, scratch)
        # A folder cannot be replaced in one step, and on Windows neither can a mapped file.
        if scratch.is_dir() and target.is_dir():
            os.rename(target, old)
        try:
            os.replace(scratch, target)
        except PermissionError:
            if os.name != "nt" or not target.is_file():
                raise
            os.rename(target, old)
            os.rename(scratch, target)
    except OSError as error:
        if isinstance(error, PlanerError):
            raise
        raise FileError(f"{path} was not written: {error.strerror or error}") from error
    finally:
        if old.exists() and not target.exists():
            os.rename(old, target)
        for leftover in scratch, old:
            shutil.rmtree(leftover, ignore_errors=True)
            with suppress(OSError):
                leftover.unlink()
