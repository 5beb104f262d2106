"""The fully connected layer."""

from __future__ import annotations

import math
from typing import Any

from planer_core import Array, Footprint, Shape, Value, check_shape, parameter
from planer_layers_basic._kernels.runtime.threads import matmul
from planer_layers_basic._layers.standard import Standard, float_type
from planer_layers_basic._support.arguments import flag, integer
from planer_layers_basic._support.arrays import cast, narrowed, widened
from planer_layers_basic._support.stored import ReadsAsFloats


class Biased(Standard):
    """A layer with a `weight`, and with a `bias` unless its argument of that name is false."""

    weight: Array
    bias: Array

    @classmethod
    def upgrade_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        # Release 0.1.0 took any true value, even "false", and saved a bias with it.
        return {name: bool(given) if name == "bias" else given for name, given in arguments.items()}

    def _result_type(self, *inputs: Value) -> Any:
        return float_type(inputs[0].dtype)


class Dense(Biased):
    """`x @ weight.T + bias`, from (..., in_features) to (..., out_features).

    Args:
        in_features, out_features: The sizes of the last axis. `weight` is (out, in).
        bias: Whether there is a bias, of shape (out,).
    """

    family = "dense"
    weight: Array = ReadsAsFloats()

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        self.in_features = integer("in_features", in_features, 1)
        self.out_features = integer("out_features", out_features, 1)
        self.weight = parameter(out_features, in_features)
        self.bias = parameter(out_features) if flag("bias", bias) else None

    def forward(self, x: Array) -> Array:
        shape = self.output_shape(x.shape)
        rows = widened(x.reshape(math.prod(shape[:-1]), self.in_features))
        y = matmul(rows, cast(self.weight, rows.dtype).T)
        if self.bias is not None:
            y += self.bias
        return narrowed(y.reshape(shape), x)

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (*[None] * (len(shapes[0]) - 1), self.in_features))
        return (*shapes[0][:-1], self.out_features)

    def flops(self, *shapes: Shape) -> int:
        return 2 * math.prod(shapes[0]) * self.out_features

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return None if axis == -1 else Footprint()
