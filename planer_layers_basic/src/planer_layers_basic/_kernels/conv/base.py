"""What every convolution algorithm offers, and the padded input that most of them read."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from planer_core import Array
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.steps import Step, take_steps
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, inputs_of, length
from planer_layers_basic._kernels.runtime.kernel import Kernel, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape
from planer_layers_basic._support.arrays import along
from planer_layers_basic._support.windows import Axis


@dataclass(eq=False)
class ConvKernel(Kernel):
    """A convolution and the steps after it. It holds no weights, so equal layers share it."""

    geometry: Geometry
    steps: Sequence[Step]
    threads: int
    layout: Hashable = field(init=False)
    """Kernels with equal layouts pack a layer's weights alike."""

    def __post_init__(self) -> None:
        self.shape = (*self.geometry.outputs, self.geometry.filters)
        self.step_input_count = sum(step.takes_input for step in self.steps)
        self.set_up(self.geometry, self.threads)

    @abstractmethod
    def set_up(self, geometry: Geometry, threads: int) -> None:
        """Divide the work, and choose the `layout`."""

    @abstractmethod
    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        """The weights for `scale * convolution + shift`, which are both by output channel."""

    def finish(
        self, tape: Tape, io: Operands, y: Array, band: Band, bias: Array, scratch: Array
    ) -> None:
        """Add the bias to `y`, which stands for this band of the output, and take the steps."""
        take_steps(tape, y, bias, self.steps, [x[band] for x in io.step_inputs], scratch)

    def padded_size(self, band: Band) -> int:
        extents, _, _ = inputs_of(band, self.geometry.axes)
        return length(band[0]) * math.prod(extents) * self.geometry.channels

    def padded(self, tape: Tape, io: Operands, band: Band, scratch: Array) -> Array:
        """What a band of outputs reads: a view, or a copy of the inputs, joined and padded."""
        extents, insides, ranges = inputs_of(band, self.geometry.axes)
        sources = [x[(band[0], *ranges)] for x in io.inputs]
        shape = (length(band[0]), *extents, self.geometry.channels)
        if sources[0].shape == shape:
            return sources[0]
        padded = memory.shaped(scratch, *shape)
        for axis, inside in enumerate(insides, 1):
            for border in slice(inside.start), slice(inside.stop, None):
                tape.clear(padded[along(axis, border)])
        if sources[0].size:
            for source, channels in zip(sources, self.geometry.channel_ranges(), strict=True):
                tape.copy(source, padded[(slice(None), *insides, channels)])
        return padded


def sliding(padded: Array, axes: Sequence[Axis]) -> Array:
    """A view (batch, *outputs, *taps, channels) of a padded input."""
    steps = padded.strides[1:-1]
    outputs = [(n - a.reach) // a.stride + 1 for a, n in zip(axes, padded.shape[1:-1], strict=True)]
    shape = (len(padded), *outputs, *(axis.kernel for axis in axes), padded.shape[-1])
    strides = (
        padded.strides[0],
        *(step * axis.stride for axis, step in zip(axes, steps, strict=True)),
        *(step * axis.dilation for axis, step in zip(axes, steps, strict=True)),
        padded.itemsize,
    )
    return memory.strided(padded, shape, strides)
