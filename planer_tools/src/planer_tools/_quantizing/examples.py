"""Turns the files of `--example` into inputs: arrays as they are, and the rest by the recipe."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Footprint,
    InputError,
    Layer,
    MissingFileError,
    Net,
    Node,
    PlanerError,
    Shape,
)
from planer_tools._errors import explain
from planer_tools._images import is_image, open_image
from planer_tools._recipes.predictor import chosen_task

_MOST_CALLS = 4  # of those that one file causes, such as a large picture's tiles


class _Recorder:
    """Keeps a fair sample of the calls of a net, also where a task runs that net in parts."""

    def __init__(self, net: Net) -> None:
        graph = net.graph
        self._latest: list[Any] = [None] * len(graph.inputs)
        taps = [Node.of(_Tap(partial(self._note, n)), [x], []) for n, x in enumerate(graph.inputs)]
        self.net = Net.from_graph(replace(graph, nodes=[*taps[::-1], *graph.nodes]))
        self.restart()

    def restart(self) -> list[Any]:
        """The list that gets the calls from now on."""
        self._calls: list[Any] = []
        self._count, self._random = 0, random.Random(0)
        return self._calls

    def _note(self, position: int, x: Array) -> None:
        """The first input comes last, and completes a call."""
        self._latest[position] = np.array(x)
        if position or not any(map(np.any, self._latest)):  # tiling also runs blanks
            return
        self._count += 1
        if self._count <= _MOST_CALLS:
            self._calls.append(tuple(self._latest))
        elif (place := self._random.randrange(self._count)) < _MOST_CALLS:
            self._calls[place] = tuple(self._latest)


class _Tap(Layer):
    """Has no result, so it stays in every part of a graph that has its input."""

    result_count = 0

    def __init__(self, note: Callable[[Array], None]) -> None:
        self._note = note

    def forward(self, x: Array) -> tuple[()]:
        self._note(x)
        return ()

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return []

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        return Footprint()


def example_files(given: Path) -> list[Path]:
    """The file itself, or those in the folder that are not hidden."""
    if not given.exists():
        raise MissingFileError(f"{given}: no such file or folder")
    if is_image(given) or not given.is_dir():
        return [given]
    return [path for path in sorted(given.iterdir()) if not path.name.startswith(".")]


def read_examples(net: Net, given: Sequence[Path], note: Callable[[str], None]) -> list[Any]:
    """A net with several inputs takes `.npz` files, or a file or folder for each input."""
    recorder, count = _Recorder(net), len(net.graph.inputs)
    task = chosen_task(recorder.net, {})
    suffixes = "npy", "npz", *task.suffixes

    def usable(path: Path) -> list[Path]:
        files = example_files(path)
        kept = [
            file
            for file in files
            if file == path
            or file.suffix.lower()[1:] in suffixes
            or (is_image(file) and not task.suffixes)
        ]
        if not kept:
            kinds = ["pictures"] * (not task.suffixes) + [f".{suffix}" for suffix in suffixes]
            raise InputError(f"{path} holds no examples: {', '.join(kinds)}")
        if skipped := len(files) - len(kept):
            note(f"skipped {skipped} item(s) of other types in {path}")
        return kept

    def calls(*sources: Any) -> list[Any]:
        found = recorder.restart()
        if isinstance(result := task.predict(*sources), Iterator):
            list(result)
        return found

    def examples(files: Sequence[Path]) -> list[Any]:
        kinds = {file.suffix.lower() for file in files}
        if kinds == {".npz"}:
            with np.load(files[0]) as arrays:
                is_named = not all(name.startswith("arr_") for name in arrays)
                return [dict(arrays) if is_named else tuple(arrays.values())]
        if kinds == {".npy"}:
            return [tuple(np.array(open_image(file)) for file in files)]
        if task.takes == "text":
            return [call for line in _lines(files[0]) for call in calls(line)]
        return calls(*files)

    lists = list(map(usable, given))
    groups: list[Sequence[Path]] = [[file] for files in lists for file in files]
    kinds = {group[0].suffix.lower() for group in groups}
    if count > 1 and kinds != {".npz"} and (task.takes == "pictures" or kinds == {".npy"}):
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
        raise InputError("the examples are blank, so no error can be measured on them")
    return found


def _lines(path: Path) -> list[str]:
    data = path.read_bytes()
    return [line for line in data.decode(json.detect_encoding(data)).splitlines() if line.strip()]
