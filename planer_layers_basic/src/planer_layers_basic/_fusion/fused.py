"""The layers that have a kernel, and how each finds it for a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Graph, Layer, Node, PlanerError, Shape, Value
from planer_layers_basic._fusion.chains import Fused, Prepared, makes_images
from planer_layers_basic._kernels.conv.choice import Form
from planer_layers_basic._kernels.conv.convolution import Weights, prepare
from planer_layers_basic._kernels.conv.geometry import Geometry, plain_axis
from planer_layers_basic._kernels.conv.winograd import DenseBlock
from planer_layers_basic._kernels.ops.pixelwise import Combining, LayerNormalizing
from planer_layers_basic._kernels.ops.resampling import Averaging, MaxPooling, Resizing
from planer_layers_basic._kernels.ops.steps import Step
from planer_layers_basic._kernels.runtime.kernel import Kernel
from planer_layers_basic._layers.nn.conv import Convolution
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.nn.normalization import BatchNorm, LayerNorm
from planer_layers_basic._layers.nn.pooling import GlobalPool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.arithmetic import Add, Mul
from planer_layers_basic._layers.tensor.shapes import Flatten, Reshape
from planer_layers_basic._support import settings


class Weighted(Fused):
    """A layer with weights, and its steps. The first `parts` inputs count as concatenated."""

    main: Convolution | Dense | BatchNorm
    block: DenseBlock | None = None

    def __init__(
        self, original: Graph, main: Layer, parts: int, weights: Weights, steps: tuple[Step, ...]
    ) -> None:
        super().__init__(original, main)
        self.parts, self.weights, self.steps = parts, weights, steps

    def prepare(self, shapes: Sequence[Shape]) -> Prepared | None:
        main, parts = self.main, shapes[: self.parts]
        if len({(len(shape), shape[:1], shape[2:]) for shape in parts}) > 1 or not parts[0]:
            return None
        joined = parts[0]
        if len(parts) > 1 and len(joined) > 1:
            joined = (joined[0], sum(shape[1] for shape in parts), *joined[2:])
        try:
            result: Any = main.output_shape(joined)
        except PlanerError:
            return None  # the layer that is at fault will say why
        kinds = [step.kind for step in self.steps if step.takes_input]
        others = zip(kinds, shapes[self.parts :], strict=True)
        if any(shape != result for kind, shape in others if kind == "add"):
            return None
        form: Form
        if isinstance(main, Dense):
            rows = plain_axis(math.prod(joined[:-1]))
            form = "dense"
            geometry = Geometry(1, (main.in_features,), main.out_features, 1, (rows,))
        elif isinstance(main, BatchNorm):
            batch, channels, *sizes = joined
            axes = tuple(map(plain_axis, sizes))
            form, geometry = "scaling", Geometry(batch, (channels,), channels, channels, axes)
        else:
            form = "transposed" if main._transposed else "ordinary"
            geometry = main._geometry(joined)
        if len(parts) > 1:
            geometry = geometry._replace(parts=tuple(shape[1] for shape in parts))
        kernel, packed = prepare(geometry, form, self.weights, self.steps, self.block)
        return Prepared(kernel, result, packed)


class Single(Fused):
    """A layer with a kernel of its own. Global pooling also takes in a flattening of its result."""

    def prepare(self, shapes: Sequence[Shape]) -> Prepared | None:
        layer, threads = self.main, settings.current().threads
        shape = sorted(shapes, key=math.prod)[-1]
        if isinstance(layer, LayerNorm):
            if not layer.affine or layer.statistics or layer.shape != shape[-1:]:
                return None
            rows = math.prod(shape[:-1])
            norm = LayerNormalizing(rows, layer.weight, layer.bias, layer.eps, threads)
            return Prepared(norm, shape)
        if len(shape) < 3 or (kernel := _image_kernel(layer, shapes, threads)) is None:
            return None
        flattened = len(self.original.nodes) > 1
        return Prepared(kernel, shape[:2] if flattened else (*shape[:2], *kernel.shape[1:-1]))


def _image_kernel(layer: Layer, shapes: Sequence[Shape], threads: int) -> Kernel | None:
    *smaller, shape = sorted(shapes, key=math.prod)
    if isinstance(layer, Maxpool) and (axes := layer._spatial_windows(shape)):
        return MaxPooling(shape, axes, threads)
    if isinstance(layer, UpSample) and (taps := layer._taps(shape)):
        return Resizing(shape, taps, threads)
    if isinstance(layer, GlobalPool) and layer.mode == "average":
        return Averaging(shape, threads)
    by_channel = (*shape[:2], *[1] * (len(shape) - 2))
    if isinstance(layer, (Add, Mul)) and smaller[0] in (shape, by_channel):
        return Combining(np.add if isinstance(layer, Add) else np.multiply, shape, threads)
    return None


_ARITY: dict[type, int] = {Maxpool: 1, UpSample: 1, LayerNorm: 1, GlobalPool: 1, Add: 2, Mul: 2}


def fuse_single_layers(graph: Graph) -> Graph:
    images = {v for node in graph.nodes if makes_images(node.layer) for v in node.outputs}
    nodes, absorbed = [], set[Node]()
    for node in graph.nodes:
        if fused := _fuse(graph, node, images):
            absorbed.update(fused.original.nodes)
            nodes.append(Node.of(fused, node.inputs, fused.original.results, node.name))
            images.update(node.outputs if fused.on_images else ())
        elif node not in absorbed:
            nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _fuse(graph: Graph, node: Node, images: set[Value]) -> Fused | None:
    """The fused layer for a node, if any. `images` are the values that are channels-last."""
    kind = type(node.layer)
    if node.layer is None or (len(node.inputs), len(node.outputs)) != (_ARITY.get(kind), 1):
        return None
    # These gain less than a change of layout would cost.
    if kind in (GlobalPool, Add, Mul) and not images.issuperset(node.inputs):
        return None
    members = [node, *_flattening(graph, node)] if kind is GlobalPool else [node]
    fused = Single(Graph(node.inputs, members, members[-1].outputs[0]), node.layer)
    shapes: list[Any] = [value.shape for value in node.inputs]
    known = all(shape and 0 not in shape for shape in shapes)
    return fused if known and fused.prepare(shapes) else None


def _flattening(graph: Graph, node: Node) -> list[Node]:
    """The node's only user, if that merges all axes but the first."""
    user, *others = graph.consumers(node.outputs[0]) or [None]
    if user is None or others or type(user.layer) not in (Flatten, Reshape):
        return []
    return [user] if user.outputs[0].shape == (node.outputs[0].shape or ())[:2] else []
