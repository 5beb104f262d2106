"""The layer that stands for a convolution and its neighbours in a plan. It is never saved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, PlanerError, Shape
from planer_layers_basic import _settings
from planer_layers_basic._conv import Convolution
from planer_layers_basic._dense import Dense
from planer_layers_basic._kernels.convolution import Prepared, Weights
from planer_layers_basic._kernels.epilogue import Step
from planer_layers_basic._kernels.geometry import UNIT_AXIS, Geometry
from planer_layers_basic._kernels.memory import FLOAT


class Fused(Layer):
    """Computes `original`, whose inputs are `parts` to concatenate and then the residuals.

    Inputs that the kernels do not take, such as float64, go through the original layers.
    """

    def __init__(
        self,
        original: Graph,
        main: Convolution | Dense,
        parts: int,
        weights: Weights,
        steps: tuple[Step, ...],
    ) -> None:
        vars(self).update(name=main.name, family=main.family)
        self._original, self._main, self._parts = original, main, parts
        self._weights, self._steps = weights, steps
        self._last: tuple[Any, Prepared | None] = None, None

    def forward(self, x: Any) -> Array:
        inputs = x if isinstance(x, list) else [x]
        key = [(array.shape, array.dtype) for array in inputs], _settings.current
        known, prepared = self._last
        if key != known:
            floats = all(array.dtype == FLOAT and array.size for array in inputs)
            prepared = self._prepare([array.shape for array in inputs]) if floats else None
            self._last = key, prepared
        if prepared is None:
            return self._unfused(inputs)
        if isinstance(self._main, Dense):
            as_image = [array.reshape(1, -1, array.shape[-1]).swapaxes(1, 2) for array in inputs]
            return prepared(as_image).swapaxes(1, 2).reshape(*inputs[0].shape[:-1], -1)
        return prepared(inputs)

    def _prepare(self, shapes: Sequence[Shape]) -> Prepared | None:
        main, parts = self._main, shapes[: self._parts]
        if len({(len(shape), shape[:1], shape[2:]) for shape in parts}) > 1 or not parts[0]:
            return None
        joined = parts[0]
        if len(parts) > 1 and len(joined) > 1:
            joined = (joined[0], sum(shape[1] for shape in parts), *joined[2:])
        try:
            result = main.output_shape(joined)
        except PlanerError:
            return None  # the layer that is at fault will say why
        if any(shape != result for shape in shapes[self._parts :]):
            return None
        if isinstance(main, Dense):
            rows = math.prod(joined[:-1])
            axes = (UNIT_AXIS._replace(size=rows, out=rows),)
            geometry = Geometry(1, (main.in_features,), main.out_features, 1, axes)
            return Prepared(geometry, "dense", self._weights, self._steps)
        geometry = main._geometry(joined)._replace(parts=tuple(shape[1] for shape in parts))
        return Prepared(geometry, main._form, self._weights, self._steps)

    def _unfused(self, inputs: Sequence[Array]) -> Array:
        known = dict(zip(self._original.inputs, inputs, strict=True))
        for node in self._original.nodes:
            assert node.layer is not None
            arrays = [known.get(value, value.constant) for value in node.inputs]
            result = node.layer.forward(arrays if len(arrays) > 1 else arrays[0])
            known[node.outputs[0]] = np.asarray(result)
        return known[self._original.outputs]
