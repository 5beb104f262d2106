"""Spelled-out idioms become one layer, and their look-alikes do not."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import planer_layers_basic as layers
from planer import UnsupportedError, read_net
from planer_core import Graph
from planer_torch import torch2planer
from support.accuracy import assert_matches
from support.op_cases.parts import OTHER_SHAPE, SHAPE, Applied, as_module, ints, tokens, weights

pytestmark = pytest.mark.filterwarnings("ignore")


def shuffle(x):
    n, _, h, w = x.shape
    return x.view(n, 2, 2, h, w).transpose(1, 2).contiguous().view(n, -1, h, w)


def shuffle_and_swap_sides(x):
    n, c, h, w = x.shape
    return x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, w, h)


def shuffle_across_batch(x):
    n, _, h, w = x.shape
    return x.view(2, 2, n, h, w).transpose(1, 2).reshape(n, 4, h, w)


def padded(amounts, own=0, **options):
    conv = nn.Conv2d(4, 2, 3, 2, own)
    return Applied(lambda x, conv: conv(F.pad(x, amounts, **options)), conv)


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))


IDIOMS = {
    "silu": (lambda x: x.sigmoid() * x, layers.SiLU),
    "hard_swish": (lambda x: x * F.relu6(x + 3, inplace=True) / 6, layers.HardSwish),
    "hard_swish_gate": (lambda x: x * (F.hardtanh(3.0 + x, 0.0, 6.0) / 6.0), layers.HardSwish),
    "hard_swish_clamp": (lambda x: (x + 3).clamp(0, 6).mul(1 / 6).mul(x), layers.HardSwish),
    "hard_sigmoid": (lambda x: F.relu6(x + 3) / 6, layers.HardSigmoid),
    "hard_sigmoid_by_vector": (lambda x: F.relu6(x + torch.tensor([3.0])) / 6, layers.HardSigmoid),
    "mish": (lambda x: x * F.softplus(x).tanh(), layers.Mish),
    "gelu": (lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))), layers.GELU),
    "gelu_cdf": (lambda x: x * (0.5 * (torch.erf(x * 0.70710678) + 1)), layers.GELU),
    "gelu_tanh": (tanh_gelu, layers.GELU),
    "channel_shuffle": (shuffle, layers.ChannelShuffle),
    "flatten": (lambda x: x.view(x.size(0), -1), layers.Flatten),
    "padded_convolution": (padded((0, 1, 2, 3), own=1), layers.Conv2d),
    "constant_matrix": (
        Applied(lambda x, w: x.mT @ w, weights(9, 3)),
        layers.Permute,
        layers.Dense,
    ),
}
LOOK_ALIKES = {
    "gate_of_another_tensor": lambda x: x * x.flip(1).sigmoid(),
    "gate_used_again": lambda x: (lambda gate: x * gate + gate)(x.sigmoid()),
    "integer_silu": lambda x: (lambda i: i * i.sigmoid())(ints(x)),
    "offset_with_more_axes": lambda x: F.relu6(x + torch.full((1,) * 5, 3.0)) / 6,
    "offset_of_a_wider_type": lambda x: F.relu6(x + torch.tensor([3.0]).double()) / 6,
    "other_offset": lambda x: x * F.relu6(x + 2) / 6,
    "scaled_offset": lambda x: x * F.relu6(x.add(3, alpha=2)) / 6,
    "rounded_division": lambda x: (x * F.relu6(x + 3)).div(6, rounding_mode="floor"),
    "other_softplus": lambda x: x * F.softplus(x, beta=2).tanh(),
    "other_erf_scale": lambda x: 0.5 * x * (1 + torch.erf(x / 1.4)),
    "shuffle_and_swap_sides": shuffle_and_swap_sides,
    "shuffle_across_batch": shuffle_across_batch,
    "rows_from_another_axis": lambda x: x.view(x.size(2), -1),
    "rows_fixed_like_the_batch": lambda x: x.view(2, -1),
    "padding_with_ones": padded((1, 1, 1, 1), value=1.0),
    "reflected_padding": padded((1, 1, 1, 1), mode="reflect"),
    "cropping": padded((-1, 0, 0, -2), own=1),
    "padded_channels": Applied(
        lambda x, conv: conv(F.pad(x, (1, 1, 1, 1, 0, 1))), nn.Conv2d(5, 2, 3)
    ),
}


def converted(case, shapes, frontend="trace"):
    torch.manual_seed(0)
    model = as_module(case)
    net = torch2planer(model, None, torch.randn(SHAPE), frontend=frontend, verify=False)
    for x in map(torch.randn, shapes):
        assert_matches(net(3 * x.numpy()), model(3 * x))
    return net


@pytest.mark.parametrize("frontend", ["trace", "export"])
@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_becomes_one_layer(name, frontend):
    case, *kinds = IDIOMS[name]
    graph = converted(case, [SHAPE, (3, 4, 9, 11)], frontend).graph
    computing = Graph(graph.inputs, [node for node in graph.nodes if node.outputs], graph.outputs)
    assert [type(node.layer) for node in computing.pruned().nodes] == kinds


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike_keeps_its_meaning(name):
    converted(LOOK_ALIKES[name], [SHAPE, OTHER_SHAPE])


@pytest.mark.parametrize(
    ("part", "use"),
    [
        (weights(4, 50), lambda x, w: tokens(x) @ w),
        (nn.GRU(4, 9, bidirectional=True), lambda x, gru: gru(x[:, :, 0].mT)[0]),
        (nn.LSTMCell(4, 9), lambda x, cell: cell(x[..., 0, 0])[0]),
    ],
    ids=["matrix", "gru", "cell"],
)
def test_weights_used_twice_are_stored_once(part, use, tmp_path):
    model = Applied(lambda x, part: use(x, part) + use(-x, part), part).eval()
    x = torch.randn(SHAPE)
    torch2planer(model, tmp_path / "net", x, verify=False)
    assert_matches(read_net(tmp_path / "net")(x.numpy()), model(x))
    assert np.load(tmp_path / "net.npy").size < 1.2 * sum(p.numel() for p in model.parameters())


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "dropout_p=0.5"),
        (lambda x: F.rrelu(x, training=True), "random"),
        (lambda x: F.interpolate(x.abs().byte(), (5, 5), mode="bilinear"), "integer images"),
        (lambda x: torch.linalg.matrix_norm(x, 2), "singular values"),
        (lambda x: torch.cross(x[:, :3], x[:, 1:]), "give dim"),
        (lambda x: x.view(torch.int32), "aten::view"),
        (lambda x: torch.fft.fft(x), "results are real"),
        (lambda x: torch.fft.fft(x).exp().real, "complex numbers"),
    ],
)
def test_what_cannot_be_honoured_is_declined(case, reason):
    with pytest.raises(UnsupportedError, match=reason):
        torch2planer(as_module(case), None, torch.randn(SHAPE), verify=False)
