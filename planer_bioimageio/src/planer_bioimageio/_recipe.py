"""A description's axes, processing and sizes as a Planer recipe."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from planer_bioimageio._tensors import Axis, Tensor, check_keys
from planer_core import ModelError, UnsupportedError

_Data = dict[str, Any]
_Declared = Sequence[int | None] | None
_EPS = 1e-6
_SPATIAL = "TZYX"
_MODES = ("fixed", "per_sample", "per_dataset")


def recipe(
    description: _Data, inputs: list[Tensor], outputs: list[Tensor], taken: _Declared
) -> _Data:
    """`taken` is the shape that the weights declare for the first input."""
    texts = [description.get(key) for key in ("name", "description")]
    licence = description.get("license")
    made = {
        "description": ": ".join(text.strip() for text in texts if isinstance(text, str)),
        "license": ", ".join(licence) if isinstance(licence, list) else licence,
        "inputs": [_port(tensor, _preparation(tensor)) for tensor in inputs],
        "outputs": [_port(tensor, _finishing(tensor)) for tensor in outputs],
        "sizing": _sizing(inputs[0], outputs, taken),
    }
    return {key: value for key, value in made.items() if value}


def _port(tensor: Tensor, stages: list[_Data]) -> _Data:
    axes = tensor.letters if len(set(tensor.letters)) == len(tensor.axes) else None
    # In a recipe, a number would pick that channel.
    names = [] if any(map(str.isdecimal, tensor.channels)) else tensor.channels
    port = {"axes": axes, "channels": names, "stages": stages}
    return {key: value for key, value in port.items() if value}


def _preparation(tensor: Tensor) -> list[_Data]:
    """A package works on the stored values, so Planer must not divide them by 255."""
    stages = _stages(tensor, tensor.processing)
    return stages if stages and stages[0]["kind"] == "scale" else [_stage("scale", 1), *stages]


def _finishing(tensor: Tensor) -> list[_Data]:
    steps = tensor.processing
    if not steps or steps[-1][0] != "ensure_dtype":
        steps = [*steps, ("ensure_dtype", {"dtype": tensor.dtype})]
    return _stages(tensor, steps)


def _stages(tensor: Tensor, steps: list[tuple[str, _Data]]) -> list[_Data]:
    stages: list[_Data] = []
    for name, options in steps:
        try:
            if name not in _STEPS:
                raise UnsupportedError("it is not implemented")
            make, keys = _STEPS[name]
            check_keys(options, keys.split(), f"the step {name} of {tensor.name}")
            if options.get("mode", "fixed") not in _MODES:
                raise ModelError(f"the mode of the step {name} must be one of {', '.join(_MODES)}")
            if options.get("reference_tensor") not in (None, tensor.name):
                raise UnsupportedError("statistics of another tensor are not implemented")
            is_float = not stages or stages[-1]["kind"] not in ("threshold", "cast")
            if not (name == "ensure_dtype" and options["dtype"] == "float32" and is_float):
                stages += make(tensor, options)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{tensor.name} has the step {name}, and {error}. "
                "Open the weights file itself to run the bare network"
            ) from None
    return stages


def _stage(kind: str, value: Any, **more: Any) -> _Data:
    return {"kind": kind, "value": value, **more}


def _letters(tensor: Tensor, names: Any) -> str:
    """Format 0.5 also lets an axis be named by its initial."""
    known = {a.name[0]: a.letter for a in tensor.axes} | {a.name: a.letter for a in tensor.axes}
    if unknown := set(names) - known.keys():
        raise ModelError(f"{tensor.name} has no axis {min(unknown)!r:.40}, which a step names")
    return "".join(letter for letter in tensor.letters if letter in map(known.get, names))


def _per_channel(tensor: Tensor, options: _Data, key: str, default: Any = None) -> list[float]:
    given = options[key] if default is None else options.get(key, default)
    values = [float(value) for value in (given if isinstance(given, list) else [given])]
    # Format 0.5 names the axis along which values differ, and 0.4 those along which they do not.
    if "axis" in options:
        along = set(_letters(tensor, [options["axis"]]))
    else:
        alike = _letters(tensor, options["axes"]) if options.get("axes") else _SPATIAL
        along = set(tensor.letters) - set(alike) - {"N"}
    if len(values) > 1 and along != {"C"}:
        raise UnsupportedError("values along another axis than the channels are not implemented")
    return values


def _statistics(tensor: Tensor, options: _Data) -> _Data:
    over = _letters(tensor, options["axes"]) if options.get("axes") else tensor.letters
    if set(tensor.letters) & set("YX") - set(over):
        raise UnsupportedError("statistics of less than a whole plane are not implemented")
    if options.get("mode") == "per_dataset" and "N" in tensor.letters:
        over = "N" + over.replace("N", "")
    return {"over": over, "eps": float(options.get("eps", _EPS))}


def _scale_linear(tensor: Tensor, options: _Data) -> list[_Data]:
    offsets = _per_channel(tensor, options, "offset", 0)
    shift = [_stage("mean", [-offset for offset in offsets])] if any(offsets) else []
    return [_stage("scale", _per_channel(tensor, options, "gain", 1)), *shift]


def _scale_range(tensor: Tensor, options: _Data) -> list[_Data]:
    limits = [float(options.get("min_percentile", 0)), float(options.get("max_percentile", 100))]
    return [_stage("normalize", "percentile", percentiles=limits, **_statistics(tensor, options))]


def _standardize(tensor: Tensor, options: _Data) -> list[_Data]:
    is_stated = options.get("mean") is not None or options.get("std") is not None
    if options.get("mode", "fixed" if is_stated else "per_sample") == "fixed":
        return _standardize_as_stated(tensor, options)
    return [_stage("normalize", "standard", **_statistics(tensor, options))]


def _standardize_as_stated(tensor: Tensor, options: _Data) -> list[_Data]:
    eps = float(options.get("eps", _EPS))
    return [
        _stage("mean", _per_channel(tensor, options, "mean")),
        _stage("std", [std + eps for std in _per_channel(tensor, options, "std")]),
    ]


def _clip(_: Tensor, options: _Data) -> list[_Data]:
    if options.get("min_percentile") or options.get("max_percentile"):
        raise UnsupportedError("clipping at percentiles is not implemented")
    limits = [options.get(key) or "inf" for key in ("min", "max")]
    return [_stage("clip", [None if "inf" in text.lower() else float(text) for text in limits])]


def _softmax(tensor: Tensor, options: _Data) -> list[_Data]:
    if "axis" in options and _letters(tensor, [options["axis"]]) != "C":
        raise UnsupportedError("another axis than the channels is not implemented")
    return [_stage("apply", "softmax")]


def _binarize(tensor: Tensor, options: _Data) -> list[_Data]:
    return [_stage("threshold", _per_channel(tensor, options, "threshold"))]


# Each step's stages, and the keys that formats 0.4 and 0.5 give it.
_STEPS: dict[str, tuple[Callable[[Tensor, _Data], list[_Data]], str]] = {
    "binarize": (_binarize, "threshold axis"),
    "clip": (_clip, "min max min_percentile max_percentile axes"),
    "ensure_dtype": (lambda _, options: [_stage("cast", options["dtype"])], "dtype"),
    "fixed_zero_mean_unit_variance": (_standardize_as_stated, "mean std axis"),
    "scale_linear": (_scale_linear, "gain offset axis axes"),
    "scale_range": (_scale_range, "min_percentile max_percentile axes eps mode reference_tensor"),
    "sigmoid": (lambda *_: [_stage("apply", "sigmoid")], ""),
    "softmax": (_softmax, "axis"),
    "zero_mean_unit_variance": (_standardize, "axes eps mode mean std"),
}


def _sizing(image: Tensor, outputs: list[Tensor], taken: _Declared) -> _Data:
    """A window along the axes of one size, and along the others the steps in which sizes go."""
    taken = taken if taken and len(taken) == len(image.axes) else (None,) * len(image.axes)
    axes = [
        axis._replace(size=size, step=0) if size else axis  # many were exported at one size
        for axis, size in zip(image.axes, taken, strict=True)
        if axis.letter in _SPATIAL
    ]
    sizing: _Data = {}
    if any(windows := [None if axis.step else axis.size for axis in axes]):
        sizing["window"] = windows
    if any(axis.step for axis in axes):
        sizing |= {"minimum": [a.size or 1 for a in axes], "step": [a.step or 1 for a in axes]}
    if any(halo := [_halo(axis, outputs) for axis in axes]):
        sizing["halo"] = halo
    if image.padding:
        sizing["pad"] = image.padding.get("mode", "constant")
        if sizing["pad"] == "constant":
            sizing["fill"] = float(image.padding.get("value", 0))
    elif axes:
        sizing["pad"] = "symmetric"
    return sizing


def _halo(axis: Axis, outputs: list[Tensor]) -> int:
    """The widest that an output states along an input's axis, in whole pixels of every output."""
    along = [a for y in outputs for a in y.axes if a.letter == axis.letter]
    unit = math.lcm(*(max(1, round(a.pixel)) for a in along))
    return unit * math.ceil(round(max((a.halo for a in along), default=0) / unit, 6))
