"""The fully connected layer."""

from __future__ import annotations

import math

from planer_core import Array, Footprint, Layer, Shape, check_shape, parameter
from planer_layers_basic._kernels.runtime.threads import matmul
from planer_layers_basic._layers.nn.conv import whole_number


class Dense(Layer):
    """`x @ weight.T + bias` over the last axis, with `weight` (out, in) and `bias` (out,)."""

    family = "dense"

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        self.in_features = whole_number(in_features, "in_features")
        self.out_features = whole_number(out_features, "out_features")
        self.weight = parameter(out_features, in_features)
        self.bias = parameter(out_features) if bias else None

    def forward(self, x: Array) -> Array:
        shape = self.output_shape(x.shape)
        dtype = x.dtype.name if x.dtype.kind == "f" else "float32"
        rows = x.reshape(math.prod(shape[:-1]), self.in_features)
        rows = rows.astype("float64" if dtype == "float64" else "float32", copy=False)
        y = matmul(rows, self.weight.astype(rows.dtype, copy=False).T)
        if self.bias is not None:
            y += self.bias
        return y.reshape(shape).astype(dtype, copy=False)

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (*[None] * (len(shapes[0]) - 1), self.in_features))
        return (*shapes[0][:-1], self.out_features)

    def flops(self, *shapes: Shape) -> int:
        return 2 * math.prod(shapes[0]) * self.out_features

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return None if axis == -1 else Footprint()
