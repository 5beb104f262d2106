"""The kernels for the layers that keep their input's shape: elementwise runs, norms and softmax."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from planer_core import Node
from planer_layers_basic._engine.builder import Builder, as_matrices
from planer_layers_basic._engine.products import convolved
from planer_layers_basic._fusion.layers import FusedElementwise, FusedNorm
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv.convolution import Weights, packings
from planer_layers_basic._kernels.conv.geometry import Geometry, plain_axis
from planer_layers_basic._kernels.ops import norms
from planer_layers_basic._kernels.ops.attention import Softmaxing
from planer_layers_basic._kernels.ops.pixelwise import Calling
from planer_layers_basic._kernels.runtime.kernel import shared
from planer_layers_basic._kernels.runtime.places import Place, channels_last
from planer_layers_basic._layers.nn.activations import Softmax
from planer_layers_basic._layers.nn.normalization import LayerNorm, RMSNorm

_ADD, _SUB, _MUL = Step("add"), Step("sub"), Step("mul")
_NORM_PASSES, _SOFTMAX_PASSES = 12, 12
_LONGEST_ROW = 1 << 16  # beyond it, BLAS's sums lose digits that a plain layer's keep


def elementwise(builder: Builder, layer: FusedElementwise, node: Node) -> Place:
    x = builder.place(node.inputs[0])
    if layer.scale is None:
        order = x.order()
        operands = builder.operands(node, order)
        return builder.steps(x.transposed(order), layer.steps, operands).restored(order)
    channels, axes = len(layer.scale), tuple(map(plain_axis, x.shape[2:]))
    geometry = Geometry(x.shape[0], (channels,), channels, channels, axes)
    return convolved(builder, node, geometry, "scaling", Weights(None, *layer.arrays))


def norm(builder: Builder, layer: FusedNorm, node: Node) -> Place:
    parts = [builder.place(value) for value in node.inputs[: layer.parts]]
    rank, by_row = len(parts[0].shape), isinstance(layer.layer, (LayerNorm, RMSNorm))
    order = parts[0].order(last=layer.axis % rank) if by_row else channels_last(rank)
    parts = [builder.contiguous(part.transposed(order)) for part in parts]
    normalize = _normalize_rows if by_row else _normalize_groups
    return normalize(builder, layer, parts, builder.operands(node, order)).restored(order)


def _normalize_rows(
    b: Builder, layer: FusedNorm, parts: list[Place], operands: list[Place]
) -> Place:
    shape, reads = parts[0].shape, as_matrices([*parts, *operands])
    eps = float(np.finfo(np.float32).eps) if layer.layer.eps is None else layer.layer.eps
    options = eps, isinstance(layer.layer, LayerNorm), layer.steps
    threads = b.threads(_NORM_PASSES * parts[0].size, parts[0])
    kernel = shared(norms.RowNormalizing, reads[0].shape, *options, threads)
    weights = packings.get(layer.arrays, lambda: kernel.pack(*layer.arrays), ("norm", shape[-1]))
    return b.reshaped(b.add(kernel, reads, weights), shape)


def _normalize_groups(
    b: Builder, layer: FusedNorm, parts: list[Place], operands: list[Place]
) -> Place:
    x = parts[0] if len(parts) == 1 else b.steps(parts[0], (_ADD,), parts[1:])
    shape, groups = (x.shape[0], x.shape[-1]), layer.layer.groups or x.shape[-1]
    affine = [b.schedule.constant(array) for array in layer.arrays if array is not None]
    solve = functools.partial(norms.group_statistics, groups, layer.layer.eps)
    centres = b.average(x)
    found = b.add(Calling((3, *shape), solve), [centres, b.average(x, centres), *affine])
    vectors = [b.reshaped(found.sliced(0, slice(n, n + 1)), shape) for n in range(3)]
    own = [b.by_channel(vector, x.shape) for vector in vectors]
    return b.steps(x, (_SUB, _MUL, _ADD, *layer.steps), [*own, *operands])


def norm_fits(layer: FusedNorm, node: Node) -> bool:
    shape: Any = node.inputs[0].shape
    size: int = shape[layer.axis]
    return size <= _LONGEST_ROW and not size % (getattr(layer.layer, "groups", None) or 1)


def softmax(builder: Builder, layer: Softmax, node: Node) -> Place:
    x = builder.place(node.inputs[0])
    order = x.order(last=layer.axis % len(x.shape))
    x = builder.contiguous(x.transposed(order))
    (rows,) = as_matrices([x])
    kernel = shared(Softmaxing, rows.shape, builder.threads(_SOFTMAX_PASSES * x.size, x))
    return builder.reshaped(builder.add(kernel, [rows]), x.shape).restored(order)
