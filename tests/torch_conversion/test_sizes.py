"""Sizes stay dynamic, and whatever becomes a Python value is checked or refused."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from planer import InputError, PlanerError, UnsupportedError
from support.accuracy import assert_matches
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap


def checked(x):
    torch._check(x.shape[2] > 0)
    torch._assert(x.dim() == 4, f"{x.shape[2]} rows of {x.shape}")
    print(x.shape, x.max().item())
    return x + 1


DYNAMIC = {
    "arithmetic": lambda x: x * (x.shape[2] // 2 - x.shape[3] % 5) + 7 / x.shape[2],
    "power": lambda x: x * x.shape[3] ** -0.5 + (3 - x.shape[2]),
    "count": lambda x: x.sum() / x.numel() * torch.numel(x),
    "tensor_of_sizes": lambda x: x[..., :2] * torch.tensor([x.shape[3], x.shape[2]]),
    "range": lambda x: x + torch.arange(x.shape[3]) / x.shape[3],
    "slices": lambda x: x[:, :, x.shape[2] // 2 :, x.shape[3] - 1],
    "ceil": lambda x: x[:, :, : math.ceil(x.shape[2] / 4), : math.floor(x.shape[3] * 0.7)],
    "round": lambda x: x * round(x.shape[2] / 4) + math.trunc(-x.shape[3] / 5),
    "last_row": lambda x: (y := x[:, :, ::2].cumsum(2)) / (y[:, :, -1:].abs() + y[:, :, :1].exp()),
    "channels_last": lambda x: F.adaptive_avg_pool2d(
        x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), 1
    ),
    "narrow": lambda x: x.narrow(2, -x.shape[2] + 1, x.shape[2] - 2),
    "split": lambda x: x.split(x.shape[2] - 2, 2)[1],
    "roll": lambda x: x.roll(x.shape[2] // 2, 2),
    "kernel": lambda x: F.avg_pool2d(x, x.shape[2:]) + F.max_pool2d(x, (x.size(2), x.size(3))),
    "pad": lambda x: F.pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8)),
    "fill": lambda x: torch.full((x.shape[0], 1, 1, 1), x.shape[2]) + x.clamp(max=x.shape[3] / 20),
    "like": lambda x: x.mean(1, True).expand_as(x).flatten(1).view_as(x),
    "size_returned": lambda x: (x + 1, x.shape[2] * 2),
    "data_attribute": lambda x: x.data * 2,
    "scalar_from_data": lambda x: x.clamp(max=x.mean()) + x[0, 0, 0, 0],
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_follows_the_input_size(name, frontend):
    model = Wrap(DYNAMIC[name])
    assert_same(convert(model, frontend=frontend), model)


def test_a_size_that_only_export_fixes_is_told():
    model = Wrap(lambda x: x.new_tensor([[x.shape[3], 1], [2.5, x.shape[2]]]) + x.mean())
    assert_same(convert(model), model)
    assert "which PyTorch takes" in convert_with_warnings(model, frontend="export")[1]


@pytest.mark.parametrize("mode", ["nearest", "area"])
def test_sizes_round_as_in_python(mode):
    def resize(x):
        return F.interpolate(x, scale_factor=0.58, mode=mode, recompute_scale_factor=True)

    assert int(50 * 0.58) != int(np.float32(50) * np.float32(0.58))
    assert_same(convert(Wrap(resize)), Wrap(resize), (1, 1, 50, 100))


def test_a_scale_may_follow_from_sizes():
    model = Wrap(lambda x: F.interpolate(x, None, (18 / x.shape[2], x.shape[2] / 4), "bilinear"))
    assert_same(convert(model), model)


def test_a_size_reaches_the_argument_that_it_was_given_for():
    model = Wrap(
        lambda x, down, up: up(down(x), output_size=x.shape[2:]),
        nn.Conv2d(4, 2, 3, 2, 1),
        nn.ConvTranspose2d(2, 4, 3, 2, 1),
    )
    assert_same(convert_with_warnings(model, (1, 4, 8, 12))[0], model)


def test_a_quotient_is_not_a_product_with_the_reciprocal():
    model = Wrap(lambda x: x.new_zeros(1) + torch.arange(49 / x.shape[3]).sum() + x.sum())
    assert_same(convert(model), model, (1, 1, 1, 49), (1, 1, 1, 7))


def test_formatting_a_size_does_not_pin_it():
    assert_same(convert_with_warnings(Wrap(checked))[0], Wrap(checked))


PINNED = {
    "int": lambda x: x * int(x.shape[2]),
    "float": lambda x: x / math.sqrt(x.shape[2]),
    "range": lambda x: sum(x[:, :, row] for row in range(x.shape[2])),
    "len": lambda x: x * len(x[0, 0]),
    "iteration": lambda x: sum(row * n for n, row in enumerate(x[0, 0])),
    "list_index": lambda x: x * list(range(20))[x.shape[2]],
    "index_list": lambda x: x[:, :, [x.shape[2] - 1, 0]],
    "numpy": lambda x: x / float(np.prod(x.shape[2:])),
    "shape_count": lambda x: x / x.shape[2:].numel(),
    "stride": lambda x: x * x.stride(1),
    "min": lambda x: x * min(x.shape[2], x.shape[3]),
    "equal_shapes": lambda x: x * (2 if x.shape[2:] == (9, 12) else 3),
    "tolist": lambda x: x * torch.arange(x.shape[2]).tolist()[-1],
    "pieces": lambda x: torch.stack([piece.sum() for piece in x.split(5, 2)]),
    "squeeze": lambda x: x.mean((2, 3), keepdim=True).squeeze(),
    "batch_of_one": lambda x: x * 2 if x.shape[0] == 1 else x * 3,
}


STAY_FREE = {("int", "trace"), ("min", "export")}


@pytest.mark.parametrize("name", PINNED)
def test_a_size_in_python_is_pinned_with_a_warning_unless_it_stays_free(name, frontend):
    model = Wrap(PINNED[name])
    net, told = convert_with_warnings(model, frontend=frontend, verify=name != "pieces")
    assert_same(net, model, SHAPE)
    assert bool(told) == ((name, frontend) not in STAY_FREE)
    if (name, frontend) in STAY_FREE:
        assert_same(net, model, OTHER)
    else:
        with pytest.raises(PlanerError, match=r"breaks a condition|expected shape"):
            net(torch.randn(OTHER))


def test_a_branch_for_batch_one_is_kept_in_mind_from_a_larger_batch(frontend):
    net, told = convert_with_warnings(Wrap(PINNED["batch_of_one"]), OTHER, frontend=frontend)
    assert "test_sizes.py" in told
    with pytest.raises(PlanerError, match="breaks a condition"):
        net(torch.randn(SHAPE))


def test_a_size_as_a_key_is_noticed():
    model = Wrap(lambda x: x * {14: 2}.get(x.shape[2], 3))
    net, told = convert_with_warnings(model, verify=False)
    assert "must be 9" in told
    with pytest.raises(InputError):
        net(torch.randn(OTHER))


def test_sequences_keep_their_length_and_batch_free(frontend):
    lstm = nn.LSTM(12, 4, bidirectional=True, batch_first=True)
    attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = Wrap(lambda x, a, b, c: c(b(a(x)[0]))[0], lstm, attention, nn.GRU(8, 3)).eval()
    net = convert(model, (1, 9, 12), frontend=frontend)
    assert net.graph.inputs[0].shape == (None, None, 12)
    assert_same(net, model, (1, 1, 12), (3, 14, 12))


FROM_DATA = {
    "item": lambda x: x / x.max().item(),
    "float": lambda x: x / float(x.max()),
    "int": lambda x: x[:, : int(x.argmax()) % 3 + 1],
    "tolist": lambda x: x * x.flatten()[:2].tolist()[0],
    "numpy": lambda x: torch.from_numpy(np.tanh(x.numpy())),
    "asarray": lambda x: x * float(np.asarray(x).max()),
    "equal": lambda x: x + torch.equal(x, x.abs()),
    "allclose": lambda x: x + torch.allclose(x, x.abs()),
    "subclass": lambda x: x.as_subclass(torch.Tensor) + x[:, :1]._base,
    "legacy": lambda x: x * torch.FloatTensor([x.max()]) + torch.autograd.Variable(x),
    "contains": lambda x: x + (0 in x),
    "count": lambda x: x * 2 if len(x[x > 9]) else x,
    "loop": lambda x: sum(x for _ in range((x > 9).sum() + 1)),
}


FOLLOWED = {("subclass", "trace"), ("item", "export"), ("tolist", "export")}
BEYOND_EXPORT = {"numpy", "asarray", "equal", "allclose", "subclass", "legacy"}


@pytest.mark.parametrize("name", FROM_DATA)
def test_data_in_python_is_refused_unless_the_front_end_can_follow_it(name, frontend):
    model = Wrap(FROM_DATA[name])
    if (name, frontend) in FOLLOWED:
        net, _ = convert_with_warnings(model, frontend=frontend, verify=False)
        for x in torch.rand(SHAPE), torch.randn(SHAPE) * 9, torch.randn(OTHER).round():
            assert_matches(net(x), model(x))
    else:
        fails = frontend == "export" and name in BEYOND_EXPORT
        cause = "could not be captured" if fails else "depends on the input's data"
        with pytest.raises(PlanerError, match=cause):
            convert_with_warnings(model, frontend=frontend, verify=False)


def test_an_assertion_on_data_is_checked_at_run_time():
    def guarded(x):
        assert x.max() < 100
        return x + 1

    net, _ = convert_with_warnings(Wrap(guarded))
    assert_same(net, Wrap(guarded))
    with pytest.raises(PlanerError, match="x.max"):
        net(np.full(SHAPE, 200))


def test_weights_may_become_python_values():
    model = Wrap(lambda x, conv: conv(x) * conv.bias.sum().item(), nn.Conv2d(4, 2, 1))
    assert_same(convert(model), model)


def test_a_fixed_size_may_become_a_python_value(frontend):
    def scaled(x, conv):
        y = conv(x)
        return y / math.sqrt(y.shape[1]) if y.shape[1] == 6 else y

    model = Wrap(scaled, nn.Conv2d(4, 6, 1))
    assert_same(convert(model, frontend=frontend), model)


def test_a_size_that_only_looks_fixed_is_not_folded(frontend):
    model = Wrap(lambda x: x[:, :, :7].sum(2) / x[:, :, :7].shape[2])
    assert_same(convert(model, frontend=frontend), model, SHAPE, (1, 4, 5, 5))


def test_inputs_keep_their_names_and_fix_only_the_channels(frontend):
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(4, 2, 3, padding=1)

        def forward(self, image, mask):
            return self.conv(image * 2) * mask

    net = convert(Two(), [torch.randn(SHAPE), torch.rand(1, 2, 9, 12) > 0.5], frontend=frontend)
    assert [(v.name, v.shape, v.dtype.name) for v in net.graph.inputs] == [
        ("image", (None, 4, None, None), "float32"),
        ("mask", (None, 2, None, None), "bool"),
    ]


def test_an_asserted_size_becomes_the_declared_shape(frontend):
    def fixed(x):
        torch._assert(x.shape[2] == 9, "nine rows")
        return x + 1

    net, told = convert_with_warnings(Wrap(fixed), frontend=frontend)
    assert "test_sizes.py" in told
    assert_same(net, Wrap(fixed), (2, 4, 9, 5))
    with pytest.raises(InputError, match=r"expected shape \(any, any, 9, any\)"):
        net(torch.randn(OTHER))


def test_constants_are_folded_and_shared_weights_stored_once(frontend, tmp_path):
    def twice(x, conv):
        return conv(conv(x)) * torch.special.erfinv(torch.linspace(0, 0.9, 4)).view(4, 1, 1)

    model = Wrap(twice, nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, padding=1)))
    assert_same(convert(model, frontend=frontend), model)
    model = Wrap(twice, nn.Conv2d(4, 4, 3, padding=1))
    convert(model, path=tmp_path / "net", frontend=frontend)
    assert np.load(tmp_path / "net.npy").size < 2 * model.parts[0].weight.numel()


def test_random_numbers_are_not_baked_in(frontend):
    with pytest.raises(UnsupportedError, match="aten::rand"):
        convert(Wrap(lambda x: x + torch.rand(1)), frontend=frontend, verify=False)


def test_a_part_of_a_line_is_not_taken_for_the_whole():
    def forward(x, is_causal=False):
        is_causal = x.shape[2] > 1 and is_causal
        return F.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

    told = convert_with_warnings(Wrap(forward))[1]
    assert "must come out as it does for the example" in told
    assert "must be true" not in told
