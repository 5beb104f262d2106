"""The shapes in a graph for an input too large to run."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from planer_core import Footprint, Graph, Layer, Node, Shape
from planer_core._contract.layer import apply
from planer_core._run.specializing import specialize

_SAMPLE_SIDE, _LARGEST_SAMPLE = 32, 1 << 26


class _Measured(Layer):
    """Stands in for a layer that has a footprint but no `output_shape`, by running it small."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        vars(self).update(name=layer.name)

    def forward(self, x: Any) -> Any:
        return self.layer.forward(x)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        return self.layer.footprint(axis, *shapes)

    def output_shape(self, *shapes: Shape) -> list[Shape] | None:
        samples, left_out = [list(shape) for shape in shapes], {}
        for axis in range(2 - max(map(len, shapes)), 0):
            footprint = self.footprint(axis, *shapes)
            along = [sample for sample in samples if len(sample) >= -axis and sample[axis] > 1]
            if footprint is None or not along:
                continue
            step = Fraction(footprint.step)
            kept = _SAMPLE_SIDE + abs(footprint.before) + abs(footprint.after)
            periods = max(0, min(sample[axis] for sample in along) - kept) // step.numerator
            for sample in along:
                sample[axis] -= periods * step.numerator
            left_out[footprint.axis or axis] = periods * step.denominator
        if sum(map(math.prod, samples)) > _LARGEST_SAMPLE:
            return None
        with np.errstate(all="ignore"):
            result = apply(self.layer, [np.zeros(sample, np.float32) for sample in samples], None)
        return [
            tuple(size + left_out.get(axis, 0) for axis, size in enumerate(y.shape, -y.ndim))
            for y in (result if isinstance(result, (tuple, list)) else [result])
        ]


def _measurable(node: Node) -> Node:
    assert node.layer is not None
    cls = type(node.layer)
    if cls.output_shape is not Layer.output_shape or cls.footprint is Layer.footprint:
        return node
    return Node.of(_Measured(node.layer), node.inputs, node.outputs, node.name)


def graph_for(graph: Graph, shape: Shape) -> Graph:
    """The graph specialized to one input shape."""
    nodes = [_measurable(node) for node in graph.nodes]
    return specialize(Graph(graph.inputs, nodes, graph.outputs), [shape])
