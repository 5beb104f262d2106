"""Replaces a model's files so that, at every moment, the path opens as the old or the new one."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from planer_core._contract.arrays import Array
from planer_core._contract.errors import ModelError
from planer_core._files.format import (
    MAX_JSON_BYTES,
    draft_path,
    read_document,
    side_paths,
    weights_path,
)
from planer_core._files.strict_json import parse
from planer_core._files.vector import read_header, read_up_to, read_weights, write_vector

_T = TypeVar("_T")
# In seconds. A lock that is held longer is not a save's: the caller may run under `flock FOLDER`.
_LONGEST_WAIT = 120
_WINDOWS = sys.platform == "win32"
_PAUSE = 0.005


def check_replaceable(json_path: Path, json_is_named: bool) -> None:
    """Raise if one of the pair's files is there, was not named, and is no part of a model."""
    weights = weights_path(json_path)
    with no_other_save(json_path):
        foreign = {path for path in (json_path, weights) if path.is_file() and path.stat().st_size}
        if json_path in foreign:
            foreign.difference_update(_model_files(json_path))
    if json_is_named:
        foreign.discard(json_path)
    if foreign:
        raise ModelError(
            f"that would replace {min(foreign)}, which is no part of a Planer model: "
            "choose another name, or remove it first"
        )


def _model_files(json_path: Path) -> Iterator[Path]:
    weights = weights_path(json_path)
    with contextlib.suppress(ModelError, LookupError, TypeError, FileNotFoundError):
        with json_path.open("rb") as file:
            document = parse(read_up_to(file, MAX_JSON_BYTES))[0]
        if not (isinstance(document, dict) and {"layers", "flow"} <= document.keys()):
            return
        yield json_path
        with weights.open("rb") as file:
            shape, dtype = read_header(file)
        declared = document.get("weights")  # the original Planer declares none
        fits = not declared or (shape, dtype.name) == ((declared["count"],), declared["dtype"])
        # After an interrupted save, these are the weights of the model before.
        if fits or any(_belongs_to(side, json_path) for side in side_paths(json_path)):
            yield weights


def replace_pair(json_path: Path, text: bytes, vector: Array) -> None:
    weights = weights_path(json_path)
    side, draft = draft_path(weights), draft_path(json_path)
    _make_room(json_path, weights)
    with no_other_save(json_path):
        if _belongs_to(side, json_path):
            _rename(side, weights)  # finishes an interrupted save before its weights are lost
        written = False
        try:
            _write(side, weights, lambda file: write_vector(file, vector))
            _write(draft, json_path, lambda file: file.write(text))
            written = True
            _sync_folder(json_path)
            _rename(draft, json_path)
        except BaseException:
            if not written or draft.exists():  # otherwise the side file is the model's weights
                for path in draft, side:
                    with contextlib.suppress(OSError):
                        path.unlink()
            raise
        _rename(side, weights)


def replace_archive(path: Path, text: bytes, vector: Array) -> None:
    from planer_core._files.archive import write_archive  # zipfile is slow to import

    draft = draft_path(path)
    name = path.stem.encode(errors="replace").decode()
    _make_room(path)
    with no_other_save(path):
        try:
            _write(draft, path, lambda file: write_archive(file, name, text, vector))
            _rename(draft, path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def _make_room(*paths: Path) -> None:
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder")


def _belongs_to(side: Path, json_path: Path) -> bool:
    """Whether these are the JSON's weights. A failure to read either leaves that unknown."""
    if not (side.is_file() and json_path.is_file()):
        return False
    try:
        with json_path.open("rb") as file:
            document = read_document(file)
        if document is None:
            return False
        with side.open("rb") as file:
            read_weights(file, document["weights"])
    except ModelError:
        return False
    return True


def _write(path: Path, replaces: Path, fill: Callable[[IO[bytes]], object]) -> None:
    path.unlink(missing_ok=True)  # a leftover may be read-only, or a link to something else
    with open(path, "xb") as file:
        with contextlib.suppress(OSError):
            shutil.copymode(replaces, path)  # a private model stays private
        fill(file)
        file.flush()
        os.fsync(file.fileno())


def _rename(source: Path, target: Path) -> None:
    # Windows cannot replace a file while a reader or a virus scanner has it open.
    _patiently(lambda: os.replace(source, target), _LONGEST_WAIT / 12)
    _sync_folder(target)


def _patiently(action: Callable[[], _T], seconds: float) -> _T:
    """On Windows, a file that is busy for a moment looks like one that is forbidden."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except PermissionError:
            if not _WINDOWS or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)


def _sync_folder(path: Path) -> None:
    """After a power cut, the steps must have happened in order. Not every system offers this."""
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def no_other_save(json_path: Path) -> Iterator[None]:
    """Waits for other saves, where the file system has locks. A lock ends with its process."""
    deadline = time.monotonic() + _LONGEST_WAIT
    with contextlib.ExitStack() as stack:
        while True:
            try:
                _lock(json_path, stack)
            except (BlockingIOError, FileExistsError):
                if time.monotonic() > deadline:
                    held = f"{json_path}.lock" if _WINDOWS else json_path.absolute().parent
                    raise TimeoutError(
                        f"another program has held the lock on {held} for {_LONGEST_WAIT} s: "
                        "let it finish, or save somewhere else"
                    ) from None
                time.sleep(_PAUSE)
                continue
            except OSError:  # there are no locks here
                pass
            break
        yield


if sys.platform == "win32":

    def _lock(json_path: Path, stack: contextlib.ExitStack) -> None:
        flags = os.O_CREAT | os.O_EXCL | os.O_TEMPORARY
        # A lock that has just been released cannot be opened until Windows has deleted it.
        stack.callback(os.close, _patiently(lambda: os.open(f"{json_path}.lock", flags), 1))

else:

    def _lock(json_path: Path, stack: contextlib.ExitStack) -> None:
        import fcntl

        folder = os.open(json_path.parent, os.O_RDONLY)  # locking the folder leaves no litter
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException:
            os.close(folder)
            raise
        stack.callback(os.close, folder)
        stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child shares the descriptor
