"""NaN, infinities and marks for no data stay within reach, and constant rows normalise exactly."""

import numpy as np
import pytest

import planer
from planer_core import Builder, Value
from planer_layers_basic import settings
from planer_layers_basic._support.wild import is_wild
from support.accuracy import assert_matches

MARKS = [np.nan, np.inf, -np.inf, -9999, -999, -99, 65535, -3.4e38]
HOLES = {"a value": np.s_[-1, 1, 20, 21], "most of it": np.s_[..., :34, :]}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def conv(channels, filters=32, **options):
    layer = planer.Conv2d(channels, filters, 3, **options)
    layer.weight = noise(*layer.weight.shape, seed=channels) / (3 * channels**0.5)
    layer.bias = noise(filters)
    return layer


def convolved(x, *layers):
    """By PyTorch in float64, with a ReLU between the layers."""
    import torch
    import torch.nn.functional as F

    y = torch.tensor(x, dtype=torch.float64)
    for number, layer in enumerate(layers):
        weights = (torch.tensor(array, dtype=y.dtype) for array in (layer.weight, layer.bias))
        y = F.conv2d(y.relu() if number else y, *weights, padding=1)
    return y.float().numpy()


def net_of(*layers):
    builder, x = Builder(), Value("x")
    y = x
    for layer in layers:
        y = builder.add(layer, y)
    return planer.Net.from_graph(builder.graph([x], y))


def assert_within_reach(y, clean, hole, reach):
    import torch
    import torch.nn.functional as F

    marked = np.zeros((len(y), 2, *y.shape[2:]), "float32")
    marked[hole] = 1
    near = F.max_pool2d(torch.tensor(marked[:, 1:]), 2 * reach + 1, 1, reach).numpy() > 0
    beyond = np.broadcast_to(~near, y.shape)
    assert_matches(y[beyond], clean[beyond])


@pytest.mark.parametrize("hole", HOLES.values(), ids=HOLES)
@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_stays_within_reach_of_a_net_and_of_a_layer(mark, hole):
    convs, x = [conv(3), conv(32), conv(32)], noise(2, 3, 48, 48)
    net = net_of(convs[0], planer.ReLU(), convs[1], planer.ReLU(), convs[2])
    clean, before, marked = convolved(x, *convs), net(x), x.copy()
    marked[hole] = mark
    assert_within_reach(net(marked), clean, hole, 3)
    np.testing.assert_array_equal(net(x), before)  # Winograd's rounding is back
    assert settings.current().winograd

    x = noise(2, 32, 48, 48)
    clean = convolved(x, convs[1])
    x[hole] = mark
    with np.errstate(all="ignore"):
        assert_within_reach(convs[1](x), clean, hole, 1)


class Logarithm(planer.Layer):
    def forward(self, x):
        return np.log(x)


@pytest.mark.parametrize("first", [planer.Unary("log"), Logarithm()], ids=["fused", "a stranger's"])
@pytest.mark.parametrize("value", [0, -1])
def test_what_the_net_itself_makes_stays_within_reach(first, value):
    last, x, hole = conv(32), np.exp(noise(1, 32, 48, 48)), HOLES["a value"]
    clean = convolved(np.log(x), last)
    x[hole] = value
    assert_within_reach(net_of(first, last)(x), clean, hole, 1)


def test_a_mark_in_whole_numbers_stays_within_reach():
    last, x, hole = conv(32), (3 * noise(1, 32, 48, 48)).astype("int16"), HOLES["most of it"]
    clean = convolved(x, last)
    x[hole] = -32768
    assert_within_reach(net_of(planer.Cast("float32"), last)(x), clean, hole, 1)


RNG = np.random.default_rng(0)
ORDINARY = {
    "noise": noise(3, 100, 100),
    "tiny": noise(3, 100, 100) * 1e-9,
    "large": noise(3, 100, 100) * 1e9,
    "8 bits": RNG.integers(0, 256, (3, 100, 100)),
    "a mask": RNG.random((100, 100)) < 0.3,
    "a page": np.where(RNG.random((100, 100)) < 0.1, 0, 255),
    "blank": np.zeros((9, 9)),
    "white": np.ones((9, 9)),
    "features": np.maximum(noise(64, 30, 30), 0) ** 3,
    "rare bright spots": 100 + RNG.pareto(2, (500, 500)) * 50,
    "heights": 800 + 300 * noise(100, 100),
    "empty": np.zeros((0, 3)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_keeps_the_quick_algorithm(name):
    assert not is_wild(ORDINARY[name].astype("float32"))


@pytest.mark.parametrize(
    "x",
    [
        np.r_[noise(300_000) * 1e-3, -1],
        np.r_[np.full(300_000, -9999), 0.5],
        np.r_[np.zeros(3000), -9999],
        np.r_[noise(3000), np.linspace(0, -9999, 200)],  # after resampling
    ],
)
def test_marks_are_found_at_any_scale_and_in_any_share(x):
    assert is_wild(x.astype("float32"))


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
    layer.weight, layer.bias = noise(2, shape[axis])
    x = np.full(shape, value, "float32")
    expected = np.broadcast_to(layer.bias.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
    for run in layer, net_of(layer):
        np.testing.assert_array_equal(run(x), expected)


def test_attention_computes_in_float32(monkeypatch):
    seen, exp = [], np.exp
    monkeypatch.setattr(np, "exp", lambda x, out: seen.append(x.dtype) or exp(x, out=out))
    planer.Attention()(list(noise(3, 2, 5, 4)))
    assert seen == [np.float32]
