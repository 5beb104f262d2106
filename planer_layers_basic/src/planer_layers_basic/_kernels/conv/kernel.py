"""What every convolution algorithm offers, and the padded window that most of them read."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.geometry import Geometry, overlap
from planer_layers_basic._kernels.runtime.tape import Tape, Task

Box = tuple[slice, ...]


class Operands(NamedTuple):
    """The arrays of one call. Images are channels-last."""

    parts: Sequence[Array]
    packed: Sequence[Array]
    out: Array
    residuals: Sequence[Array]
    workspace: Array
    store: Array


class Kernel(ABC):
    """One algorithm, settled for one geometry. It holds no weights, so equal layers share it."""

    layout: Hashable
    """Kernels with equal layouts pack a layer's weights alike."""
    workspace = 0
    """Values of memory that the stages hand on to each other."""
    store = 0
    """Values of memory that it hands on to the next kernel, if that one `continues`."""
    continues = False
    starts_early = False
    """Whether the first stage reads only weights, and so can overlap the layer before."""

    def __init__(self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int) -> None:
        self.geometry, self.steps, self.threads = geometry, steps, threads

    @abstractmethod
    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        """The arrays for computing `scale * convolution + shift`, each by output channel."""

    @abstractmethod
    def stages(self, io: Operands) -> list[list[Task]]:
        """The tasks that fill `io.out`."""

    def finish(
        self, tape: Tape, io: Operands, y: Array, at: Box, bias: Array, spare: Array
    ) -> None:
        residuals = [residual[at] for residual in io.residuals]
        epilogue.finish(tape, y, bias, self.steps, residuals, spare)


def window_shape(geometry: Geometry, box: Box) -> Shape:
    extents = (axis.span(part)[1] for axis, part in zip(geometry.axes, box[1:], strict=True))
    return (box[0].stop - box[0].start, *extents, geometry.channels)


def window_size(geometry: Geometry, box: Box) -> int:
    return math.prod(window_shape(geometry, box))


def window(tape: Tape, parts: Sequence[Array], geometry: Geometry, box: Box, spare: Array) -> Array:
    """The input that a box of outputs reads: a view, or a padded copy of the joined parts."""
    meets = [
        overlap(*axis.span(part), axis.size)
        for axis, part in zip(geometry.axes, box[1:], strict=True)
    ]
    sources = [part[(box[0], *(source for _, source in meets))] for part in parts]
    shape = window_shape(geometry, box)
    if sources[0].shape == shape:
        return sources[0]
    padded = memory.shaped(spare, *shape)
    for axis, (inside, _) in enumerate(meets, 1):
        for border in slice(inside.start), slice(inside.stop, None):
            tape.clear(padded[(*[slice(None)] * axis, border)])
    if sources[0].size:
        for source, channels in zip(sources, geometry.channel_ranges(), strict=True):
            inside = padded[(slice(None), *(inside for inside, _ in meets), channels)]
            tape.copy(source, inside)
    return padded


def sliding(padded: Array, geometry: Geometry) -> Array:
    """A view (batch, *outputs, *taps, channels) of a window."""
    axes, steps = geometry.axes, padded.strides[1:-1]
    outputs = [(n - a.reach) // a.stride + 1 for a, n in zip(axes, padded.shape[1:-1], strict=True)]
    shape = (len(padded), *outputs, *(axis.kernel for axis in axes), padded.shape[-1])
    strides = (
        padded.strides[0],
        *(step * axis.stride for axis, step in zip(axes, steps, strict=True)),
        *(step * axis.dilation for axis, step in zip(axes, steps, strict=True)),
        padded.itemsize,
    )
    return memory.strided(padded, shape, strides)
