"""What every convolution algorithm offers, and the padded input that most of them read."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.steps import Step, by_channel, ready
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, inputs_of, length
from planer_layers_basic._kernels.runtime.kernel import Kernel, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape
from planer_layers_basic._support.arrays import along
from planer_layers_basic._support.windows import Axis

_CLEARED_WHOLE = 1 << 17  # values that are quicker to clear at once than border by border


@dataclass(eq=False)
class ConvKernel(Kernel):
    """A convolution and the steps after it."""

    geometry: Geometry
    steps: tuple[Step, ...]
    threads: int
    layout: Hashable = field(init=False)
    """Kernels with equal layouts pack a layer's weights alike."""

    def __post_init__(self) -> None:
        self.shape = (*self.geometry.outputs, self.geometry.filters)
        self.epilogue = ready(self.steps, True)
        self.step_input_count = self.epilogue.input_count
        self.set_up(self.geometry, self.threads)

    @abstractmethod
    def set_up(self, geometry: Geometry, threads: int) -> None:
        """Divide the work, and choose the `layout`."""

    @abstractmethod
    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        """The weights for `scale * convolution + shift`, which are both by output channel."""

    def finish(self, tape: Tape, io: Operands, y: Array, band: Band, bias: Array) -> None:
        """Add the bias to `y`, which stands for this band of the output, and take the steps."""
        if bias is not None:
            by_channel(tape, np.add, y, bias, y)
        self.epilogue.take(tape, y, y, [x[band] for x in io.step_inputs])

    def padded_size(self, band: Band) -> int:
        spans = (axis.span(at)[1] for axis, at in zip(self.geometry.axes, band[1:], strict=True))
        return length(band[0]) * math.prod(spans) * self.geometry.channels


def padded(
    tape: Tape, inputs: Sequence[Array], axes: Sequence[Axis], band: Band, scratch: Array
) -> Array:
    """What a band of outputs reads: a view, or a copy of the inputs, joined and padded.

    Either way, the pixels of a row follow each other without gaps.
    """
    extents, insides, ranges = inputs_of(band, axes)
    sources = [x[(band[0], *ranges)] for x in inputs]
    shape = (length(band[0]), *extents, sum(x.shape[-1] for x in inputs))
    if sources[0].shape == shape and sources[0].strides[-2] == memory.ITEM * shape[-1]:
        return sources[0]
    copy = memory.shaped(scratch, *shape)
    if copy.size > _CLEARED_WHOLE:
        for axis, inside in enumerate(insides, 1):
            for border in slice(inside.start), slice(inside.stop, None):
                tape.clear(copy[along(axis, border)])
    elif sources[0].shape[1:-1] != extents:
        tape.clear(copy)
    start = 0
    for source in sources if sources[0].size else ():
        channels = slice(start, start := start + source.shape[-1])
        tape.copy(source, copy[(slice(None), *insides, channels)])
    return copy


def sliding(x: Array, axes: Sequence[Axis]) -> Array:
    """A view (batch, *outputs, *taps, channels) of a padded input."""
    steps = x.strides[1:-1]
    outputs = [(n - a.reach) // a.stride + 1 for a, n in zip(axes, x.shape[1:-1], strict=True)]
    shape = (len(x), *outputs, *(axis.kernel for axis in axes), x.shape[-1])
    strides = (
        x.strides[0],
        *(step * axis.stride for axis, step in zip(axes, steps, strict=True)),
        *(step * axis.dilation for axis, step in zip(axes, steps, strict=True)),
        x.itemsize,
    )
    return memory.strided(x, shape, strides)
