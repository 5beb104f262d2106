"""A check that a layer's footprint is true."""

import math
from fractions import Fraction

import numpy as np

from planer_core._contract.layer import apply


def run(layer, inputs):
    with np.errstate(all="ignore"):
        return apply(layer, inputs, None)


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


def check_footprint(layer, inputs, axis):
    """Whatever lies outside an output's footprint must not matter to it, nor must where it lies."""
    size, shapes = inputs[0].shape[axis], [x.shape for x in inputs]
    footprint = layer.footprint(axis, *shapes)
    if footprint is None:
        return
    step = Fraction(footprint.step)
    whole = as_list(run(layer, inputs))
    spanning = [x.ndim >= -axis and x.shape[axis] == size for x in inputs]

    def compare(sources, shift):
        """Run on the input's planes at `sources`; outputs that read only moved planes must move."""
        given = [x.take(sources, axis) if s else x for x, s in zip(inputs, spanning, strict=True)]
        for old, new in zip(whole, as_list(run(layer, given)), strict=True):
            old, new = (np.moveaxis(y, footprint.axis or axis, 0) for y in (old, new))
            for index in range(len(old) - int(shift / step)):
                centre = math.floor(index * step)
                reads = range(centre - footprint.before, centre + footprint.after + 1)
                if all(0 <= at < size and sources[at] == at + shift for at in reads):
                    moved = old[index + int(shift / step)]
                    np.testing.assert_allclose(new[index], moved, rtol=1e-4, atol=1e-4)

    compare(np.roll(np.arange(size), -step.numerator), step.numerator)
    for place in range(size):
        compare(np.where(np.arange(size) == place, (place + 1) % size, np.arange(size)), 0)
