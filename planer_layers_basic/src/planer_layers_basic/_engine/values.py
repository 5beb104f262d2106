"""The kernels for the layers that keep their input's shape: elementwise runs, norms and softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Node
from planer_layers_basic._engine.builder import Builder, as_matrices, channels_last
from planer_layers_basic._engine.formulas import Later
from planer_layers_basic._engine.products import convolved
from planer_layers_basic._engine.views import View, with_innermost
from planer_layers_basic._fusion.layers import FusedElementwise, FusedNorm
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv.convolution import Weights, packings
from planer_layers_basic._kernels.conv.geometry import Geometry, plain_axis
from planer_layers_basic._kernels.ops import norms
from planer_layers_basic._kernels.ops.attention import RowSoftmax
from planer_layers_basic._kernels.ops.pixelwise import SmallFunction
from planer_layers_basic._kernels.runtime.kernel import Packed
from planer_layers_basic._layers.nn.activations import Softmax
from planer_layers_basic._layers.nn.normalization import LayerNorm

_ADD, _SUB, _MUL = Step("add"), Step("sub"), Step("mul")
_PASSES = 12  # over each value, in a norm or a softmax
_LONGEST_ROW = 1 << 16  # beyond it, BLAS's sums lose digits that a plain layer's keep


def elementwise(builder: Builder, layer: FusedElementwise, node: Node) -> View:
    x = builder.view(node.inputs[0])
    if layer.scale is None:
        order = x.order()
        operands = builder.operands(node, order)
        return builder.steps(x.permuted(order), layer.steps, operands).restored(order)
    channels, axes = len(layer.scale), tuple(map(plain_axis, x.shape[2:]))
    geometry = Geometry(x.shape[0], (channels,), channels, channels, axes)
    return convolved(builder, node, geometry, "scaling", Weights(None, *layer.arrays))


def norm(builder: Builder, layer: FusedNorm, node: Node) -> View:
    parts = [builder.view(value) for value in node.inputs[: layer.parts]]
    rank, by_row = len(parts[0].shape), layer.is_by_row
    order = with_innermost(parts[0].order(), layer.axis % rank) if by_row else channels_last(rank)
    parts = [builder.contiguous(part.permuted(order)) for part in parts]
    normalize = _normalize_rows if by_row else _normalize_groups
    return normalize(builder, layer, parts, builder.operands(node, order)).restored(order)


def _normalize_rows(b: Builder, layer: FusedNorm, parts: list[View], operands: list[View]) -> View:
    shape, reads = parts[0].shape, as_matrices([*parts, *operands])
    eps = float(np.finfo(np.float32).eps) if layer.layer.eps is None else layer.layer.eps
    options = eps, isinstance(layer.layer, LayerNorm), layer.steps
    rows, arrays = reads[0].shape, layer.arrays

    def pack(kernel: norms.RowNorm) -> Packed:
        return packings.get(arrays, lambda: kernel.pack(*arrays), ("norm", kernel.shape[-1]))

    y = b.add(Later(norms.RowNorm, rows, *options), reads, rows, pack, _PASSES * parts[0].size)
    return b.reshaped(y, shape)


def _normalize_groups(
    b: Builder, layer: FusedNorm, parts: list[View], operands: list[View]
) -> View:
    x = parts[0] if len(parts) == 1 else b.steps(parts[0], (_ADD,), parts[1:])
    shape, groups = (x.shape[0], x.shape[-1]), layer.layer.groups or x.shape[-1]
    affine = [b.constant(array) for array in layer.arrays if array is not None]
    solve = Later(SmallFunction, norms.group_statistics, (groups, layer.layer.eps))
    centres = b.average(x)
    found = b.add(solve, [centres, b.average(x, centres), *affine], (3, *shape))
    vectors = [found.indexed([n, slice(None), slice(None)]) for n in range(3)]
    own = [b.by_channel(vector, x.shape) for vector in vectors]
    return b.steps(x, (_SUB, _MUL, _ADD, *layer.steps), [*own, *operands])


def norm_fits(layer: FusedNorm, node: Node) -> bool:
    shape: Any = node.inputs[0].shape
    size: int = shape[layer.axis]
    return size <= _LONGEST_ROW and not size % (getattr(layer.layer, "groups", None) or 1)


def softmax(builder: Builder, layer: Softmax, node: Node) -> View:
    x = builder.view(node.inputs[0])
    order = with_innermost(x.order(), layer.axis % len(x.shape))
    x = builder.contiguous(x.permuted(order))
    (rows,) = as_matrices([x])
    y = builder.add(Later(RowSoftmax, rows.shape), [rows], rows.shape, work=_PASSES * x.size)
    return builder.reshaped(y, x.shape).restored(order)
