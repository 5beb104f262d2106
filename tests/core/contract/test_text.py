"""Layers, graphs and plans print as what they are now."""

import numpy as np
import pytest

import planer
from planer_core import Graph, Node, Value

pytestmark = pytest.mark.usefixtures("toys")


def test_repr_follows_an_edited_argument():
    leaky, conv = planer.LeakyReLU(), planer.Conv2d(3, 4, 3)
    leaky.slope = 0.5
    assert repr(leaky) == "LeakyReLU(slope=0.5)"
    conv.bias = np.ones(4)
    assert repr(conv) == "Conv2d(in_channels=3, out_channels=4, kernel=3)"
    conv.stride = (2, 2)
    assert repr(conv) == "Conv2d(in_channels=3, out_channels=4, kernel=3, stride=(2, 2))"


def test_repr_gives_an_array_argument_by_its_shape():
    class Lookup(planer.Layer):
        def __init__(self, table):
            self.table = table

        def forward(self, x):
            return self.table[x]

    assert repr(Lookup(np.zeros((9, 2), "int8"))) == "Lookup(table=<array int8[9, 2]>)"


def test_a_graph_of_source_ops():
    x, y, z = Value("x", (None, 3), "float32"), Value(), Value(shape=(2,))
    small, large = Value(constant=np.float32([1, 2])), Value(constant=np.zeros((4, 4), "int8"))
    nodes = [
        Node("aten::cat", {"tensors": [x, small, large], "dim": 1}, (y, z), "body.\x1b[2J"),
        Node("check", {"input": z}, ()),
    ]
    assert str(Graph([x], nodes, {"a": (y, None)})).splitlines() == [
        "graph(x: float32[?, 3]):",
        "    value, value_1: [2] = aten::cat(tensors=[x, [1.0, 2.0], <constant int8[4, 4]>], dim=1)"
        "  # body.\\x1b[2J",
        "    check(input=value_1)",
        "    return {'a': (value, None)}",
    ]


def test_a_plan_shows_shapes_and_what_was_fused():
    rows = [("c", "conv", (3, 4, 3)), ("r", "relu", None)]
    net = planer.Net().load_json(rows, [("x", ["c", "r"], "y")])
    assert str(net.graph).splitlines()[2:] == ["    y = ReLU()(c)  # r", "    return y"]
    plan = net.plan((1, 3, 8, 8))
    lines = str(plan).splitlines()
    assert len(plan.graph.nodes) == 1
    assert lines[:2] == ["size: x.shape[2] is s2, now 8", "size: x.shape[3] is s3, now 8"]
    assert lines[2:4] == ["guards: s0 == 1, s1 == 3, 2 <= s2, 2 <= s3", "pinned: s1 to 3, by c"]
    assert lines[4] == "graph(x: float32[1, 3, s2, s3]):"
    assert plan.graph.results[0].shape == (1, 4, 8, 8)
    assert any("[1, 4, s2, s3] = FusedConv(" in line and "clip(0, inf)" in line for line in lines)
    assert "array(" not in str(plan), "a plan must not print its weights"
    with pytest.raises(planer.InputError, match="one shape for each input"):
        net.plan()
