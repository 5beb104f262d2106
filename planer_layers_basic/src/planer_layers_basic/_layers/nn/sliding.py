"""The base of pooling, `Unfold` and `Fold`, which slide a window over any number of axes."""

from __future__ import annotations

from typing import Any

from planer_core import LayerError, Shape
from planer_layers_basic._layers.standard import Standard
from planer_layers_basic._support.arguments import SAME, choice, integer, is_list, pairs, per_axis
from planer_layers_basic._support.axes import spatial_axes, spread
from planer_layers_basic._support.windows import Axis

_LONGEST_WINDOW = 1 << 24  # each tap takes a step, also where it lies in the padding


class Sliding(Standard):
    """A layer with a kernel, a stride, padding and a dilation."""

    ceil_mode = partial = False

    def __init__(self, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> None:
        self.kernel = per_axis("kernel", kernel, 1)
        self.stride = per_axis("stride", stride, 1)
        self.dilation = per_axis("dilation", dilation, 1)
        self.padding: Any
        if isinstance(padding, str):
            self.padding = choice("padding", padding, SAME)
        else:
            self.padding = (pairs if is_list(padding) else integer)("padding", padding, 0)

    def _geometry(self, shape: Shape) -> dict[int, Axis]:
        """How the window slides, for each axis along which it does."""
        axes = spatial_axes(self.kernel, len(shape))
        names = "kernel", "stride", "dilation", "padding"
        columns = [spread(name, getattr(self, name), len(axes)) for name in names]
        return {
            axis: self._fitted(Axis(shape[axis], kernel, stride, dilation), padding)
            for axis, kernel, stride, dilation, padding in zip(axes, *columns, strict=True)
        }

    def _fitted(self, axis: Axis, padding: Any) -> Axis:
        if axis.kernel > _LONGEST_WINDOW:
            raise LayerError(f"a window may have {_LONGEST_WINDOW} taps, not {axis.kernel}")
        axis = axis.padded(padding, self.ceil_mode)
        if self.partial and 0 < axis.reach - axis.size - sum(axis.ends(padding)) < axis.stride:
            return axis._replace(out=1)
        if axis.out < 1:
            raise LayerError(f"a window of {axis.reach} does not fit an axis of size {axis.size}")
        return axis
