"""Convolutions are direct where Winograd's rounding would show, and nowhere else."""

import numpy as np
import pytest

import planer
from planer_core import Graph, Layer, Value
from planer_layers_basic.fused import FusedConv
from support.engines import on_each_engine
from support.fusion import Sketch, fused_graph

SHAPE = (1, 32, 56, 56)
SOBEL = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]]) / 8
SEEN = np.arange(32).reshape(32, 1, 1) > 0  # the filters ignore the first channel


def conv(s, x, weight=None, bias=False):
    y = s(layer := planer.Conv2d(32, 32, 3, bias=bias), x)
    if weight is not None:
        layer.weight = np.broadcast_to(weight, layer.weight.shape)
    layer.weight = layer.weight * SEEN
    return y


def marks(net):
    return [node.layer.direct for node in fused_graph(net, SHAPE).nodes if node.op == "conv"]


def with_hole(s):
    """The first channel has no hole, so that every tile is even."""
    x = s.noise(*SHAPE)
    x[:, 1:, 13:34, 17:39] = 0
    return x


@pytest.mark.parametrize(
    "weight",
    [
        np.float32(1),
        SOBEL,
        np.eye(32).reshape(32, 32, 1, 1) * np.pad([[0.3]], 1),
        np.random.default_rng(0).uniform(size=(32, 32, 3, 3)),
        np.random.default_rng(0).integers(-127, 128, (32, 32, 3, 3)),
    ],
    ids=["ones", "Sobel", "identity", "positive", "integers"],
)
def test_designed_weights_keep_zeros_exact(weight):
    s = Sketch()
    net = s.net(conv(s, s.input(), weight))
    assert marks(net) == [True]
    assert not net(with_hole(s))[0][..., 14:33, 18:38].any()


FOLLOWERS = {
    "comparison": lambda s, y: s.Compare(s.Unary(y, function="abs"), 0.0, relation="gt"),
    "root": lambda s, y: s.Unary(s.Reduce(s.Mul(y, y), function="sum", axes=1), function="sqrt"),
    "power": lambda s, y: s.Pow(s.ReLU(y), 0.25),
    "sign": lambda s, y: s.Unary(s.Maxpool(y, kernel=2), function="sign"),
    "divisor": lambda s, y: s.Div(s.inputs[0], s.Add(y, 1e-8)),
    "mask": lambda s, y: s.Cast(y, dtype="bool"),
    "logarithm": lambda s, y: s.Unary(s.Add(s.ReLU(y), 1e-12), function="log"),
}


@pytest.mark.parametrize("name", FOLLOWERS)
def test_an_abrupt_function_marks_back_to_the_last_bias(name):
    s = Sketch()
    y = conv(s, s.ReLU(conv(s, s.ReLU(conv(s, s.input(), bias=True)), bias=True)))
    assert marks(s.net(FOLLOWERS[name](s, y))) == [False, True, True]


def test_learned_weights_keep_the_holes_of_a_mask():
    s = Sketch()
    net = s.net(FOLLOWERS["comparison"](s, conv(s, s.input())))
    assert not net(with_hole(s))[0][..., 14:33, 18:38].any()


def test_an_ordinary_network_is_left_alone():
    s = Sketch()
    x = s.input()
    y = s.ReLU(s.Add(x, conv(s, s.SiLU(conv(s, x)))))
    y = s.Flatten(s.GlobalPool(s.UpSample(s.Div(y, 2.0), size=s.sizes(x, 4)[2:])))
    length = s.Unary(s.Reduce(s.Mul(y, y), function="sum", axes=1), function="sqrt")
    assert marks(s.net(s.Div(y, length))) == [False, False]


@pytest.mark.parametrize("function", ["ceil", "round", "exp"])
@pytest.mark.parametrize("in_next_segment", [False, True])
def test_an_encoder_is_direct_if_durations_are_rounded_from_it(function, in_next_segment):
    s = Sketch()
    hidden = s(planer.Conv1d(32, 32, 3), s.input())
    scores = s(planer.Dense(56, 56), s.Softmax(hidden))
    if in_next_segment:
        count = s.Cast(s.Reduce(scores, function="max"), dtype="int64")
        scores = s(planer.Dense(32, 2), s.Permute(s.UpSample(scores, size=[count]), axes=[0, 2, 1]))
    sound = s(planer.Conv1d(32, 32, 3), hidden)
    net = s.net(s.Unary(scores, function=function), sound)
    layers = [node.layer for node in fused_graph(net, SHAPE[:3]).nodes]
    assert next(x.direct for x in layers if type(x) is FusedConv) == (function != "exp")


def test_designed_weights_keep_zeros_exact_in_a_direct_call():
    layer = planer.Conv2d(32, 32, 3, bias=False)
    layer.weight = np.ones(layer.weight.shape) * SEEN
    assert not layer(with_hole(Sketch()))[..., 14:33, 18:38].any()


def branch(s, condition, x, then):
    inner = Sketch()
    taken = inner.builder.graph([given := Value()], (then(inner, given),))
    return s(planer.If(taken, Graph([given := Value()], [], (given,))), condition, x)


def sign(s, x):
    return s.Unary(x, function="sign")


class Same(Layer):
    def forward(self, x):
        return x


ACROSS = {
    "out of a branch": lambda s, x, go: sign(s, branch(s, go, x, conv)),
    "into a branch": lambda s, x, go: branch(s, go, conv(s, x), sign),
    "a stranger's layer": lambda s, x, go: sign(s, s(Same(), conv(s, x))),
}


@pytest.mark.parametrize("name", ACROSS)
def test_an_abrupt_function_is_seen_across_a_border(name):
    s = Sketch()
    net = s.net(ACROSS[name](s, s.input(), s.input(dtype="bool")))
    for (y,) in on_each_engine(net, with_hole(s), True):
        assert not y[..., 14:33, 18:38].any()
