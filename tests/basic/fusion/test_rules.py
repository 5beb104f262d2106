"""Every fused layer equals its unfused graph, also where an inner value is used elsewhere."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from support.fusion import Sketch, check, fused_graph, kinds

C = 6
ELSEWHERE = st.lists(st.integers(0, 200), max_size=2)
SIZES = st.tuples(st.integers(1, 3), st.just(C), st.integers(1, 7), st.integers(1, 7))
ACTIVATIONS = [
    *(planer.ReLU(), planer.LeakyReLU(0.2), planer.LeakyReLU(-1.5), planer.LeakyReLU(0)),
    *(planer.Clip(-1, 0.5), planer.Clip(None, 1), planer.Sigmoid(), planer.Tanh(), planer.SiLU()),
    *(planer.GELU(), planer.GELU("tanh"), planer.HardSigmoid(0.3), planer.HardSwish()),
    *(planer.Mish(), planer.ELU(0.5, 2, 3), planer.Softplus(2, 1), planer.Neg()),
    *map(planer.Unary, ["abs", "erf", "sin", "cos", "square", "softsign"]),
]


def conv(s, x, kernel=3, channels=(C, C), **arguments):
    return s(planer.Conv2d(*channels, kernel, **arguments), x)


def squeeze_and_excite(s, x, spelling):
    if spelling == "convolutions":
        y = s.ReLU(s(planer.BatchNorm(2), conv(s, s.GlobalPool(x), 1, (C, 2))))
        return s.Mul(s.HardSigmoid(conv(s, y, 1, (2, C))), x)
    batch, _, height, width = s.sizes(x, 4)
    if spelling == "mean":
        y = s.Reduce(x, function="mean", axes=[2, -1])
    else:
        y = s.Reshape(s.AdaptivePool(x, size=1), shape=[batch, C])
    y = s.Sigmoid(s(planer.Dense(2, C), s.SiLU(s(planer.Dense(C, 2), y))))
    y = s.Reshape(y, shape=[batch, C, 1, 1])
    return s.Mul(x, y if spelling == "mean" else s.Expand(y, shape=[batch, C, height, width]))


def spelled_norm(s, x, axis, centred):
    def mean(y):
        return s.Reduce(y, function="mean", axes=axis, keepdims=True)

    if not centred:
        return s.Mul(x, s.Unary(s.Add(mean(s.Mul(x, x)), 0.1), function="rsqrt"))
    centre = mean(x)
    deviation = s.Unary(s.Add(mean(s.Pow(s.Sub(x, centre), 2.0)), 0.1), function="sqrt")
    return s.Div(s.Sub(x, centre), deviation)


def group_norm(s, x):
    y = s.Reshape(x, shape=[0, 2, -1], copy_zeros=True)
    y = s.Reshape(s.InstanceNorm(y, channels=None, eps=0.1, affine=False), shape=s.Size(x))
    return s.Add(s.Mul(y, s.noise(C, 1, 1)), s.noise(C, 1, 1))


def convnext(s, x):
    y = s(planer.LayerNorm(C, 0.1), s.Permute(conv(s, x, groups=C), axes=[0, 2, 3, 1]))
    y = s(planer.Dense(9, C), s.GELU(s(planer.Dense(C, 9), y)))
    return s.Add(s.Permute(s.Mul(s.noise(C), y), axes=[0, 3, 1, 2]), x)


def shuffle_unit(s, x):
    batch, _, height, width = s.sizes(x, 4)
    y = s.Reshape(s.Concatenate(x, s.ReLU(conv(s, x, 1))), shape=[batch, 2, C, height, width])
    y = s.Reshape(s.Permute(y, axes=[0, 2, 1, 3, 4]), shape=[batch, -1, height, width])
    return s.Sub(*s.Split(y, count=2, axis=1, outputs=2))


# Each keeps the shape, and comes with the layers that it should become.
BLOCKS = {
    "normalised convolution": (
        lambda s, x: s.ReLU(s.Add(x, s(planer.BatchNorm(C), conv(s, x, bias=False)))),
        {"FusedConv": 1},
    ),
    "learned affine steps": (
        lambda s, x: s.Add(
            s.Mul(s.HardSwish(s.Add(s.Mul(conv(s, x), [0.7]), [0.2])), [2.0]), [1.0]
        ),
        {"FusedConv": 1},
    ),
    "norm after activation": (
        lambda s, x: s(planer.BatchNorm(C), s(planer.PReLU(C), conv(s, x))),
        {"FusedConv": 1},
    ),
    "transposed groups": (
        lambda s, x: s(
            planer.BatchNorm(C), s(planer.ConvTranspose2d(C, C, 3, padding=1, groups=2), x)
        ),
        {"FusedConv": 1},
    ),
    "padded": (
        lambda s, x: conv(s, s.Pad(x, padding=[(0, 2), (1, 1)]), padding=0),
        {"FusedConv": 1},
    ),
    "mirrored": (
        lambda s, x: conv(s, s.Pad(x, padding=1, mode="edge"), padding=0),
        {"Pad": 1, "FusedConv": 1},
    ),
    "concatenated": (
        lambda s, x: conv(s, s.Concatenate(x, conv(s, x)), channels=(2 * C, C)),
        {"FusedConv": 2},
    ),
    "pre-activation": (
        lambda s, x: conv(s, s.ReLU(s(planer.BatchNorm(12), s.Concatenate(x, x))), 1, (12, C)),
        {"FusedElementwise": 1, "FusedConv": 1},
    ),
    "quick GELU": (lambda s, x: s.Mul(x, s.Sigmoid(s.Mul(1.702, x))), {"FusedElementwise": 1}),
    "gate": (lambda s, x: s.Add(x, squeeze_and_excite(s, x, "convolutions")), {"FusedGate": 1}),
    "dense gate": (lambda s, x: squeeze_and_excite(s, x, "mean"), {"FusedGate": 1}),
    "expanded gate": (lambda s, x: squeeze_and_excite(s, x, "expanded"), {"FusedGate": 1}),
    "channel norm": (lambda s, x: s.GELU(spelled_norm(s, x, 1, True)), {"FusedNorm": 1}),
    "RMS norm": (lambda s, x: spelled_norm(s, x, -1, False), {"FusedNorm": 1}),
    "group norm": (lambda s, x: s.SiLU(group_norm(s, x)), {"FusedNorm": 1}),
    "norm of a sum": (
        lambda s, x: s(planer.InstanceNorm(C, 0.1), s.Add(x, s.Flip(x, axes=1))),
        {"Flip": 1, "FusedNorm": 1},
    ),
    "ConvNeXt": (convnext, {"FusedConv": 3, "FusedNorm": 1}),
    "shuffle": (shuffle_unit, {"FusedConv": 1, "FusedShuffle": 1, "FusedElementwise": 1}),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_what_each_block_becomes(name):
    s, (build, expected) = Sketch(), BLOCKS[name]
    net = s.net(build(s, s.input(None, C, None, None)))
    assert kinds(check(net, s.noise(2, C, 5, 4))) == expected


class Hidden(planer.Layer):
    """Says nothing of its result's shape or type."""

    def forward(self, x):
        return x * 0.5


