"""Each output of a convolution is as accurate as its own window allows, whatever lies beside it."""

import copy
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from planer_layers_basic._kernels.conv import choice, uneven_tiles
from planer_layers_basic._kernels.conv.winograd_matrices import POINTS
from support.accuracy import assert_matches
from support.engines import HAS_NATIVE, in_c, on_each_engine
from support.fusion import Sketch, net_of
from support.kernels import small_bands

MARKS = [np.nan, np.inf, -np.inf, -9999, -999, -99, 65535, -1e20, -3.4e38]
HOLES = {"a value": np.s_[-1, 1, 20, 21], "most of it": np.s_[..., :34, :]}
BLANK, WITHIN_BLANK = np.s_[..., 9:39, 9:39], np.s_[..., 10:38, 10:38]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def conv(channels, filters=32, **options):
    return planer.Conv2d(channels, filters, 3, **options)


def convolved(x, *layers):
    """By PyTorch in float64, with a ReLU between the layers."""
    import torch
    import torch.nn.functional as F

    y = torch.tensor(x, dtype=torch.float64)
    for number, layer in enumerate(layers):
        weights = (torch.tensor(array, dtype=y.dtype) for array in (layer.weight, layer.bias))
        y = F.conv2d(y.relu() if number else y, *weights, padding=1)
    return y.float().numpy()


def assert_within_reach(y, clean, hole, reach):
    marked = np.zeros((len(y), 2, *y.shape[2:]), "float32")
    marked[hole] = 1
    beyond = np.broadcast_to(planer.Maxpool(2 * reach + 1, 1, reach)(marked[:, 1:]) == 0, y.shape)
    assert_matches(y[beyond], clean[beyond])


def afresh(net, *inputs):
    """A net keeps its plans, and with them its engine."""
    return planer.Net.from_graph(net.graph)(*inputs)


@pytest.mark.parametrize("hole", HOLES.values(), ids=HOLES)
@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_stays_within_reach_of_a_net_and_of_a_layer(mark, hole):
    convs, x = [conv(3), conv(32), conv(32)], noise(2, 3, 48, 48)
    net = net_of(convs[0], planer.ReLU(), convs[1], planer.ReLU(), convs[2])
    clean, x[hole] = convolved(x, *convs), mark
    for y in on_each_engine(afresh, net, x, must_use_c=True):
        assert_within_reach(y, clean, hole, 3)

    x = noise(2, 32, 48, 48)
    clean, x[hole] = convolved(x, convs[1]), mark
    with np.errstate(all="raise"):
        y = convs[1](x)
    assert_within_reach(y, clean, hole, 1)


@pytest.mark.parametrize("value", [0, -1])
def test_what_the_net_itself_makes_stays_within_reach(value):
    last, x, hole = conv(32), np.exp(noise(1, 32, 48, 48)), HOLES["a value"]
    net = net_of(planer.Unary("log"), last)
    clean, x[hole] = convolved(np.log(x), last), value
    for y in on_each_engine(afresh, net, x):
        assert_within_reach(y, clean, hole, 1)


def test_a_mark_in_a_flat_input_stays_within_reach():
    last, x, hole = conv(32), noise(1, 32, 48, 48), HOLES["a value"]
    net = net_of(planer.Reshape([1, 32, -1, 48]), last)
    clean, x[hole] = convolved(x, last), -1e20
    for y in on_each_engine(afresh, net, x.ravel()):
        assert_within_reach(y, clean, hole, 1)


@pytest.mark.parametrize("scale", [60, 1e-25, 1e25])
def test_a_blank_region_gives_exact_zeros_whatever_follows(scale):
    layer, x = conv(64, 64, bias=False), noise(1, 64, 48, 48) * np.float32(scale)
    net, x[BLANK] = net_of(layer), 0
    for y in layer(x), *on_each_engine(afresh, net, x, must_use_c=True):
        assert not y[WITHIN_BLANK].any()
        assert_matches(y, layer(x.astype(float)).astype("float32"))


