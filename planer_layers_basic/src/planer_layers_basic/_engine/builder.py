"""Builds a chain's schedule: keeps track of where values are, and adds the common kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from planer_core import Array, Node, Shape, Value
from planer_layers_basic._engine.dense_blocks import dense_blocks
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv.convolution import packings
from planer_layers_basic._kernels.ops import projection
from planer_layers_basic._kernels.ops.layouts import contiguous
from planer_layers_basic._kernels.ops.pixelwise import Calling, Stepping
from planer_layers_basic._kernels.ops.resampling import Summing, mean_of_runs
from planer_layers_basic._kernels.runtime.kernel import shared
from planer_layers_basic._kernels.runtime.places import Place, channels_last
from planer_layers_basic._kernels.runtime.schedule import Schedule
from planer_layers_basic._support.settings import Settings
from planer_layers_basic._support.stored import float_rows, floats

# Work is counted in passes over one value, as when adding a number to it.
_WORTH_A_THREAD = 300_000
_MULTIPLICATIONS_IN_A_PASS = 6
_PASSES_IN_A_STEP = 8  # counting the fetch of its input from another core
_FEW_PIXELS = 128


class Builder:
    """A value's place has the value's own axes. Kernels get them as they lie in memory."""

    def __init__(self, nodes: Sequence[Node], settings: Settings) -> None:
        self.schedule, self.settings = Schedule(), settings
        self.add, self.dense_blocks = self.schedule.add, dense_blocks(nodes)
        self.places: dict[Value, Place] = {}
        self._copies: dict[Place, Place] = {}

    def place(self, value: Value) -> Place:
        if value not in self.places:
            self.places[value] = self.schedule.constant(value.constant)
        return self.places[value]

    def contiguous(self, place: Place) -> Place:
        if place.contiguous:
            return place
        if place not in self._copies:
            self._copies[place] = contiguous(self.schedule, place, self.settings.threads)
        return self._copies[place]

    def with_runs(self, place: Place) -> Place:
        """With a contiguous last axis."""
        return place if place.has_runs else self.contiguous(place)

    def reshaped(self, place: Place, shape: Shape) -> Place:
        return place.reshaped(shape) or self.reshaped(self.contiguous(place), shape)

    def image(self, value: Value) -> Place:
        """With its channels as the last axis, wherever they are in memory."""
        place = self.place(value)
        return place.transposed(channels_last(len(place.shape)))

    def operands(self, node: Node, order: Sequence[int]) -> list[Place]:
        """Those of a fused layer's steps, broadcast to its result with the axes in this order."""
        layer: Any = node.layer
        shape: Any = node.outputs[0].shape
        places = (self.place(value) for value in node.inputs[layer.parts :])
        moved = (place.broadcast(shape).transposed(order) for place in places)
        return [place if place.repeats else self.with_runs(place) for place in moved]

    def threads(self, work: float, x: Place) -> int:
        """For a kernel that can follow the lanes of the one that wrote `x`."""
        worth_it = work > _WORTH_A_THREAD or self.schedule.is_divided(x)
        return self.settings.threads if worth_it else 1

    def steps(self, x: Place, steps: tuple[Step, ...], operands: Sequence[Place] = ()) -> Place:
        shape = x.shape
        x, *operands = as_matrices([x, *operands])
        threads = self.threads(_PASSES_IN_A_STEP * x.size * len(steps), x)
        y = self.add(shared(Stepping, x.shape, steps, threads), [x, *operands])
        return self.reshaped(y, shape)

    def project(
        self, x: Place, arrays: Sequence[Array], steps: tuple[Step, ...], operands: Sequence[Place]
    ) -> Place:
        """`arrays` are a product's weights, each (filters, depth, 1...), its scale and its bias."""
        *weights, scale, bias = arrays
        *outputs, depth = x.shape
        rows, filters = math.prod(outputs), sum(map(len, weights))
        x = self.reshaped(self.with_runs(x), (rows, depth))
        if (merged := _merged(operands)) is not None:
            operands = merged
        else:
            x = self.reshaped(x, (*outputs, depth))
        work = filters * (depth * (1 + rows / _MULTIPLICATIONS_IN_A_PASS) + 4 * rows)
        packs = projection.worth_packing(rows, depth * filters)
        kind = projection.PackedProjection if packs else projection.PlainProjection
        kernel = shared(kind, (*x.shape[:-1], filters), depth, steps, self.threads(work, x))
        details = kind, kernel.product, kernel.steps.factor
        wide = map(float_rows, weights if packs else ())
        packed = packings.get(arrays, lambda: kernel.pack([*wide], scale, bias), details)
        own = [self.schedule.constant(floats(w).reshape(-1, depth)) for w in weights if not packs]
        y = self.add(kernel, [x, *own, *operands], packed)
        return self.reshaped(y, (*outputs, filters))

    def average(self, x: Place, *centres: Place) -> Place:
        """(samples, channels) from (samples, ..., channels).

        Given a centre for each, it is the mean deviations, and beside them their mean squares.
        """
        samples, *sizes, channels = x.shape
        shape = samples, math.prod(sizes), channels
        x = self.reshaped(self.with_runs(x), shape)
        work = x.size * (4 if centres else 1)
        threads = self.threads(work, x) if x.size > _FEW_PIXELS * channels else 1
        kernel = shared(Summing, shape, (Step("sub"),) * len(centres), threads)
        runs = self.add(kernel, [x, *(self.by_channel(each, shape) for each in centres)])
        means = samples, runs.shape[-1]
        if runs.shape[1] == 1:
            return self.reshaped(runs, means)
        return self.add(Calling(means, functools.partial(mean_of_runs, shape[1])), [runs])

    def by_channel(self, values: Place, shape: Shape) -> Place:
        """(samples, channels), broadcast to an image of this shape."""
        sizes = values.shape[0], *[1] * (len(shape) - 2), values.shape[1]
        return self.reshaped(values, sizes).broadcast(shape)


def _merged(places: Sequence[Place]) -> list[Place] | None:
    """The places with their leading axes as one, if all allow it."""
    found = [p.reshaped((math.prod(p.shape[:-1]), *(p.shape[-1:] or [1]))) for p in places]
    merged = [place for place in found if place is not None]
    return merged if len(merged) == len(places) else None


def as_matrices(places: Sequence[Place]) -> Sequence[Place]:
    """Places of one shape with as few axes as they allow, so that their bands can be even."""
    return _merged(places) or places
