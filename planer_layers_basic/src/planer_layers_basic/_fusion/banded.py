"""Moves max pooling and resizing of large float32 images to the threaded kernels."""

from __future__ import annotations

import math
from collections.abc import Callable

from planer_core import Array, Graph, Layer, Node, Shape
from planer_layers_basic import _settings
from planer_layers_basic._kernels import memory
from planer_layers_basic._kernels.geometry import Axis, Geometry
from planer_layers_basic._kernels.separable import MaxPooling, Resizing
from planer_layers_basic._pooling import Maxpool
from planer_layers_basic._resize import UpSample


class _Banded(Layer):
    def __init__(self, original: Layer, kernel: Callable[[Array], Array]) -> None:
        vars(self).update(name=original.name, family=original.family)
        self._original, self._kernel = original, kernel

    def forward(self, x: Array) -> Array:
        return self._kernel(x) if x.dtype == memory.FLOAT else self._original.forward(x)


def band_images(graph: Graph) -> Graph:
    return Graph(graph.inputs, [_banded(node) for node in graph.nodes], graph.outputs)


def _banded(node: Node) -> Node:
    if type(node.layer) not in (Maxpool, UpSample) or len(node.inputs) != 1:
        return node
    shape: Shape = node.inputs[0].shape  # type: ignore[assignment]
    if shape is None or len(shape) < 3 or not math.prod(shape):
        return node
    layer, threads = node.layer, _settings.current.threads
    kernel: Callable[[Array], Array]
    if isinstance(layer, Maxpool) and (windows := layer._windows(shape)):
        axes = tuple(Axis(size, *window) for size, window in zip(shape[2:], windows, strict=True))
        kernel = MaxPooling(Geometry(shape[0], shape[1:2], shape[1], 1, axes), threads)
    elif isinstance(layer, UpSample) and (taps := layer._taps(shape)):
        kernel = Resizing(shape, taps, threads)
    else:
        return node
    return Node.of(_Banded(layer, kernel), node.inputs, node.outputs, node.name)
