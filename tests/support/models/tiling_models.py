"""Small nets to tile, whose results depend on the whole of their receptive fields."""

import warnings

import numpy as np
import pytest

from planer import ArgMax, Concatenate, Conv2d, ConvTranspose2d, Net, Permute, Tanh, run_tiled
from planer_core import Graph, Node, Value
from support.accuracy import NETWORK, assert_matches


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def seeded(net):
    rng = np.random.default_rng(1)
    for layer in net.layers.values():
        for name in "weight", "bias":
            if (weight := getattr(layer, name, None)) is not None:
                setattr(layer, name, rng.normal(size=weight.shape) / np.sqrt(weight[0].size))
    return net


def chain(*layers, shape=None):
    values = [Value("x", shape), *(Value() for _ in layers)]
    nodes = [Node.of(layer, [values[k]], [values[k + 1]]) for k, layer in enumerate(layers)]
    return seeded(Net.from_graph(Graph(values[:1], nodes, values[-1])))


class Branching(Net):
    """Two outputs of different scales, layouts and types, from a strided U-Net."""

    def __init__(self):
        self.first, self.down = Conv2d(2, 4, 3, 1), Conv2d(4, 4, 3, 2)
        self.up, self.last = ConvTranspose2d(4, 4, 4, 2, padding=1), Conv2d(8, 3, 3, 1)
        self.tanh, self.join = Tanh(), Concatenate()
        self.turn, self.best = Permute([0, 3, 2, 1]), ArgMax(1)
        seeded(self)

    def forward(self, x):
        skip = self.tanh(self.first(x))
        coarse = self.tanh(self.down(skip))
        y = self.last(self.join([skip, self.up(coarse)]))
        return {"fine": y, "more": (self.turn(coarse), self.best(x))}


def assert_tiles_exactly(net, x, tile, expected=None, **options):
    """Returns the number of tiles."""
    calls = []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tiles are blended")
        tiled = run_tiled(net, x, tile, progress=lambda *call: calls.append(call), **options)
    assert_matches(tiled, net(x) if expected is None else expected, NETWORK)
    assert calls == [(done + 1, len(calls)) for done in range(len(calls))]
    return len(calls)


def blended(net, x, tile, margin, **options):
    with pytest.warns(UserWarning, match="tiles are blended, so the result is approximate"):
        return run_tiled(net, x, tile, margin=margin, **options)
