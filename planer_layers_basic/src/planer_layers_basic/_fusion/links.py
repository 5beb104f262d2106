"""The layers that have a kernel, and how each finds it for a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Graph, Node, PlanerError, Shape, Value
from planer_layers_basic._fusion.chains import Link, makes_images
from planer_layers_basic._kernels.conv.convolution import Prepared, Weights
from planer_layers_basic._kernels.conv.winograd import Shared
from planer_layers_basic._kernels.ops.averaging import Averaging
from planer_layers_basic._kernels.ops.combining import Combining
from planer_layers_basic._kernels.ops.epilogue import WITH_OPERAND, Step
from planer_layers_basic._kernels.ops.layer_norm import LayerNormalizing
from planer_layers_basic._kernels.ops.separable import MaxPooling, Resizing
from planer_layers_basic._kernels.runtime.geometry import UNIT_AXIS, Axis, Geometry
from planer_layers_basic._kernels.runtime.schedule import Operation
from planer_layers_basic._layers.nn.conv import Convolution
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._layers.nn.normalization import BatchNorm, LayerNorm
from planer_layers_basic._layers.nn.pooling import GlobalPool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.arithmetic import Add, Mul
from planer_layers_basic._layers.tensor.shapes import Flatten, Reshape
from planer_layers_basic._support import settings as _settings


class Fused(Link):
    """A weighted layer with its steps. Its inputs are `parts` to concatenate, then residuals."""

    main: Convolution | Dense | BatchNorm
    shared: Shared | None = None

    def __init__(
        self,
        original: Graph,
        main: Convolution | Dense | BatchNorm,
        parts: int,
        weights: Weights,
        steps: tuple[Step, ...],
    ) -> None:
        super().__init__(original, main)
        self.parts, self.weights, self.steps = parts, weights, steps
        self.on_images = not isinstance(main, Dense)

    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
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
        kinds = [step.kind for step in self.steps if step.kind in WITH_OPERAND]
        others = zip(kinds, shapes[self.parts :], strict=True)
        if any(shape != result for kind, shape in others if kind == "add"):
            return None
        if isinstance(main, Dense):
            rows = math.prod(joined[:-1])
            axes: tuple[Axis, ...] = (UNIT_AXIS._replace(size=rows, out=rows),)
            geometry = Geometry(1, (main.in_features,), main.out_features, 1, axes)
            return Prepared(geometry, "dense", self.weights, self.steps), result
        widths = tuple(shape[1] for shape in parts)
        if isinstance(main, BatchNorm):
            axes = tuple(UNIT_AXIS._replace(size=size, out=size) for size in joined[2:])
            geometry = Geometry(joined[0], widths, joined[1], joined[1], axes)
            return Prepared(geometry, "scaling", self.weights, self.steps), result
        geometry = main._geometry(joined)._replace(parts=widths)
        return Prepared(geometry, main._form, self.weights, self.steps, self.shared), result


class Resampled(Link):
    """Max pooling or resizing."""

    main: Maxpool | UpSample

    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
        (shape,), threads = shapes, _settings.current.threads
        operation: Operation
        if len(shape) < 3:
            return None
        if isinstance(self.main, Maxpool) and (windows := self.main._windows(shape)):
            axes = tuple(Axis(n, *window) for n, window in zip(shape[2:], windows, strict=True))
            operation = MaxPooling(Geometry(shape[0], shape[1:2], shape[1], 1, axes), threads)
        elif isinstance(self.main, UpSample) and (taps := self.main._taps(shape)):
            operation = Resizing(shape, taps, threads)
        else:
            return None
        return operation, (*shape[:2], *operation.shape[1:-1])


class Normalized(Link):
    """Layer normalisation."""

    main: LayerNorm
    on_images = False

    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
        (shape,), norm = shapes, self.main
        if not norm.affine or norm.statistics or norm.shape != shape[-1:]:
            return None
        rows, threads = math.prod(shape[:-1]), _settings.current.threads
        return LayerNormalizing(rows, norm.weight, norm.bias, norm.eps, threads), shape


class Averaged(Link):
    """Global average pooling, and perhaps the flattening of its result."""

    main: GlobalPool

    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
        (shape,) = shapes
        if self.main.mode != "average" or len(shape) < 3:
            return None
        ones = [1] * (len(shape) - 2) if len(self.original.nodes) == 1 else []
        return Averaging(shape, _settings.current.threads), (*shape[:2], *ones)


class Combined(Link):
    """An addition or a product that no convolution took in, such as a channel gate."""

    def operation(self, shapes: Sequence[Shape]) -> tuple[Operation, Shape] | None:
        other, image = sorted(shapes, key=math.prod)
        if len(image) < 3 or other not in (image, (*image[:2], *[1] * (len(image) - 2))):
            return None
        function = np.add if type(self.main) is Add else np.multiply
        return Combining(function, image, _settings.current.threads), image


_LINKS: dict[Any, tuple[type[Link], int]] = {
    Maxpool: (Resampled, 1),
    UpSample: (Resampled, 1),
    LayerNorm: (Normalized, 1),
    GlobalPool: (Averaged, 1),
    Add: (Combined, 2),
    Mul: (Combined, 2),
}


def link_single_layers(graph: Graph) -> Graph:
    images = {v for node in graph.nodes if makes_images(node.layer) for v in node.outputs}
    nodes, absorbed = [], set[Node]()
    for node in graph.nodes:
        if link := _link(graph, node, images):
            absorbed.update(link.original.nodes)
            nodes.append(Node.of(link, node.inputs, link.original.results, node.name))
            images.update(node.outputs if link.on_images else ())
        elif node not in absorbed:
            nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _link(graph: Graph, node: Node, images: set[Value]) -> Link | None:
    """The link that stands for a node, if any. `images` are the values that lie channels-last."""
    if node.layer is None or type(node.layer) not in _LINKS:
        return None
    kind, arity = _LINKS[type(node.layer)]
    if (len(node.inputs), len(node.outputs)) != (arity, 1):
        return None
    # These gain less than a change of layout would cost.
    if kind in (Averaged, Combined) and not images.issuperset(node.inputs):
        return None
    members = [node, *_flattening(graph, node)] if kind is Averaged else [node]
    link = kind(Graph(node.inputs, members, members[-1].outputs[0]), node.layer)
    shapes: list[Any] = [value.shape for value in node.inputs]
    known = all(shape and 0 not in shape for shape in shapes)
    return link if known and link.operation(shapes) else None


def _flattening(graph: Graph, node: Node) -> list[Node]:
    """The node's only user, if that merges all axes but the first."""
    user, *others = graph.consumers(node.outputs[0]) or [None]
    if user is None or others or type(user.layer) not in (Flatten, Reshape):
        return []
    return [user] if user.outputs[0].shape == (node.outputs[0].shape or ())[:2] else []
