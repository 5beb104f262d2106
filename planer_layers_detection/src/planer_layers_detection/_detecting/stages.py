"""Takes a fitted picture from 0..1 to the values that a detector's recipe asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError

Stages = Sequence[Mapping[str, Any]]

_IMAGENET = [("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))]
_PER_CHANNEL = {"scale": np.multiply, "mean": np.subtract, "std": np.divide}


def stage_value(stages: Stages, kind: str) -> list[Any]:
    """The numbers of the last stage of this kind, or none."""
    found: list[list[Any]] = [np.ravel(s["value"]).tolist() for s in stages if s["kind"] == kind]
    return found[-1] if found else []


class Levels:
    """Applies the stages that treat every picture alike, so that they suit its bars too.

    Attributes:
        white: The value that the first stage is given for white.
    """

    def __init__(self, stages: Stages, channels: int, dtype: np.dtype[Any]) -> None:
        self._steps: list[tuple[str, Any]] = []
        for kind, value in ((stage["kind"], stage["value"]) for stage in stages):
            if (kind, value) == ("normalize", "imagenet"):
                self._steps += _IMAGENET
            elif kind in (*_PER_CHANNEL, "clip", "bgr"):
                self._steps.append((kind, value))
            elif kind == "normalize":
                raise InputError(f"the recipe has `normalize={value}`: detect with planer.predict")
            elif kind not in ("resize", "depth"):
                raise InputError(
                    f"`{kind}` does not apply to boxes: leave it out, or write .npy for the "
                    "network's own output"
                )
        for kind, value in self._steps:
            if kind in _PER_CHANNEL and np.size(value) not in (1, channels):
                raise InputError(f"`{kind}` has {np.size(value)} values, for {channels} channel(s)")
        self._dtype, self.white = dtype, _white(stages, takes_integers=dtype.kind in "iu")

    def __call__(self, x: Array) -> Array:
        x = x if self.white == 1 else x * np.float32(self.white)
        for kind, value in self._steps:
            if kind == "clip":
                x = x if value == [None, None] else x.clip(*value)
            elif kind == "bgr":
                x = x[:, ::-1] if value else x
            else:
                x = _PER_CHANNEL[kind](x, np.array(value, np.float32).reshape(-1, 1, 1))
        return np.rint(x) if self._dtype.kind in "iu" else x


def _white(stages: Stages, takes_integers: bool) -> float:
    if bits := stage_value(stages, "depth"):
        return float((1 << bits[0]) - 1)
    if not (scale := max(map(abs, stage_value(stages, "scale")), default=0)):
        return 255 if takes_integers else 1
    if scale < 1 / 511:  # it brings deeper values to 0..1
        return float(1 / scale)
    return 1 if scale > 127 else 255  # a large one is for floats from 0 to 1
