"""The one fused product of integers, which serves every kind of quantised layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from planer_core import Array, Shape, Value, namespace
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import Fused
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.nn.quantized import centred, float_product
from planer_layers_basic._layers.tensor.quantization import levels_of_call
from planer_layers_basic._support.arrays import cast, narrowed, on_axis, widened


class FusedInteger(Fused):
    """`(sums + offset) * scale + bias`, where `sums` is the exact product of levels and weights.

    Args:
        layer: The Dense or ordinary convolution whose sizes and windows it has.
        weights: int8 or int16, laid out as that layer's weight. Several are joined on axis 0.
        grid: What the levels are. With a number, x holds them: whole floats that lie from 0 to 255
            when that number is added. With None, it holds whole floats from -255 to 255. With
            "call", x is rounded on the grid of `Calibrate`, whose scale multiplies `scale`.
        zero_points: An int8 for each output, which its weights count from, or None.
        offset: An int32 for each output, or None. If it is float32, the integer is what remains
            after it is divided by the whole scale and rounded down.
        scale, bias: A float32 value for each output, or None.
        steps: As in `Fused`.
        exact: False if the model computes this in floats, so that an engine may do so too.
        gives_sums: Whether the result is `sums` alone, as int32.
    """

    def __init__(
        self,
        layer: Any,
        weights: tuple[Array, ...],
        grid: int | Literal["call"] | None,
        zero_points: Array = None,
        offset: Array = None,
        scale: Array = None,
        bias: Array = None,
        steps: tuple[Step, ...] = (),
        exact: bool = True,
        gives_sums: bool = False,
    ) -> None:
        self.layer, self.weights, self.grid = float_product(layer, weights[0]), weights, grid
        self.zero_points, self.offset, self.scale, self.bias = zero_points, offset, scale, bias
        self.steps, self.exact, self.gives_sums = steps, exact, gives_sums
        self.name, self.family = f"integer{self.layer.name}", self.layer.family

    @property
    def is_dense(self) -> bool:
        return type(self.layer) is Dense

    @property
    def out_features(self) -> int:
        return sum(map(len, self.weights))

    @property
    def trailing_axes(self) -> int:
        """Those of the result after that of its features."""
        return int(self.weights[0].ndim - 2)

    @property
    def has_float_offset(self) -> bool:
        return self.offset is not None and self.offset.dtype.kind == "f"

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.weights, self.zero_points, self.offset, self.scale, self.bias

    def in_floats(self, dtype: Any = np.float32) -> Any:
        """The layer that gives the sums, with weights of this type."""
        weight = namespace(self.weights[0]).concatenate(self.weights)
        weight = centred(weight, self.zero_points, dtype)
        return changed(self.layer, weight=weight, out_features=len(weight))

    def _main(self, parts: list[Array]) -> Array:
        x, axis = widened(parts[0]), parts[0].ndim - 1 - self.trailing_axes
        scale = None if self.scale is None else on_axis(self.scale, axis, x.ndim)
        if self.grid == "call":
            x, own_scale = levels_of_call(x)
            own_scale = own_scale + 0 * own_scale  # no grid fits an infinity, so all is NaN
            scale = own_scale if scale is None else own_scale * scale
        y = self.in_floats(np.float64).forward(cast(x, np.float64))
        if self.gives_sums:
            return cast(cast(y, np.int64), np.int32)
        if self.offset is not None:
            offset = on_axis(self.offset, axis, x.ndim)
            y += namespace(y).floor(offset / scale) if self.has_float_offset else offset
        y = cast(y, np.float32)
        y = y if scale is None else y * scale
        return narrowed(y if self.bias is None else y + on_axis(self.bias, axis, x.ndim), parts[0])

    def _main_shape(self, parts: Sequence[Shape]) -> Shape:
        shape: Shape = self.layer.output_shape(parts[0])
        return (*shape[:-1], self.out_features) if self.is_dense else shape

    def infer(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().infer(inputs, outputs)
        if self.gives_sums:
            outputs[0].dtype = np.dtype(np.int32)
