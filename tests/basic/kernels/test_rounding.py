"""Constant rows normalise exactly, and attention keeps to float32."""

import numpy as np
import pytest

import planer
from support.fusion import net_of


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("value", [3.3, -1e6 / 7, 1e-3])
@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [
        (planer.LayerNorm(768, 1e-12), (2, 5, 768), 2),
        (planer.LayerNorm(37, 1e-12), (300, 37), 1),
        (planer.GroupNorm(3, 21, 1e-12), (2, 21, 9, 11), 1),
        (planer.InstanceNorm(5, 1e-12), (1, 5, 33, 35), 1),
    ],
)
def test_a_constant_normalises_to_exactly_the_bias(layer, shape, axis, value):
    net, x = net_of(layer), np.full(shape, value, "float32")
    expected = np.broadcast_to(layer.bias.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
    for run in layer, net:
        np.testing.assert_array_equal(run(x), expected)


def test_attention_computes_in_float32(monkeypatch):
    seen, exp = [], np.exp
    monkeypatch.setattr(np, "exp", lambda x, out: seen.append(x.dtype) or exp(x, out=out))
    planer.Attention()(list(noise(3, 2, 5, 4)))
    assert seen == [np.float32]
