"""One net at many sizes, against a net that is planned for each size alone.

As a program, it checks the cases in a pickle with each buffer apart, for a sanitizer.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import planer
from planer_core import Plan, leaves

SIZES = 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 40


def case(seed, count=8):
    """A net, and the shapes of its inputs: those that it was built on, and others."""
    from support.models.mixed_graphs import MixedGraph

    graph = MixedGraph(seed)
    shapes = graph.shapes("x")
    for _ in range(count):
        batch, channels, *sides = graph.pick(shapes[:3])
        sides = [graph.pick((side, side + 1, graph.pick(SIZES))) for side in sides]
        shapes.append((graph.pick((batch, batch, 0, 1, 2, 5)), channels, *sides))
    return planer.read_net(graph.model().SerializeToString()), shapes


def outcome(call, inputs):
    try:
        return [(y.shape, y.dtype, y.tobytes()) for y in leaves(call(*inputs), np.ndarray)]
    except planer.LayerError:
        return None


def check(net, shapes):
    """Returns at how many of the shapes the net gave results."""
    rng, worked = np.random.default_rng(0), 0
    for shape in shapes:
        inputs = [rng.standard_normal(shape, np.float32) for _ in net.graph.inputs]
        found = outcome(net, inputs)
        assert found == outcome(planer.Net.from_graph(net.graph), inputs), shape
        plain = outcome(lambda *arrays: Plan(net.graph).run(arrays), inputs)
        if plain is not None:
            assert [each[:2] for each in found] == [each[:2] for each in plain], shape
            worked += 1
    return worked


if __name__ == "__main__":
    from support.engines import in_c
    from support.native.sanitizing import keep_buffers_apart

    keep_buffers_apart()
    with in_c() as calls:
        worked = sum(check(*each) for each in pickle.loads(Path(sys.argv[1]).read_bytes()))
    assert calls.called, "nothing ran in C"
    print(worked, "cases passed")
