"""A description's axes, processing and sizes as a Planer recipe."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from planer_bioimageio._tensors import Tensor
from planer_core import UnsupportedError

_Data = dict[str, Any]
_Declared = Sequence[int | None] | None
_EPS = 1e-6
_SPATIAL = "TZYX"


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
            if options.get("reference_tensor") not in (None, tensor.name):
                raise UnsupportedError("statistics of another tensor are not implemented")
            is_float = not stages or stages[-1]["kind"] not in ("threshold", "cast")
            if not (name == "ensure_dtype" and options["dtype"] == "float32" and is_float):
                stages += _STEPS[name](tensor, options)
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
    chosen = [a.letter for a in tensor.axes if a.name in names or a.name[0] in list(names)]
    return "".join(chosen)


def _per_channel(tensor: Tensor, options: _Data, key: str, default: Any = None) -> list[float]:
    given = options[key] if default is None else options.get(key, default)
    values = [float(value) for value in (given if isinstance(given, list) else [given])]
    # Format 0.5 names the axis along which values differ, and 0.4 those along which they do not.
    if "axis" in options:
        along = set(_letters(tensor, [options["axis"]]))
    else:
        along = set(tensor.letters) - set(_letters(tensor, options.get("axes") or "tzyx")) - {"N"}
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
    if options.get("mean") is None:
        return [_stage("normalize", "standard", **_statistics(tensor, options))]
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
    if _letters(tensor, [options.get("axis", "channel")]) != "C":
        raise UnsupportedError("another axis than the channels is not implemented")
    return [_stage("apply", "softmax")]


_STEPS: dict[str, Callable[[Tensor, _Data], list[_Data]]] = {
    "binarize": lambda tensor, o: [_stage("threshold", _per_channel(tensor, o, "threshold"))],
    "clip": _clip,
    "ensure_dtype": lambda _, options: [_stage("cast", options["dtype"])],
    "fixed_zero_mean_unit_variance": _standardize,
    "scale_linear": _scale_linear,
    "scale_range": _scale_range,
    "sigmoid": lambda *_: [_stage("apply", "sigmoid")],
    "softmax": _softmax,
    "zero_mean_unit_variance": _standardize,
}


def _sizing(image: Tensor, outputs: list[Tensor], taken: _Declared) -> _Data:
    """A window for a model of one size, and otherwise the steps in which its sizes go."""
    taken = taken if taken and len(taken) == len(image.axes) else (None,) * len(image.axes)
    axes = [
        axis._replace(size=size, step=0) if size else axis  # many were exported at one size
        for axis, size in zip(image.axes, taken, strict=True)
        if axis.letter in _SPATIAL
    ]
    if not axes:
        return {}
    sizes = [axis.size or 1 for axis in axes]
    halos = [
        math.ceil(max(a.halo * (a.letter == axis.letter) for y in outputs for a in y.axes))
        for axis in axes
    ]
    if any(axis.step for axis in axes):
        sizing = {"minimum": sizes, "step": [axis.step or 1 for axis in axes]}
        return sizing | {"margin": halos} if any(halos) else sizing
    overlap = [min(2 * halo, size - 1) for halo, size in zip(halos, sizes, strict=True)]
    return {"window": sizes, "overlap": overlap} if any(overlap) else {"window": sizes}
