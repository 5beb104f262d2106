"""Builds small graphs of layers, and compares each stage of planning with the unfused graph."""

from collections import Counter
from unittest import mock

import numpy as np

import planer
from planer_core import Builder, Graph, Plan, Value
from planer_core.testing import isolated_registry
from planer_layers_basic import _plugin
from support.accuracy import assert_matches
from support.engines import on_each_engine


class Sketch:
    """A builder that fills weights with noise. `sketch.Add(x, y)` applies a standard layer."""

    def __init__(self, seed=0):
        self.rng, self.builder, self.inputs = np.random.default_rng(seed), Builder(), []

    def input(self, *shape, dtype="float32"):
        self.inputs.append(Value(f"x{len(self.inputs)}", shape or None, dtype))
        return self.inputs[-1]

    def noise(self, *shape):
        return self.rng.normal(size=shape).astype("float32")

    def __call__(self, layer, *inputs, **options):
        for name in layer._parameters:
            shape = getattr(layer, name).shape
            noise = self.noise(*shape) * np.prod(shape[1:]) ** -0.5
            setattr(layer, name, noise**2 + 0.5 if name == "variance" else noise)
        return self.builder.add(layer, *inputs, **options)

    def __getattr__(self, name):
        return lambda *inputs, **arguments: self.builder.add(
            getattr(planer, name), *inputs, **arguments
        )

    def sizes(self, x, count):
        return [self.Size(x, axis=axis) for axis in range(count)]

    def net(self, *results, also=()):
        """`also` picks inner values, by any whole numbers, that the net returns as well."""
        made = [v for node in self.builder.graph(self.inputs, results).nodes for v in node.outputs]
        extra = [made[position % len(made)] for position in also]
        return planer.Net.from_graph(self.builder.graph(self.inputs, [*results, *extra]))


def net_of(*layers):
    """The layers in a row, with seeded weights."""
    sketch = Sketch()
    y = sketch.input()
    for layer in layers:
        y = sketch(layer, y)
    return planer.Net.from_graph(sketch.builder.graph(sketch.inputs, y))


def fused_graph(net, *shapes):
    """The graph that an engine receives, with plain integers for its sizes."""
    with isolated_registry(["basic"]), mock.patch.object(_plugin, "optimize", lambda *_: None):
        return net.plan(*shapes).graph


def kinds(graph: Graph):
    """How many layers of each class the graph has, without its checks."""
    return Counter(type(node.layer).__name__ for node in graph.nodes if node.outputs)


def check(net, *inputs):
    """The fused layers' own `forward`, the engines and a device agree with the unfused layers."""
    expected = Plan(net.graph).run(inputs)
    graph = fused_graph(net, *(x.shape for x in inputs))
    assert_matches(Plan(graph).run(inputs), expected)
    for found in on_each_engine(net, *inputs):
        assert_matches(found, expected)
    with planer.use_backend("support.strict_arrays"):
        assert_matches(net(*inputs), expected)
    return graph
