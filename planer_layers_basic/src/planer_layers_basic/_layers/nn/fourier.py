"""The discrete Fourier transform, with complex numbers as pairs of floats."""

from __future__ import annotations

import math

from planer_core import Array, Footprint, LayerError, Shape, namespace
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import flag, integer
from planer_layers_basic._support.arrays import cast, narrowed, resized, widened
from planer_layers_basic._support.axes import axis_in


class DFT(Standard):
    """The discrete Fourier transform of x, which is (..., 1) if real and (..., 2) if complex.

    The result is (..., 2): the real and the imaginary parts.

    Args:
        axis: The axis to transform. It cannot be the last.
        length: The signal is cut or padded with zeros to this length. The default is its own.
        inverse: Whether to take the inverse transform, which divides by the length.
        onesided: Whether the spectrum has only the `length // 2 + 1` entries that a real signal
            needs. The inverse is then real, (..., 1), and by default of even length.
    """

    family = "dense"

    def __init__(
        self,
        axis: int = -2,
        length: int | None = None,
        inverse: bool = False,
        onesided: bool = False,
    ) -> None:
        self.axis = integer("axis", axis)
        self.length = None if length is None else integer("length", length, 1)
        self.inverse, self.onesided = flag("inverse", inverse), flag("onesided", onesided)

    def _signal(self, shape: Shape) -> tuple[int, int]:
        """The signal's axis, from the front, and its length."""
        axis = axis_in(self.axis, len(shape))
        if axis == len(shape) - 1 or shape[-1] not in (1, 2):
            raise LayerError("the last axis must hold a real part and at most an imaginary one")
        if self.onesided and not self.inverse and shape[-1] == 2:
            raise LayerError("a one-sided transform takes a real signal")
        own = 2 * shape[axis] - 2 if self.onesided and self.inverse else shape[axis]
        return axis, self.length or own

    def forward(self, x: Array) -> Array:
        xp, wide, (axis, length) = namespace(x), widened(x), self._signal(x.shape)
        signal = wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + 1j * wide[..., 1]
        transform = getattr(xp.fft, "i" * self.inverse + "r" * self.onesided + "fft")
        y = transform(signal, n=length, axis=axis)
        parts = [y] if self.inverse and self.onesided else [y.real, y.imag]
        return narrowed(cast(xp.stack(parts, axis=-1), wide.dtype), x)

    def output_shape(self, *shapes: Shape) -> Shape:
        axis, length = self._signal(shapes[0])
        count = length // 2 + 1 if self.onesided and not self.inverse else length
        return (*resized(shapes[0], axis, count)[:-1], 1 if self.onesided and self.inverse else 2)

    def flops(self, *shapes: Shape) -> int:
        length = self._signal(shapes[0])[1]
        return 5 * math.prod(self.output_shape(*shapes)[:-1]) * (length - 1).bit_length()

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        mixes = axis == -1 or axis + len(shapes[0]) == self._signal(shapes[0])[0]
        return None if mixes else Footprint()
