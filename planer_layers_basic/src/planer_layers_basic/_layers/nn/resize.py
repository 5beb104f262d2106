"""Resizing, by the rules of PyTorch's `interpolate` and of ONNX's Resize."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, namespace
from planer_core.sizes import derived, is_symbolic
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import choice, flag, integers, is_list, number, per_axis
from planer_layers_basic._support.arrays import cast, extreme, on_axis, take, widened
from planer_layers_basic._support.axes import spatial_axes, spread
from planer_layers_basic._support.interpolation import ROUNDINGS, Rule, Stretch, Taps, taps

_MODES = {
    **{mode: mode for mode in ("nearest", "nearest-exact", "linear", "cubic", "lanczos", "area")},
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
# The rules under which an output's source does not depend on the size of the image.
_LOCAL_RULES = None, "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn"
_COORDINATES = *_LOCAL_RULES, "half_pixel_symmetric", "align_corners", "tf_crop_and_resize"
_LONGEST_PERIOD = 64


def _scaled(size: int, scale: float, real: type) -> int:
    """The whole part of the product, as this type of float computes it."""
    if not is_symbolic(size):
        return int(real(size) * real(scale))
    numerator, denominator = scale.as_integer_ratio() if isinstance(scale, float) else (scale, 1)
    if numerator < 1 << 10 and size * numerator <= 1 << 24:  # then no float rounds
        return size * numerator // denominator
    return derived(_scaled, size, scale, real)  # type: ignore[no-any-return]


class UpSample(Standard):
    """Resizes (N, C, ...) up or down, as PyTorch's `interpolate` or as ONNX's Resize.

    Args:
        scale, size: The factor or the new size, of which one must be given. A number is for all
            axes after the first two, and a list for the last axes.
        mode: "nearest", "nearest-exact", "linear" (or "bilinear", "trilinear"), "cubic" (or
            "bicubic"), "lanczos" or "area".
        axes: The axes to resize, in place of those.
        antialias: Whether to widen the filter when shrinking.
        align_corners, recompute_scale: As in `interpolate`.
        coordinates: One of Resize's coordinate rules, such as "half_pixel". With it the layer
            follows ONNX, and takes the arguments below.
        rounding: How "nearest" rounds: Resize's `nearest_mode`.
        cubic_coefficient: The parameter of the cubic filter.
        exclude_outside: Whether taps outside the image are left out.
        roi, fill: For "tf_crop_and_resize", the region as all starts and then all ends, from 0
            to 1, and the value outside the image.
        aspect: How `size` is met: "stretch", "not_larger" or "not_smaller".
    """

    size_arguments = ("size",)
    family = "resampling"

    def __init__(
        self,
        scale: Any = None,
        mode: str = "nearest",
        *,
        size: Any = None,
        axes: Sequence[int] | None = None,
        align_corners: bool = False,
        recompute_scale: bool = False,
        antialias: bool = False,
        coordinates: str | None = None,
        rounding: str = "round_prefer_floor",
        cubic_coefficient: float = -0.75,
        exclude_outside: bool = False,
        roi: Sequence[float] | None = None,
        fill: float = 0.0,
        aspect: str = "stretch",
    ) -> None:
        if (scale is None) == (size is None):
            raise LayerError("give either scale or size")
        self.scale: Any = None
        if scale is not None:
            factors = tuple(number("scale", s) for s in (scale if is_list(scale) else [scale]))
            if not all(0 < factor < math.inf for factor in factors):
                raise LayerError(f"scale must be positive, not {scale}")
            self.scale = factors if is_list(scale) else factors[0]
        self.size = None if size is None else per_axis("size", size, 0)
        self.mode = choice("mode", mode, _MODES)
        self.axes = None if axes is None else integers("axes", axes)
        self.align_corners = flag("align_corners", align_corners)
        self.recompute_scale = flag("recompute_scale", recompute_scale)
        self.antialias = flag("antialias", antialias)
        self.coordinates = choice("coordinates", coordinates, _COORDINATES)
        self.rounding = choice("rounding", rounding, ROUNDINGS)
        self.cubic_coefficient = number("cubic_coefficient", cubic_coefficient)
        self.exclude_outside = flag("exclude_outside", exclude_outside)
        self.roi = None if roi is None else tuple(number("roi", bound) for bound in roi)
        self.fill = number("fill", fill)
        self.aspect = choice("aspect", aspect, ("stretch", "not_larger", "not_smaller"))
        if align_corners and (coordinates or _MODES[mode] not in ("linear", "cubic")):
            raise LayerError("align_corners is for linear and cubic modes without coordinates")

    def _stretches(self, shape: Shape) -> dict[int, Stretch]:
        """What happens to each listed axis."""
        given = self.size if self.scale is None else self.scale
        axes = spatial_axes(given, len(shape), self.axes)
        targets, sizes = spread("scale or size", given, len(axes)), [shape[axis] for axis in axes]
        scales: Sequence[float | None] = [None] * len(axes)
        if self.scale is not None:
            real = np.float32 if self.coordinates else float
            if not self.recompute_scale:
                scales = targets
            targets = tuple(_scaled(n, s, real) for n, s in zip(sizes, targets, strict=True))
        elif self.aspect != "stretch":
            ratios = [target / n for n, target in zip(sizes, targets, strict=True)]
            ratio = min(ratios) if self.aspect == "not_larger" else max(ratios)
            scales, targets = [ratio] * len(axes), tuple(int(n * ratio + 0.5) for n in sizes)
        bounds = [0.0] * len(axes) + [1.0] * len(axes)
        if self.coordinates == "tf_crop_and_resize" and self.roi:
            bounds = list(spread("roi", self.roi, len(bounds)))
        if any(target and not n for n, target in zip(sizes, targets, strict=True)):
            raise LayerError("an empty axis cannot be resized")
        return {
            axis: Stretch(sizes[i], targets[i], scales[i], (bounds[i], bounds[i + len(axes)]))
            for i, axis in enumerate(axes)
        }

    def _changes(self, shape: Shape, precision: str = "float32") -> dict[int, Taps]:
        """The taps of each axis that is not simply copied."""
        stretches, mode = self._stretches(shape), _MODES[self.mode]
        if self.coordinates is None:
            stretches = self._with_pytorch_shortcuts(stretches)
        elif all(axis.size == axis.outputs for axis in stretches.values()):
            stretches = {a: axis._replace(scale=None) for a, axis in stretches.items()}
        rule = Rule(
            mode,
            self.coordinates,
            self.align_corners,
            self.antialias,
            self.rounding,
            self.cubic_coefficient,
            self.exclude_outside,
        )
        return {
            a: taps(rule, axis, precision)
            for a, axis in stretches.items()
            if axis.size != axis.outputs or axis.scale not in (None, 1) or axis.region != (0, 1)
        }

    def _with_pytorch_shortcuts(self, stretches: dict[int, Stretch]) -> dict[int, Stretch]:
        """Some of PyTorch's kernels drop the scale where the size stays, or doubles."""
        mode, ratios = _MODES[self.mode], [1]
        if mode == "nearest":
            small = len(stretches) == 2 and sum(s.outputs for s in stretches.values()) <= 128
            ratios = [1, 2] if small else []
        elif mode == "nearest-exact" or (mode == "cubic" and not self.antialias):
            ratios = []
        return {
            a: axis._replace(scale=None)
            if axis.outputs in [axis.size * r for r in ratios]
            else axis
            for a, axis in stretches.items()
        }

    def _has_taps(self, shape: Shape) -> bool:
        """Whether it only blends pixels, and keeps the samples and the channels as they are."""
        leading = [each for axis, each in self._stretches(shape).items() if axis < 2]
        keeps = all(each.scale in (None, 1) and each.size == each.outputs for each in leading)
        crops = self.coordinates == "tf_crop_and_resize"
        return keeps and not crops and 0 not in self.output_shape(shape)

    def _taps(self, shape: Shape) -> list[tuple[Array, Array]] | None:
        """Indices and float32 weights, (outputs, taps), for each axis after the second."""
        if not self._has_taps(shape):
            return None
        changes, tables = self._changes(shape), []
        for axis, size in list(enumerate(shape))[2:]:
            found = changes.get(axis, Taps(np.arange(size)[:, None], np.ones((size, 1))))
            tables.append((found.indices.clip(0, size - 1), found.weights.astype(np.float32)))
        return tables

    def forward(self, x: Array) -> Array:
        xp, shape = namespace(x), self.output_shape(x.shape)
        if 0 in shape:
            return xp.zeros(shape, dtype=x.dtype)
        changes = self._changes(x.shape, "float64" if x.dtype == np.float64 else "float32")
        blends = not self.mode.startswith("nearest")
        y = widened(x) if blends else x
        # Shrink first. Grow the inner axes early, while there are few rows to gather from.
        for axis in sorted(changes, key=lambda a: (shape[a] > x.shape[a], -a)):
            y = _resample(xp, y, axis, changes[axis], blends)
        y = self._filled(xp, y, changes)
        if blends and x.dtype.kind in "iu":
            y = xp.clip(xp.rint(y), float(extreme(x.dtype, False)), float(extreme(x.dtype, True)))
        return cast(y, x.dtype)

    def _filled(self, xp: Any, y: Array, changes: dict[int, Taps]) -> Array:
        """y with `fill` wherever `roi` reaches outside the image."""
        for axis, found in changes.items():
            if found.outside is not None:
                outside = on_axis(xp.asarray(found.outside), axis, y.ndim)
                y = xp.where(outside, xp.asarray(np.array(self.fill).astype(y.dtype)), y)
        return y

    def output_shape(self, *shapes: Shape) -> Shape:
        stretches = self._stretches(shapes[0])
        return tuple(stretches[a].outputs if a in stretches else n for a, n in enumerate(shapes[0]))

    def flops(self, *shapes: Shape) -> int:
        shape = self.output_shape(*shapes)
        if self.mode.startswith("nearest") or 0 in shape:
            return 0
        count = sum(found.indices.shape[1] for found in self._changes(shapes[0]).values())
        return 2 * count * math.prod(shape)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        axis += len(shapes[0])
        stretch = self._stretches(shapes[0]).get(axis)
        if stretch is None:
            return Footprint()
        if stretch.outputs == 0 or self.coordinates == "tf_crop_and_resize":
            return None
        step = Fraction(stretch.size, stretch.outputs)
        if stretch.scale is not None and self.mode != "area":
            step = 1 / Fraction(stretch.scale)
        found = self._changes(shapes[0]).get(axis)
        if found is None:
            return Footprint() if step == 1 else None
        if (
            self.align_corners
            or self.coordinates not in _LOCAL_RULES
            or max(step.numerator, step.denominator) > _LONGEST_PERIOD
        ):
            return None
        anchors = np.arange(stretch.outputs) * step.numerator // step.denominator
        offsets = found.indices - anchors[:, None]
        period = step.denominator
        if found.indices.shape[1] == 1 and (offsets[period:] != offsets[:-period]).any():
            return None  # rounding picks other neighbours further along
        return Footprint(step, -int(offsets.min()), int(offsets.max()))


def _resample(xp: Any, x: Array, axis: int, found: Taps, blends: bool) -> Array:
    indices = found.indices.clip(0, x.shape[axis] - 1).T
    if not blends:
        return take(x, indices[0], axis)
    y = None
    weights = xp.asarray(np.ascontiguousarray(found.weights.T, x.dtype))
    for tap, sources in enumerate(indices):
        part = take(x, sources, axis)
        part *= on_axis(weights[tap], axis, x.ndim)
        y = part if y is None else xp.add(y, part, out=y)
    return y
