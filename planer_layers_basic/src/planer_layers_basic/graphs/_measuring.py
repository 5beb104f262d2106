"""Learns the shapes of a layer that does not state them, by running it on samples."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from planer_core import Layer, Shape, leaves
from planer_core.tools import apply

_SAMPLE_SIDE, _LARGEST_SAMPLE = 32, 1 << 26


def measured_shapes(layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes that running the layer gives, or an empty list if that does not show them."""
    samples, left_out = _shortened(layer, shapes)
    if sum(map(math.prod, samples)) > _LARGEST_SAMPLE:
        return []
    found = []
    # Two different inputs, since a shape that depends on the data must stay unknown.
    for make in np.zeros, np.random.default_rng(0).standard_normal:
        try:
            with np.errstate(all="ignore"):
                result = apply(layer, [make(sample, dtype=np.float32) for sample in samples], None)
        except Exception:  # it may want other types or values, which says nothing of shapes
            return []
        found.append([array.shape for array in leaves(result, (np.ndarray, np.generic))])
    return [
        tuple(size + left_out.get(axis, 0) for axis, size in enumerate(shape, -len(shape)))
        for shape in (found[0] if found[0] == found[1] else ())
    ]


def _shortened(layer: Layer, shapes: Sequence[Shape]) -> tuple[list[list[int]], dict[int, int]]:
    """The shapes, cut short where the layer has a footprint, and what each output axis loses."""
    samples, left_out = [list(shape) for shape in shapes], {}
    for axis in range(2 - max(map(len, shapes), default=0), 0):
        footprint = layer.footprint(axis, *shapes)
        along = [sample for sample in samples if len(sample) >= -axis and sample[axis] > 1]
        if footprint is None or not along:
            continue
        step = Fraction(footprint.step)
        kept = _SAMPLE_SIDE + abs(footprint.before) + abs(footprint.after)
        periods = max(0, min(sample[axis] for sample in along) - kept) // step.numerator
        for sample in along:
            sample[axis] -= periods * step.numerator
        left_out[footprint.axis or axis] = periods * step.denominator
    return samples, left_out