@pytest.mark.slow
@settings(max_examples=100)
@given(st.data(), st.lists(SIZES, min_size=1, max_size=2), ELSEWHERE, st.booleans())
def test_any_series_of_blocks_and_elementwise_layers(data, shapes, also, declared):
    s = Sketch()
    values = [s.input(None, C, None, None) if declared else s.input()]
    operators = [planer.Add(), planer.Sub(), planer.Mul(), planer.Binary("maximum")]
    for kind in data.draw(st.lists(st.sampled_from("bbbaaoooh"), min_size=1, max_size=6)):
        y = values[-1]
        if kind == "b":
            y = BLOCKS[data.draw(st.sampled_from(list(BLOCKS)))][0](s, y)
        elif kind == "o":
            constants = [1.5, [0.5], s.noise(C, 1, 1), s.noise(1, C, 1, 1), np.int64(2)]
            other = data.draw(st.sampled_from([*values, *constants, "pooled"]))
            other = s.GlobalPool(conv(s, y)) if isinstance(other, str) else other
            y = s(data.draw(st.sampled_from(operators)), *data.draw(st.permutations([y, other])))
        else:
            y = s(Hidden() if kind == "h" else data.draw(st.sampled_from(ACTIVATIONS)), y)
        values.append(y)
    net = s.net(values[-1], also=also)
    for shape in shapes:
        check(net, s.noise(*shape))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "uint8"])
