"""Means and variances of awkward data, against float64, in the plain layers and both engines."""

import numpy as np
import pytest

import planer
from support.accuracy import LAYER, error
from support.engines import on_each_engine
from support.fusion import net_of

# Each layer, the shape of its input, and how many runs of values it normalises apart.
NORMS = {
    "one plane": (planer.InstanceNorm(1, affine=False), (1, 1, 700, 700), 1),
    "few channels": (planer.InstanceNorm(3, affine=False), (2, 3, 90, 70), 6),
    "many channels": (planer.InstanceNorm(20, affine=False), (2, 20, 90, 70), 40),
    "few pixels": (planer.InstanceNorm(20, affine=False), (2, 20, 15, 15), 40),
    "groups": (planer.GroupNorm(3, 18, affine=False), (2, 18, 90, 70), 6),
    "rows": (planer.LayerNorm(769, affine=False), (50, 769), 50),
    "long rows": (planer.LayerNorm(60001, affine=False), (2, 60001), 2),
    "longer rows": (planer.LayerNorm(500001, affine=False), (1, 500001), 1),
    "two axes": (planer.LayerNorm([90, 70], affine=False), (3, 90, 70), 3),
}
# The level, the spread and the first value.
DATA = {
    "hot first pixel": (100, 5, 65535),
    "no data first": (0, 1, -9999),
    "dead first pixel": (30000, 20, 0),
    "far from zero": (20000, 10, 20000),
    "very far from zero": (1e6, 1, 1e6),
    "constant": (12345.678, 0, 12345.678),
}


def runs_of(data, count, length):
    level, spread, first = DATA[data]
    runs = np.random.default_rng(0).normal(level, spread, (count, length)).astype(np.float32)
    runs[:, 0] = first
    return runs


def results_of(layer, x):
    return [layer.forward(x), *on_each_engine(net_of(layer), x)]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_is_right_for_the_ordinary_values(norm, data):
    layer, shape, count = NORMS[norm]
    runs = runs_of(data, count, np.prod(shape) // count)
    deviations = runs - runs.mean(1, np.float64, keepdims=True)
    expected = deviations / np.sqrt(deviations.var(1, keepdims=True) + layer.eps)
    x = runs.reshape(shape)
    for given in x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1):
        for found in results_of(layer, given):
            assert error(found.reshape(runs.shape)[:, 1:], expected[:, 1:]) < LAYER
            assert expected.any() or not found.any()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("function", ["var", "std"])
def test_a_variance_along_either_axis(function, data):
    runs = runs_of(data, 5, 4001)
    expected = getattr(np, function)(runs, 1, np.float64)
    for axis, x in (1, runs), (0, runs.T.copy()):
        for found in results_of(planer.Reduce(function, axis), x):
            np.testing.assert_allclose(found, expected, rtol=LAYER)
