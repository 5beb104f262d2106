"""The geometry of sliding windows, and reductions over them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from planer_core import Array, namespace
from planer_core.sizes import larger
from planer_layers_basic._support.arrays import along, empty_as, extreme, resized, total


class Axis(NamedTuple):
    """How a window slides along one axis of `size` inputs to give `out` outputs.

    Output `i` reads the inputs `i * stride + tap * dilation - before`, for each `tap` (a place in
    the window) below `kernel`. Whatever is outside the axis is padding.
    """

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    out: int = 0

    @property
    def reach(self) -> int:
        """The width of one window."""
        return (self.kernel - 1) * self.dilation + 1

    def ends(self, padding: Any) -> tuple[int, int]:
        """The (before, after) that a pair, an integer, "same_upper" or "same_lower" stands for."""
        if not isinstance(padding, str):
            return padding if isinstance(padding, tuple) else (padding, padding)
        both = larger((self.size - 1) // self.stride * self.stride + self.reach - self.size, 0)
        before = (both + (padding == "same_lower")) // 2
        return before, both - before

    def padded(self, padding: Any, ceil_mode: bool = False) -> Axis:
        """This axis with `before` and `out` set. `ceil_mode` keeps a window that overhangs."""
        before, after = self.ends(padding)
        if isinstance(padding, str):
            return self._replace(before=before, out=-(-self.size // self.stride))
        slack = self.size + before + after - self.reach
        out = (slack + (self.stride - 1) * ceil_mode) // self.stride + 1
        if ceil_mode and (out - 1) * self.stride >= self.size + before:
            out -= 1
        return self._replace(before=before, out=out)

    def span(self, outputs: slice) -> tuple[int, int]:
        """Where the inputs of these outputs start, padding included, and how many they are."""
        count = (outputs.stop - outputs.start - 1) * self.stride + self.reach
        return outputs.start * self.stride - self.before, count

    def taps(self) -> Iterator[tuple[slice, slice]]:
        """For each tap: the outputs for which it is inside the axis, and the inputs they read."""
        for offset in range(-self.before, self.reach - self.before, self.dilation):
            first = max(-(offset // self.stride), 0)
            last = min((self.size - 1 - offset) // self.stride, self.out - 1)
            if first <= last:
                start, stop = first * self.stride + offset, last * self.stride + offset + 1
                yield slice(first, last + 1), slice(start, stop, self.stride)

    def phases(self) -> Iterator[tuple[int, tuple[int, ...], Axis]]:
        """A transposed convolution, whose `before` is cut off the result, as ordinary ones.

        Each gives the outputs from a start on at the stride, with some taps and their window.
        Outputs that no tap reaches get a window that is wholly beyond the input.
        """
        size, kernel, stride, dilation, before, out = self
        spacing, backwards = dilation // math.gcd(stride, dilation), range(kernel)[::-1]
        for start in range(stride if out >= stride else out):
            taps = tuple(k for k in backwards if (start + before - k * dilation) % stride == 0)
            first = (start + before - taps[0] * dilation) // stride if taps else size
            count = -((start - out) // stride)
            yield start, taps, Axis(size, len(taps) or 1, 1, spacing, -first, count)

    def windows(self) -> list[range]:
        """For each output, the inputs that it reads, without the padding."""
        found = []
        for output in range(self.out):
            start = output * self.stride - self.before
            stop = min(start + self.reach, self.size)
            found.append(range(start if start >= 0 else start % self.dilation, stop, self.dilation))
        return found


def adaptive_spans(size: int, outputs: int) -> list[range]:
    """For each output of adaptive pooling, the inputs that it reads."""
    return [range(i * size // outputs, -(-(i + 1) * size // outputs)) for i in range(outputs)]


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


def sorted_taps(x: Array, axis: int, window: Axis, y: Array) -> tuple[list[Array], Iterator[Any]]:
    """What up to two taps read that reach every output, and so spare a pass to clear the result.
    Then, for each other tap, its part of the result and what it reads."""
    everywhere = slice(0, window.out)
    taps = sorted(window.taps(), key=lambda tap: tap[0] != everywhere)
    whole = [x[along(axis, source)] for target, source in taps[:2] if target == everywhere]
    return whole, ((y[along(axis, at)], x[along(axis, read)]) for at, read in taps[len(whole) :])


def reduce_windows(x: Array, axis: int, window: Axis, how: str) -> Array:
    """The "sum" or "max" of each window along an axis, as a new array. Padding takes no part."""
    if window.out < window.kernel:
        return reduce_spans(x, axis, window.windows(), how)
    xp = namespace(x)
    combine = xp.add if how == "sum" else xp.maximum
    y = empty_as(x, resized(x.shape, axis, window.out))
    whole, others = sorted_taps(x, axis, window, y)
    if len(whole) == 2:
        combine(*whole, out=y)
    else:
        y[...] = whole[0] if whole else 0 if how == "sum" else extreme(x.dtype, False)
    for part, source in others:
        combine(source, part, out=part)  # dpnp's maximum cannot overwrite its first
    return y
