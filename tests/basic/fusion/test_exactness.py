"""What is exact in the layers stays exact in each engine, since a threshold may follow."""

import numpy as np
import pytest

import planer
from support.engines import on_each_engine
from support.fusion import Sketch, net_of

MEANS = {
    "last axis": lambda n: planer.Reduce("mean", -1),
    "pixels": lambda n: planer.Reduce("mean", [2, 3]),
    "channels and width": lambda n: planer.Reduce("mean", [1, 3]),
    "global": lambda n: planer.GlobalPool(),
    "window": lambda n: planer.Avgpool([3, n]),
    "adaptive": lambda n: planer.AdaptivePool([1, 1]),
}


@pytest.mark.parametrize("kind", MEANS)
@pytest.mark.parametrize("width", [5, 7, 41, 47, 55, 61, 1025])
def test_the_share_of_a_mask_is_the_nearest_float(kind, width):
    mask = np.random.default_rng(0).random((2, 16, 3, width)) < 0.5
    mask[0] = True
    expected = MEANS[kind](width).forward(mask.astype(np.float64)).astype(np.float32)
    assert (expected[0] == 1).all()
    # After a pool, the NumPy engine has the mean in its chain.
    for before in [], [planer.Maxpool(1)]:
        for found in on_each_engine(net_of(*before, MEANS[kind](width)), mask.astype(np.float32)):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("count", [7, 25, 49])
@pytest.mark.parametrize("kind", ["convolution", "dense"])
def test_a_factor_stays_out_of_weights_that_count(kind, count):
    layer = planer.Dense(count, 8) if kind == "dense" else planer.Conv1d(1, 8, count, padding=0)
    layer.weight, layer.bias = np.ones_like(layer.weight), np.full(8, -count, np.float32)
    s = Sketch()
    net = s.net(s.Mul(s.builder.add(layer, s.input(None, 1, count)), 0.1))
    for (found,) in on_each_engine(net, np.ones((4, 1, count), np.float32)):
        assert not found.any()
