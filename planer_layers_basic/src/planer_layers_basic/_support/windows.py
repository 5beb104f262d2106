"""The geometry of sliding windows, and reductions over them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from planer_core import Array, Layer, LayerError, namespace
from planer_layers_basic._support.arguments import (
    choice,
    integer,
    is_list,
    pairs,
    per_axis,
    spatial_axes,
    spread,
)
from planer_layers_basic._support.arrays import along, empty_as, extreme, resized, total


class Window(NamedTuple):
    """How windows slide along one axis, and how many there are."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    def taps(self, size: int) -> Iterator[tuple[slice, slice]]:
        """For each place in the window: the outputs for which it is inside, and what they read."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first = max(-(offset // self.stride), 0)
            last = min((size - 1 - offset) // self.stride, self.outputs - 1)
            if first <= last:
                start, stop = first * self.stride + offset, last * self.stride + offset + 1
                yield slice(first, last + 1), slice(start, stop, self.stride)

    def spans(self, size: int) -> list[range]:
        """For each output, the inputs that it reads."""
        found = []
        for output in range(self.outputs):
            start = output * self.stride - self.before
            stop = min(start + (self.kernel - 1) * self.dilation + 1, size)
            found.append(range(start if start >= 0 else start % self.dilation, stop, self.dilation))
        return found


class Sliding(Layer):
    """A layer with a kernel, a stride, padding and a dilation."""

    ceil_mode = partial = False

    def __init__(self, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> None:
        self.kernel = per_axis("kernel", kernel, 1)
        self.stride = per_axis("stride", stride, 1)
        self.dilation = per_axis("dilation", dilation, 1)
        self.padding: Any
        if isinstance(padding, str):
            self.padding = choice("padding", padding, ("same_upper", "same_lower"))
        elif is_list(padding):
            self.padding = pairs("padding", padding, 0)
        else:
            self.padding = integer("padding", padding, 0)

    def _geometry(self, shape: tuple[int, ...]) -> dict[int, Window]:
        """The windows along each axis that has them."""
        axes = spatial_axes(self.kernel, len(shape))
        names = "kernel", "stride", "dilation", "padding"
        columns = [spread(name, getattr(self, name), len(axes)) for name in names]
        return {
            axis: self._window(shape[axis], *row) for axis, *row in zip(axes, *columns, strict=True)
        }

    def _window(self, size: int, kernel: int, stride: int, dilation: int, padding: Any) -> Window:
        extent = (kernel - 1) * dilation + 1
        if isinstance(padding, str):
            both = max((-(-size // stride) - 1) * stride + extent - size, 0)
            before = both // 2 if padding == "same_upper" else both - both // 2
            padding = before, both - before
        before, after = padding if isinstance(padding, tuple) else (padding, padding)
        slack = size + before + after - extent
        outputs = (slack + (stride - 1) * self.ceil_mode) // stride + 1
        if self.ceil_mode and (outputs - 1) * stride >= size + before:
            outputs -= 1
        if self.partial and -stride < slack < 0:
            outputs = 1
        if outputs < 1:
            raise LayerError(f"a window of {extent} does not fit an axis of size {size}")
        return Window(kernel, stride, dilation, before, after, outputs)


def reduce_spans(x: Array, axis: int, spans: list[range], how: str) -> Array:
    """The "sum" or "max" of each span along an axis, with one operation for each span."""
    xp = namespace(x)
    y = empty_as(x, resized(x.shape, axis, len(spans)))
    for output, span in enumerate(spans):
        if span:
            part = x[along(axis, slice(span.start, span.stop, span.step))]
            found = total(part, (axis,)) if how == "sum" else xp.max(part, axis=axis, keepdims=True)
        else:
            found = 0 if how == "sum" else extreme(x.dtype, False)
        y[along(axis, slice(output, output + 1))] = found
    return y


def reduce_windows(x: Array, axis: int, window: Window, how: str) -> Array:
    """The "sum" or "max" of each window along an axis, as a new array. Padding takes no part."""
    if window.outputs < window.kernel:
        return reduce_spans(x, axis, window.spans(x.shape[axis]), how)
    xp = namespace(x)
    combine = xp.add if how == "sum" else xp.maximum
    y = empty_as(x, resized(x.shape, axis, window.outputs))
    # Taps that reach every output come first, and spare the pass that would clear the result.
    everywhere = slice(0, window.outputs)
    taps = sorted(window.taps(x.shape[axis]), key=lambda tap: tap[0] != everywhere)
    whole = [x[along(axis, source)] for target, source in taps[:2] if target == everywhere]
    if len(whole) == 2:
        combine(*whole, out=y)
    else:
        y[...] = whole[0] if whole else 0 if how == "sum" else extreme(x.dtype, False)
    for target, source in taps[len(whole) :]:
        part = y[along(axis, target)]
        combine(x[along(axis, source)], part, out=part)  # dpnp's maximum cannot overwrite its first
    return y