def test_other_types_keep_their_own_arithmetic(dtype):
    s = Sketch()
    x = s.input(None, C, None, None, dtype=dtype)
    y = s.Add(s.Mul(s.Clip(x, low=1, high=90), 3), x)
    net = s.net(y, s.ReLU(s(planer.BatchNorm(C), conv(s, y))))
    graph = check(net, s.rng.uniform(0, 100, (1, C, 4, 4)).astype(dtype))
    fused = [node for node in graph.nodes if type(node.layer).__name__.startswith("Fused")]
    assert all(node.inputs[0].dtype == "float32" for node in fused)


@pytest.mark.parametrize(
    "constant", [np.ones((1,) * 5, "f4"), np.ones(1), np.ones((3, 1, 1, 1), "f4")]
)
def test_a_constant_may_add_axes_or_digits(constant):
    s = Sketch()
    check(s.net(s.Mul(conv(s, s.input(1, C, 3, C)), constant * 2)), s.noise(1, C, 3, C))


def test_a_constant_along_the_width_is_not_one_for_each_channel():
    s = Sketch()
    check(s.net(s.Mul(conv(s, s.input(1, C, C, C)), s.noise(C))), s.noise(1, C, C, C))


def test_division_stays_exact():
    s = Sketch()
    net = s.net(s.Unary(s.Div(s.input(None), 49.0), function="floor"))
    np.testing.assert_array_equal(net(np.arange(1000) * 49)[0], np.arange(1000))


def test_an_operand_that_is_larger_at_one_size_only():
    s = Sketch()
    x, other = s.input(1, C, None, None), s.input(1, C, None, None)
    net = s.net(s.Add(conv(s, x, stride=2), s.Maxpool(other, kernel=1, stride=2)))
    for side in 8, 2, 8:
        check(net, s.noise(1, C, side, side), s.noise(1, C, 8, 8))


def test_a_product_with_one_hot_rows_is_a_lookup():
    s = Sketch()
    x = s.Unsqueeze(s.input(None, None, dtype="int32"), axes=-1)
    rows = s.Cast(s.Compare(x, np.arange(5, dtype="int32"), relation="eq"), dtype="float32")
    graph = check(s.net(s.GELU(s(planer.Dense(5, 3), rows))), np.int32([[0, 4, 5], [-1, -9, 99]]))
    assert kinds(graph) == {"Clip": 1, "Gather": 1}


def test_an_error_names_the_layer_that_the_user_knows():
    rows = [("c", "conv", (3, 4, 3, 2)), ("sum", "add", None)]
    net = planer.Net().load_json(rows, [("x", ["c"], "y"), (["y", "x"], ["sum"], "z")])
    with pytest.raises(planer.LayerError, match="'sum'"):
        net(np.ones((1, 3, 8, 8)))


def test_weights_are_shared_and_the_same_at_every_size():
    s = Sketch()
    net = s.net(convnext(s, BLOCKS["normalised convolution"][0](s, s.input())))
    own = [layer.weight for layer in net.layers.values() if hasattr(layer, "weight")]
    graphs = [fused_graph(net, shape) for shape in [(1, C, 4, 4), (2, C, 5, 9)]]
    first, second = ([n.layer.arrays for n in g.nodes if n.outputs] for g in graphs)
    assert [list(map(id, arrays)) for arrays in first] == [
        list(map(id, arrays)) for arrays in second
    ]
    assert all(any(np.shares_memory(arrays[0], weight) for weight in own) for arrays in first)


def test_padding_may_be_all_that_a_convolution_gets():
    s = Sketch()
    padded = s.Pad(s.input(1, 2, None), padding=[[2, 1]])
    check(s.net(s(planer.Conv1d(2, 3, 3), padded)), s.noise(1, 2, 0))


def test_a_quantized_scalar_stays_one():
    s = Sketch()
    grid = np.uint8([128]), np.float32([0.1])
    y = s.Dequantize(s.Squeeze(s.Quantize(s.input(1, 1), *grid)), *grid)
    check(s.net(y), s.noise(1, 1))
