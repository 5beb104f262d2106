"""A model's inputs and outputs, which formats 0.4 and 0.5 spell differently."""

from __future__ import annotations

from typing import Any, NamedTuple

from planer_core import UnsupportedError

_LETTERS = {"b": "N", "batch": "N", "c": "C", "channel": "C", "i": "C", "index": "C"}
_LETTERS |= {"t": "T", "time": "T", "z": "Z", "y": "Y", "x": "X"}


class Axis(NamedTuple):
    """An input's sizes are `size + k * step`. An output's `halo` is in its input's pixels."""

    name: str
    letter: str
    size: int | None = None
    step: int = 0
    halo: float = 0


class Tensor(NamedTuple):
    name: str
    axes: list[Axis]
    channels: list[str]
    processing: list[tuple[str, dict[str, Any]]]
    dtype: str
    test_file: Any

    @property
    def letters(self) -> str:
        return "".join(axis.letter for axis in self.axes)


def tensors(description: dict[str, Any], side: str) -> list[Tensor]:
    """Those of this side: "inputs" or "outputs"."""
    entries = description[side]
    if description["format_version"].startswith("0.5"):
        return [_tensor_0_5({"id": side[:-1], **entry}, description["inputs"]) for entry in entries]
    tests = description.get(f"test_{side}") or [None] * len(entries)
    return [_tensor_0_4(entry, test) for entry, test in zip(entries, tests, strict=True)]


def _letter(name: str) -> str:
    if name not in _LETTERS:
        raise UnsupportedError(f"an axis is named {name!r:.40}: name it x, y or z")
    return _LETTERS[name]


def _processing(entry: dict[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    steps = entry.get("preprocessing") or entry.get("postprocessing") or ()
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
        axes.append(Axis(name, _letter(name), int(size) or None, int(step), halo / (scale or 1)))
    processing = _processing(entry, "name")
    return Tensor(entry["name"], axes, [], processing, entry["data_type"], test_file)


def _tensor_0_5(entry: dict[str, Any], inputs: list[dict[str, Any]]) -> Tensor:
    axes = [_axis_0_5(axis, inputs) for axis in entry["axes"]]
    channels = [name for axis in entry["axes"] for name in axis.get("channel_names", ())]
    data = entry.get("data") or {}
    dtype = (data[0] if isinstance(data, list) else data).get("type", "float32")
    steps = _processing(entry, "id")
    return Tensor(entry["id"], axes, channels, steps, dtype, entry.get("test_tensor"))


def _axis_name(axis: dict[str, Any]) -> str:
    return str(axis.get("id", "x" if axis["type"] == "space" else axis["type"]))


def _axis_0_5(axis: dict[str, Any], inputs: list[dict[str, Any]]) -> Axis:
    name, size, halo = _axis_name(axis), axis.get("size"), float(axis.get("halo") or 0)
    letter = _letter(name if axis["type"] == "space" else axis["type"])
    if isinstance(size, dict) and "axis_id" in size:
        known = {(x.get("id", "input"), _axis_name(a)): a for x in inputs for a in x["axes"]}
        other = known.get((size["tensor_id"], size["axis_id"]), {})
        halo *= float(axis.get("scale", 1)) / float(other.get("scale", 1))
        size = other.get("size")
    if isinstance(size, dict):
        return Axis(name, letter, int(size.get("min", 1)), int(size.get("step", 1)), halo)
    return Axis(name, letter, size and int(size), 0, halo)
