"""Writes files without leaving a half-made one, and without destroying anyone's data."""

from __future__ import annotations

import functools
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from planer_core import FileError, InputError
from planer_tools._errors import option
from planer_tools._replacing import replacing as replacing

_opened: ContextVar[list[Path]] = ContextVar("opened")
_TICK_NS, _TICKS = 100, 10**6  # Windows keeps times to 100 ns, and a signature fills 0.1 s of them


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
            raise InputError(
                f"that would overwrite the input {protected[found]}: change {option('out')}"
            )


@contextmanager
def files_opened() -> Iterator[list[Path]]:
    """The files that the block opens. Only a format's reader knows a source's companions."""
    _watch_opening()
    opened: list[Path] = []
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


@functools.cache  # a hook cannot be removed
def _watch_opening() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            _opened.get([]).append(Path(os.fsdecode(arguments[0])))

    sys.addaudithook(hook)


def _signed_time(status: os.stat_result) -> int:
    """The time of last change, with a checksum of that time and the size as its last digits."""
    start = status.st_mtime_ns - status.st_mtime_ns % (_TICKS * _TICK_NS)
    return start + (zlib.crc32(b"%d %d" % (start, status.st_size)) % (_TICKS - 1) + 1) * _TICK_NS


def _files_of(results: Iterable[Path]) -> Iterator[Path]:
    """A result is a file, or a Zarr folder of them."""
    for result in results:
        yield from filter(Path.is_file, result.rglob("*") if result.is_dir() else [result])


def sign_results(paths: Iterable[Path]) -> None:
    """Mark files as Planer's. This suits every format, leaves no litter, and ends with an edit."""
    for path in _files_of(paths):
        with suppress(OSError):  # then it counts as someone else's, which is safe
            status = path.stat()
            os.utime(path, ns=(status.st_atime_ns, _signed_time(status)))


def protect_unnamed(outputs: Iterable[Path], named: Path) -> None:
    """Raise if a name that Planer made up is taken by anything but its own, unchanged result."""
    for path in _files_of(output for output in outputs if output != named):
        if _signed_time(status := path.stat()) != status.st_mtime_ns:
            raise InputError(
                f"that would replace {path}, which is not a result as Planer wrote it: "
                "write somewhere else, or remove it first"
            )
