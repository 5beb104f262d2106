"""Turns the files of `--example` into inputs: arrays as they are, and the rest by the recipe."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import InputError, MissingFileError, Net, PlanerError, leaves
from planer_tools._errors import explain
from planer_tools._images import is_image, open_image
from planer_tools._recipes.predictor import chosen_task

_MOST_CALLS = 4  # of those that one file causes, such as a large picture's tiles


class _Recording(Net):
    """Keeps a fair sample of its calls."""

    def record(self) -> list[Any]:
        self._calls: list[Any] = []
        self._count, self._random = 0, random.Random(0)
        return self._calls

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if named or any(map(np.any, leaves(inputs, np.ndarray))):  # tiling also runs blanks
            self._count += 1
            place = self._random.randrange(self._count) if self._count > _MOST_CALLS else None
            call = named or tuple(x.copy() if isinstance(x, np.ndarray) else x for x in inputs)
            if place is None:
                self._calls.append(call)
            elif place < _MOST_CALLS:
                self._calls[place] = call
        return super().__call__(*inputs, **named)


def example_files(given: Path) -> list[Path]:
    """The file itself, or those in the folder that are not hidden."""
    if not given.exists():
        raise MissingFileError(f"{given}: no such file or folder")
    if is_image(given) or not given.is_dir():
        return [given]
    return [path for path in sorted(given.iterdir()) if not path.name.startswith(".")]


def read_examples(net: Net, given: Sequence[Path], note: Callable[[str], None]) -> list[Any]:
    """A net with several inputs takes `.npz` files, or a file or folder for each input."""
    task, recording = chosen_task(net, {}), _Recording()
    vars(recording).update(vars(task.net))
    recording.record()
    task, count = replace(task, net=recording), len(net.graph.inputs)
    own = (".txt",) if task.takes == "text" else ()

    def usable(path: Path) -> list[Path]:
        files = example_files(path)
        kept = [
            file
            for file in files
            if file == path
            or file.suffix.lower() in (".npy", ".npz", *own)
            or (is_image(file) and not own)
            or (task.takes in ("file", "files") and file.is_file())
        ]
        if not kept:
            raise InputError(f"{path} holds no examples: pictures, .npy or .npz files")
        if skipped := len(files) - len(kept):
            note(f"skipped {skipped} item(s) of other types in {path}")
        return kept

    def calls(*sources: Any) -> list[Any]:
        found = recording.record()
        if isinstance(result := task.predict(*sources), Iterator):
            list(result)
        return found

    def examples(files: Sequence[Path]) -> list[Any]:
        suffixes = {file.suffix.lower() for file in files}
        if suffixes == {".npz"}:
            with np.load(files[0]) as arrays:
                is_named = not all(name.startswith("arr_") for name in arrays)
                return [dict(arrays) if is_named else tuple(arrays.values())]
        if suffixes == {".npy"}:
            return [tuple(np.array(open_image(file)) for file in files)]
        if task.takes == "text":
            return [call for line in _lines(files[0]) for call in calls(line)]
        return calls(*files)

    lists = list(map(usable, given))
    groups: list[Sequence[Path]] = [[file] for files in lists for file in files]
    suffixes = {group[0].suffix.lower() for group in groups}
    if count > 1 and suffixes != {".npz"} and (task.takes == "pictures" or suffixes == {".npy"}):
        if len(lists) != count or len(set(map(len, lists))) > 1:
            raise InputError(
                f"the model has {count} inputs: give .npz files that hold them all, or an "
                "--example for each input, with equally many files"
            )
        groups = list(zip(*lists, strict=True))
    found = []
    for files in groups:
        try:
            found += examples(files)
        except (PlanerError, OSError, ValueError) as error:
            raise InputError(f"cannot use the example {files[0]}: {explain(error)}") from error
    if not found:
        raise InputError("the examples are blank, or the model's task does not call it: give .npz")
    return found


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
