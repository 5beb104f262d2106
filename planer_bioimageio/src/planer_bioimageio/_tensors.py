"""A model's inputs and outputs, which formats 0.4 and 0.5 spell differently."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any, NamedTuple

from planer_core import ModelError, UnsupportedError

_LETTERS = {"b": "N", "batch": "N", "c": "C", "channel": "C", "i": "C", "index": "C"}
_LETTERS |= {"t": "T", "time": "T", "z": "Z", "y": "Y", "x": "X"}
_DECISIVE_KEYS = ("preprocessing", "postprocessing", "halo", "pad")


class Axis(NamedTuple):
    """An input's sizes are `size + k * step`.

    An output's `halo`, and the length of its own `pixel`, are in its input's pixels.
    """

    name: str
    letter: str
    size: int | None = None
    step: int = 0
    halo: float = 0
    pixel: float = 1


class Tensor(NamedTuple):
    name: str
    axes: list[Axis]
    channels: list[str]
    processing: list[tuple[str, dict[str, Any]]]
    dtype: str
    test_file: Any
    padding: dict[str, Any]

    @property
    def letters(self) -> str:
        return "".join(axis.letter for axis in self.axes)


def tensors(description: dict[str, Any], side: str) -> list[Tensor]:
    """Those of this side: "inputs" or "outputs"."""
    entries = description[side]
    for entry in entries:
        _refuse_misspelt(entry)
    if description["format_version"].startswith("0.5"):
        return [_tensor_0_5({"id": side[:-1], **entry}, description["inputs"]) for entry in entries]
    tests = description.get(f"test_{side}") or [None] * len(entries)
    return [_tensor_0_4(entry, test) for entry, test in zip(entries, tests, strict=True)]


def check_keys(given: dict[str, Any], known: Collection[str], owner: str) -> None:
    if unknown := given.keys() - known:
        only = f", only {', '.join(known)}" if known else ""
        raise ModelError(f"{owner} takes no {min(unknown)!r:.40}{only}")


def _refuse_misspelt(entry: dict[str, Any]) -> None:
    """The format keeps gaining keys, so only near misses of those that count are refused."""
    for key in entry.keys() - _DECISIVE_KEYS:
        if meant := difflib.get_close_matches(key.lower(), _DECISIVE_KEYS, 1, 0.75):
            raise ModelError(f"its description has the key {key!r:.40}: write {meant[0]!r}")


def _letter(name: str) -> str:
    if name not in _LETTERS:
        raise UnsupportedError(f"an axis is named {name!r:.40}, which the format does not have")
    return _LETTERS[name]


def _processing(entry: dict[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    steps = entry.get("preprocessing") or entry.get("postprocessing") or ()
    for step in steps:
        check_keys(step, (key, "kwargs"), "a processing step")
    return [(step[key], step.get("kwargs") or {}) for step in steps]


def _tensor_0_4(entry: dict[str, Any], test_file: Any) -> Tensor:
    shape, axes = entry["shape"], []
    columns = {"min": shape} if isinstance(shape, list) else shape
    columns = {**columns, "halo": entry.get("halo")}
    for position, name in enumerate(entry["axes"]):
        size, step, halo, scale = (
            float(columns[key][position] or 0) if columns.get(key) else 0
            for key in ("min", "step", "halo", "scale")
        )
        pixel = 1 / (scale or 1)
        axes.append(Axis(name, _letter(name), int(size) or None, int(step), halo * pixel, pixel))
    processing = _processing(entry, "name")
    return Tensor(entry["name"], axes, [], processing, entry["data_type"], test_file, {})


def _tensor_0_5(entry: dict[str, Any], inputs: list[dict[str, Any]]) -> Tensor:
    letters = _space_letters(entry)
    axes = [_axis_0_5(axis, letters, inputs) for axis in entry["axes"]]
    channels = [name for axis in entry["axes"] for name in axis.get("channel_names", ())]
    data = entry.get("data") or {}
    dtype = (data[0] if isinstance(data, list) else data).get("type", "float32")
    steps, padding = _processing(entry, "id"), entry.get("pad") or {}
    check_keys(padding, ("mode", "value"), "pad")
    return Tensor(entry["id"], axes, channels, steps, dtype, entry.get("test_tensor"), padding)


def _axis_name(axis: dict[str, Any]) -> str:
    return str(axis.get("id", "x" if axis["type"] == "space" else axis["type"]))


def _space_letters(entry: dict[str, Any]) -> dict[str, str]:
    """Axes that are not named x, y or z take the letters that are left, with X last."""
    names = [_axis_name(axis) for axis in entry["axes"] if axis["type"] == "space"]
    if len(names) > len("ZYX"):
        raise UnsupportedError(f"a tensor has {len(names)} space axes, and may have three")
    letters = {name: name.upper() for name in names if name in ("x", "y", "z")}
    left = (letter for letter in "XYZ" if letter not in letters.values())
    return letters | {name: next(left) for name in reversed(names) if name not in letters}


def _axis_0_5(axis: dict[str, Any], letters: dict[str, str], inputs: list[dict[str, Any]]) -> Axis:
    _refuse_misspelt(axis)
    name, size, pixel = _axis_name(axis), axis.get("size"), 1.0
    letter = letters[name] if axis["type"] == "space" else _letter(axis["type"])
    if isinstance(size, dict) and "axis_id" in size:
        known = {(x.get("id", "input"), _axis_name(a)): a for x in inputs for a in x["axes"]}
        other = known.get((size["tensor_id"], size["axis_id"]), {})
        pixel = float(axis.get("scale", 1)) / float(other.get("scale", 1))
        size = other.get("size")
    halo = float(axis.get("halo") or 0) * pixel
    if isinstance(size, dict):
        return Axis(name, letter, int(size.get("min", 1)), int(size.get("step", 1)), halo, pixel)
    return Axis(name, letter, size and int(size), 0, halo, pixel)
