"""The sizes of one convolution, as the kernels see them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from planer_core import Shape
from planer_layers_basic._support.windows import Axis

Taps = tuple[tuple[int, ...], ...]


def plain_axis(size: int) -> Axis:
    """An axis along which each output reads only the input at its own position."""
    return Axis(size, kernel=1, out=size)


class Geometry(NamedTuple):
    """Several inputs count as joined along their channels. `parts` holds the channels of each."""

    batch: int
    parts: tuple[int, ...]
    filters: int
    groups: int
    axes: tuple[Axis, ...]

    @property
    def channels(self) -> int:
        return sum(self.parts)

    @property
    def taps(self) -> int:
        """The positions in the convolution's window: 9 for 3x3."""
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def outputs(self) -> Shape:
        """The output's shape without its channels."""
        return (self.batch, *(axis.out for axis in self.axes))

    def channel_ranges(self) -> list[slice]:
        ends = list(itertools.accumulate(self.parts))
        return [slice(end - count, end) for end, count in zip(ends, self.parts, strict=True)]


class Phase(NamedTuple):
    """The `outputs` of a transposed convolution that are an `ordinary` one with these `taps`.

    Both are given for each axis. Where an axis has no taps, the outputs are the bias alone.
    """

    outputs: tuple[slice, ...]
    taps: Taps
    ordinary: Geometry


def phases(geometry: Geometry) -> Iterator[Phase]:
    """Splits a transposed convolution, in which input `i` adds to the outputs that `Axis` reads."""
    for along_axes in itertools.product(*map(Axis.phases, geometry.axes)):
        starts, taps, axes = zip(*along_axes, strict=True)
        outputs = (slice(at, None, a.stride) for at, a in zip(starts, geometry.axes, strict=True))
        yield Phase(tuple(outputs), taps, geometry._replace(axes=axes))


def undilated(geometry: Geometry) -> Geometry | None:
    """The 3x3 convolution, with neither stride nor dilation, that this one amounts to."""
    if geometry.groups > 1 or len(geometry.axes) < 2 or any(a.stride > 1 for a in geometry.axes):
        return None
    *solid, vertical, horizontal = geometry.axes
    grids, axes = vertical.dilation * horizontal.dilation, []
    for axis in vertical, horizontal:
        size, step, before, out = axis.size, axis.dilation, axis.before, axis.out
        if axis.kernel != 3 or size % step or before % step or out % step or (solid and grids > 1):
            return None
        if before > 2 * step or out > size + before:  # some tile would see only padding
            return None
        axes.append(Axis(size // step, kernel=3, before=before // step, out=out // step))
    return geometry._replace(batch=geometry.batch * grids, axes=(*solid, *axes))


class DenseBlock(NamedTuple):
    """In a dense block, each layer reads the input of the one before and some more channels.

    Their transforms are then kept in the carryover, which has `known` of its `total` channels.
    """

    known: int
    total: int