def test_the_layers_of_a_dense_block_see_a_mark_in_any_of_their_inputs():
    s = Sketch()
    features = [s.input(), s.input()]
    for count in range(1, 4):
        joined = s.Concatenate(*features[:count], axis=1) if count > 1 else features[0]
        features.append(s(conv(32 * count), joined))
    net, clean = s.net(*features[2:]), noise(2, 1, 32, 48, 48)
    for marked in range(2):
        inputs = clean.copy()
        inputs[marked][HOLES["a value"]] = -1e9
        for _ in range(3):  # run, recorded and replayed
            for y, expected in zip(net(*inputs), net(*clean), strict=True):
                assert_within_reach(y, expected, HOLES["a value"], 2)


def test_ordinary_features_need_no_second_computation():
    layer, x = conv(32), np.maximum(noise(1, 32, 45, 47), 0) ** 2
    x *= np.geomspace(1, 1000, 47, dtype="float32")  # uneven as a whole, but in no tile
    net_of(layer)
    with mock.patch.object(uneven_tiles, "_taps", wraps=uneven_tiles._taps) as direct:
        layer(x)
        assert not direct.called
        x[..., 20, 20] *= 1000
        layer(x)
        assert direct.called


@st.composite
def uneven_cases(draw, kernel=(3, 3)):
    """A convolution without a bias, and an input with boxes that are scaled or replaced."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    outer = rng.integers(1, 4, draw(st.integers(0, 1))).tolist()
    kernel, step = (*outer, *kernel), 1 if outer else rng.choice([1, 1, 2]).item()
    padding = (rng.integers(0, 3, (len(kernel), 2)) * step).tolist()
    channels, filters = rng.choice([8, 19, 70]).item(), rng.choice([3, 32, 130]).item()
    make = planer.Conv3d if outer else planer.Conv2d
    layer = make(channels, filters, kernel, 1, padding=padding, dilation=step, bias=False)
    net = net_of(layer)
    sizes = [*[3] * len(outer), *rng.integers(5, 16, 2) * step]
    x = rng.standard_normal((rng.integers(1, 3), channels, *sizes), np.float32)
    for _ in range(3):
        box = [slice(*sorted(rng.choice(size + 1, 2, replace=False))) for size in sizes]
        if rng.random() < 0.6:
            with np.errstate(invalid="ignore"):
                x[(..., *box)] *= np.float32(rng.choice([0, 0, 1e-6, 1e6]))
        else:
            x[(0, rng.integers(channels), *box)] = rng.choice(MARKS[:-1])
    return net, layer, x


def assert_accurate_by_window(y, layer, x):
    mean = copy.copy(layer)
    mean.weight = np.full(layer.weight.shape, 1 / layer.weight[0].size)
    with np.errstate(all="ignore"):
        expected, size = layer(x.astype(float)), np.sqrt(mean(x.astype(float) ** 2))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    assert (abs(y[finite] - expected[finite]) <= 3e-3 * size[finite]).all()


@pytest.mark.parametrize("m", POINTS)
@settings(max_examples=12)
@given(uneven_cases(), st.data())
def test_every_numpy_tiling(m, case, data):
    net, layer, x = case
    heavy = data.draw(st.sampled_from([0, 10**9]))
    forced = {"_tile_size": lambda *_: m, "_HEAVY": heavy, "_HEAVY_ON_SMALL_MAP": heavy}
    with small_bands(data.draw), mock.patch.multiple(choice, **forced):
        results = [net(x) for _ in range(3)]  # run, recorded and replayed
    assert_accurate_by_window(results[0], layer, x)
    np.testing.assert_array_equal(results[0], results[2])


@pytest.mark.skipif(not HAS_NATIVE, reason="planer-native is not installed")
@pytest.mark.parametrize("index", range(6))
@settings(max_examples=15)
@given(st.data())
def test_every_native_tiling(index, data):
    from planer_native._lowering import winograd

    rank, _, taps = winograd.FORMS[index]
    net, layer, x = data.draw(uneven_cases((taps if rank == 2 else 2, taps)))
    either = st.sampled_from([0, 1 << 30])
    forced = mock.patch.multiple(
        winograd,
        choose=winograd.choose.__wrapped__,
        _forms=lambda windows: [index],
        _LEAST_GAIN=0,
        _MOST_SHARED_WEIGHTS=data.draw(either),
        _MOST_SHARED_INPUTS=data.draw(either),
        _OWN_WEIGHTS=0,
    )
    with in_c() as runs, forced:
        assert_accurate_by_window(net(x), layer, x)
    assert runs.called
