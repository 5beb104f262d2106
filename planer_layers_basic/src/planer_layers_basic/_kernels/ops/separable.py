"""Max pooling and resizing in bands on the threads. Both go one axis at a time."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.conv.kernel import Box
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import Axis, Geometry, bands, length, overlap
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._kernels.runtime.tape import Program, Tape, Task

_BAND = 500_000  # values read


def _along(axis: int, part: slice) -> Box:
    return (*[slice(None)] * axis, part)


class _Banded(Operation, ABC):
    """Fills a channels-last output of `shape`, in bands of about `weight` times fewer values."""

    def __init__(self, shape: Shape, weight: int, threads: int) -> None:
        self.shape = shape
        large = math.prod(shape) * weight > _BAND
        self.boxes = bands(shape[:-1], _BAND // (shape[-1] * weight), threads if large else 1)
        self.program = Program(self._stages)

    def _stages(self, operands: list[Array]) -> list[list[Task]]:
        return [
            [functools.partial(self._band, operands[0], operands[1], box) for box in self.boxes]
        ]

    @abstractmethod
    def _band(self, x: Array, out: Array, box: Box, tape: Tape) -> None: ...


class MaxPooling(_Banded):
    def __init__(self, geometry: Geometry, threads: int) -> None:
        self.axes = geometry.axes
        weight = math.prod(axis.stride for axis in self.axes)
        super().__init__((*geometry.outputs, geometry.channels), weight, threads)

    def _band(self, x: Array, out: Array, box: Box, tape: Tape) -> None:
        spans = [axis.span(part) for axis, part in zip(self.axes, box[1:], strict=True)]
        meets = [overlap(*span, axis.size) for span, axis in zip(spans, self.axes, strict=True)]
        source, target = x[(box[0], *(part for _, part in meets))], out[box]
        largest = math.prod(map(max, source.shape, target.shape))
        buffers = tape.scratch(largest, largest)
        # Outer axes first: their rows are long, and they leave less for the short inner runs.
        for position, (axis, (inside, _)) in enumerate(zip(self.axes, meets, strict=True), 1):
            shape = (*target.shape[: position + 1], *source.shape[position + 1 :])
            last = position == len(self.axes)
            pooled = target if last else memory.shaped(buffers[position % 2], *shape)
            within = axis._replace(size=length(inside), before=inside.start, out=shape[position])
            _maxima(tape, source, position, within, pooled)
            source = pooled


def _maxima(tape: Tape, x: Array, position: int, axis: Axis, out: Array) -> None:
    taps = []
    for offset in range(-axis.before, axis.reach - axis.before, axis.dilation):
        first = max(-(offset // axis.stride), 0)
        last = min((axis.size - 1 - offset) // axis.stride, axis.out - 1)
        if first <= last:
            reads = slice(
                first * axis.stride + offset, last * axis.stride + offset + 1, axis.stride
            )
            taps.append((out[_along(position, slice(first, last + 1))], x[_along(position, reads)]))
    # Taps that reach every output start the result, and spare a pass to clear it.
    taps.sort(key=lambda tap: tap[0].shape != out.shape)
    whole = [source for target, source in taps[:2] if target.shape == out.shape]
    if whole:
        tape(np.maximum, whole[0], whole[-1], out)
    else:
        tape(np.positive, np.float32(-np.inf), out)
    for target, source in taps[len(whole) :]:
        tape(np.maximum, target, source, target)


class Resizing(_Banded):
    """`taps` holds, for each spatial axis, indices and weights of shape (outputs, taps)."""

    def __init__(self, shape: Shape, taps: Sequence[tuple[Array, Array]], threads: int) -> None:
        self.taps = taps
        outputs = [len(indices) for indices, _ in taps]
        shrinking = -(-math.prod(shape[2:]) // math.prod(outputs))
        weight = shrinking * max(indices.shape[1] for indices, _ in taps)
        super().__init__((shape[0], *outputs, shape[1]), weight, threads)

    def _band(self, x: Array, out: Array, box: Box, tape: Tape) -> None:
        taps = [(at[part], by[part]) for (at, by), part in zip(self.taps, box[1:], strict=True)]
        reads = [slice(at.min(), at.max() + 1) for at, _ in taps]
        source, target = x[(box[0], *reads)], out[box]
        largest = math.prod(map(max, source.shape, target.shape))
        *buffers, gathered = tape.scratch(
            largest, largest, largest * max(at.shape[1] for at, _ in taps)
        )
        # Inner axes first, while there are few rows to gather short runs from.
        for position in range(len(taps), 0, -1):
            indices, weights = taps[position - 1]
            indices = _fixed(indices - reads[position - 1].start)
            outer, inner = source.shape[:position], source.shape[position + 1 :]
            shape = (*outer, len(indices), *inner)
            result = target if position == 1 else memory.shaped(buffers[position % 2], *shape)
            if indices.shape[1] == 1 and (weights == 1).all():
                tape(_take, source, indices[:, 0], position, result)
            else:
                found = memory.shaped(gathered, *outer, *indices.shape, *inner)
                tape(_take, source, indices, position, found)
                _blend(tape, found.reshape(-1, *indices.shape, math.prod(inner)), weights, result)
            source = result


def _blend(tape: Tape, found: Array, weights: Array, out: Array) -> None:
    """Sums (outer, outputs, taps, inner) by weights of (outputs, taps)."""
    out = out.reshape(*found.shape[:2], -1)
    if found.shape[-1] >= 2 * memory.LINE:
        tape(np.matmul, _fixed(weights[:, None, :]), found, out[:, :, None, :])
        return
    for tap in range(weights.shape[1]):
        term = found[:, :, tap] if tap else out
        tape(np.multiply, found[:, :, tap], _fixed(weights[:, tap, None]), term)
        if tap:
            tape(np.add, out, term, out)


def _fixed(array: Array) -> Array:
    array = np.array(array)
    array.flags.writeable = False
    return array


def _take(x: Array, indices: Array, axis: int, out: Array) -> None:
    x.take(indices, axis, out, "clip")  # the default mode would go through a buffer
