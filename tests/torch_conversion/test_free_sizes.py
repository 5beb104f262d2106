"""Caches, casts and branches that skip an identity leave sizes free. Other branches do not."""

import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from planer import PlanerError, run_tiled
from planer_torch import conversion_report
from support.accuracy import assert_matches
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap

EVEN, ODD = (1, 4, 8, 12), (2, 4, 9, 7)
EVERY_WAY = EVEN, ODD, (1, 4, 8, 7), (3, 4, 5, 16)


def padded(x):
    h, w = x.shape[2:]
    pad_h, pad_w = (4 - h % 4) % 4, (4 - w % 4) % 4
    if pad_h or pad_w:
        x = F.pad(x, (0, pad_w, 0, pad_h), "reflect")
    return F.pixel_unshuffle(x, 4)


def padded_by_axis(x):
    if x.shape[2] % 2 == 1:
        x = F.pad(x, (0, 0, 0, x.shape[2] % 2))
    if x.shape[3] % 4:
        x = F.pad(x, (0, -x.shape[3] % 4))
    return x.flip(2, 3)


def cropped(x):
    h, w = x.shape[2:]
    pad_h, pad_w = -h % 4, -w % 4
    y = F.pad(x, (0, pad_w, 0, pad_h)).roll((1, 1), (2, 3))
    return x + (y[:, :, :h, :w] if pad_h > 0 or pad_w > 0 else y)


def resized(x):
    y = F.interpolate(F.max_pool2d(x, 2), scale_factor=2.0)
    if y.shape[2:] != x.shape[2:]:
        y = F.interpolate(y, x.shape[2:], mode="bilinear")
    return x + y


def expanded(x):
    positions = torch.arange(x.shape[3])[None]
    if x.shape[0] != positions.shape[0]:
        positions = positions.expand(x.shape[0], -1)
    return x.sum((1, 2)), positions


def ramp(n):
    return torch.arange(n).float().sqrt()


TABLE = ramp(12)
IDENTITIES = {
    "pad": padded,
    "pad_by_axis": padded_by_axis,
    "crop": cropped,
    "resize": resized,
    "expand": expanded,
    "precomputed": lambda x: x * (TABLE if x.shape[3] == 12 else ramp(x.shape[3])),
    "no_effect": lambda x: x + ((x.shape[2] > 8 and x is None and 1) or 0),
}


@pytest.mark.parametrize("example", [EVEN, ODD])
@pytest.mark.parametrize("name", IDENTITIES)
def test_a_branch_that_skips_an_identity_is_no_condition(name, example):
    model = Wrap(IDENTITIES[name])
    assert_same(convert(model, example, frontend="trace"), model, *EVERY_WAY)


def test_export_drops_the_guard_of_an_identity():
    model = Wrap(lambda x: (F.pad(x, (0, x.shape[1] % 2)) if x.shape[1] % 2 else x).cumsum(1))
    assert_same(convert(model, (2, 4), frontend="export"), model, (2, 4), (3, 7))


def pad_if(x, amounts, then=lambda y: y):
    return then(F.pad(x, amounts)) if x.shape[2] % 2 else x + 0


def flags(x):
    tall, wide = bool(x.shape[2] % 2), bool(x.shape[3] % 2)
    return x * 2 if tall and wide else x * 3


NO_IDENTITIES = {
    "pads_a_whole_step": lambda x: pad_if(x, (0, 0, 0, 2 - x.shape[2] % 2)),
    "pads_and_scales": lambda x: pad_if(x, (0, 0, 0, x.shape[2] % 2), lambda y: y * 1.000001),
    "same_on_samples": lambda x: x.clamp(max=100) if x.shape[2] % 2 else x + 0,
    "same_at_the_example": lambda x: x[:, :, :8] * 2 if x.shape[2] % 2 else x * 2,
    "other_table": lambda x: x * (TABLE + 1e-6 if x.shape[3] == 12 else ramp(x.shape[3])),
    "other_type": lambda x: x.long() * 1.0 if x.shape[2] % 2 else x.long(),
    "only_together": flags,
}


@pytest.mark.parametrize("name", NO_IDENTITIES)
def test_any_other_branch_stays_a_condition(name):
    model = Wrap(NO_IDENTITIES[name])
    net, told = convert_with_warnings(model, EVEN, frontend="trace")
    assert "test_free_sizes.py" in told
    assert_same(net, model, EVEN)
    with pytest.raises(PlanerError, match=r"breaks a condition|expected shape"):
        net(torch.randn(ODD))


def test_a_real_branch_keeps_its_condition_beside_an_identity():
    def both(x):
        y = padded(x)
        return y * 2 if x.shape[2] > 6 else y

    net, told = convert_with_warnings(Wrap(both), EVEN, frontend="trace")
    assert "x.shape[2] > 6" in told
    assert "pad_h" not in told
    assert_same(net, Wrap(both), EVEN, ODD)
    with pytest.raises(PlanerError, match="> 6"):
        net(torch.randn(1, 4, 5, 16))


def test_causal_attention_takes_one_token():
    model = Wrap(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=bool(x.size(2) > 1)))
    assert_same(convert(model, frontend="trace"), model, OTHER, (2, 4, 1, 5))


CASTS = {
    "int": lambda x: x.reshape(int(x.numel() / (x.shape[2] * x.shape[3])), -1),
    "float": lambda x: x / float(x.shape[2]),
    "numpy": lambda x: F.pad(x, (0, int(np.ceil(x.shape[3] / 5)) * 5 - x.shape[3])),
    "isinstance": lambda x: x * n if isinstance(n := int(x.shape[2]), int) else x,
}


@pytest.mark.parametrize("name", CASTS)
def test_a_cast_leaves_a_size_free(name):
    model, ceil = Wrap(CASTS[name]), np.ceil
    assert_same(convert(model, frontend="trace"), model)
    assert "int" not in globals()
    assert np.ceil is ceil


def test_code_that_can_tell_a_cast_size_from_an_int_gets_an_int():
    model = Wrap(lambda x: x * 2 if type(int(x.shape[2])) is int else x * 3)
    net, told = convert_with_warnings(model, frontend="trace", verify=False)
    assert "must be 9" in told
    assert_same(net, model, SHAPE)


def test_a_cast_size_that_becomes_text_is_a_condition():
    model = Wrap(lambda x: x * {"10 rows": 2}.get(f"{int(x.shape[2]) + 1} rows", 3))
    net, _ = convert_with_warnings(model, frontend="trace", verify=False)
    with pytest.raises(PlanerError, match="expected shape"):
        net(torch.randn(OTHER))
    assert_same(net, model, SHAPE)


@pytest.mark.parametrize("slots", [1, 128, None])
@pytest.mark.parametrize("warm", [False, True])
def test_an_lru_cache_neither_holds_sizes_nor_keeps_them(warm, slots):
    plan = functools.lru_cache(slots)(lambda shape: (shape[0], shape[1], shape[2] * shape[3]))
    model = Wrap(lambda x: x.reshape(plan(x.shape)) + x.reshape(plan(tuple(x.shape))).flip(2))
    if warm:
        model(torch.randn(SHAPE))
    net = convert(model, frontend="trace", verify=False)
    assert plan.cache_info().currsize == 0
    assert_same(net, model)


def test_export_leaves_no_placeholder_in_a_cache():
    table = functools.lru_cache(lambda n: torch.arange(n))
    model = Wrap(lambda x: x[..., :3] * table(3))
    assert_same(convert(model, frontend="export"), model)
    assert table(3).tolist() == [0, 1, 2]


@pytest.mark.parametrize("warm", [False, True])
def test_a_dict_of_sizes_locks_the_net_and_keeps_none(warm):
    seen = {}
    model = Wrap(lambda x: x * seen.setdefault(("ramp", x.shape[2:]), ramp(x.shape[3])))
    if warm:
        model(torch.randn(SHAPE))
    net, _ = convert_with_warnings(model, frontend="trace", verify=False)
    assert list(seen) == [("ramp", (9, 12))] * warm
    assert net.graph.inputs[0].shape == (None, None, 9, 12)
    assert_same(net, model, (2, 3, 9, 12))


def test_einops_leaves_sizes_free(frontend):
    einops = pytest.importorskip("einops")
    model = Wrap(lambda x: einops.rearrange(x, "b (g c) h w -> b (h w) c g", g=2))
    model(torch.randn(SHAPE))
    assert_same(convert_with_warnings(model, frontend=frontend)[0], model)


class Anchored(nn.Module):
    """Keeps its grid until the shape changes, as detectors do."""

    def __init__(self, offset):
        super().__init__()
        self.conv, self.shape, self.offset = nn.Conv2d(4, 2, 3, 2, 1), None, offset

    def forward(self, x):
        y = self.conv(x)
        if self.shape != y.shape:
            self.shape, self.grid = y.shape, ramp(y.shape[3]) + self.offset
        return y + self.grid


def test_a_grid_that_was_kept_from_an_earlier_call_is_made_again():
    model = Anchored(0.5)
    model(torch.randn(SHAPE))
    assert_same(convert(model, frontend="trace"), model)


def test_a_condition_is_worded_as_its_line_is():
    model = Anchored(0.5)
    model(torch.randn(SHAPE))
    model.offset = 1  # so that the kept grid is not the one that would be made
    cases = {
        model: "must be false",
        Wrap(lambda x: x * 2 if x.shape[3:] != (3,) else x): "must be true",
        Wrap(lambda x: x * 2 if x.shape[2:] == (9, 12) else x): "must be true",
        Wrap(lambda x: x * 2 if not x.shape[2] > 20 else x): "as it does for the example",
    }
    for module, ending in cases.items():
        net, _ = convert_with_warnings(module, frontend="trace", verify=False)
        [text] = conversion_report(net).conditions
        assert text.endswith(ending)


def scaled_by_its_sizes(x, conv):
    y = conv(x)
    return y * math.log(y.shape[2]) * math.log(y.shape[3])


def test_a_locked_net_declares_its_size_and_tiles_at_it():
    model = Wrap(lambda x, conv: F.pad(scaled_by_its_sizes(x, conv), (1,) * 4), nn.Conv2d(1, 1, 3))
    net, _ = convert_with_warnings(model, (1, 1, 32, 32), frontend="trace")
    assert net.graph.inputs[0].shape == (None, 1, 32, 32)
    x = torch.rand(1, 1, 96, 96)
    with torch.no_grad():
        corner = model(x[..., :32, :32])[..., :16, :16]
    with pytest.warns(UserWarning, match=r"only inputs of shape \(1, 1, 32, 32\)"):
        tiled = run_tiled(net, x.numpy(), tile=24, margin=4)
    assert_matches(tiled[..., :16, :16], corner)


def test_the_sizes_that_a_stride_rounds_to_the_example_are_all_taken():
    model = Wrap(scaled_by_its_sizes, nn.Conv2d(1, 1, 4, 4))
    net, _ = convert_with_warnings(model, (1, 1, 32, 32), frontend="trace")
    assert_same(net, model, (2, 1, 33, 35))


def test_a_write_to_a_slice_from_the_end_leaves_sizes_free(frontend):
    def banded(x):
        mask, start = x.new_zeros(x.shape[2:]), x.shape[2] - 3
        mask[-start:0] = 1
        mask[-start:] = 2
        return x + mask

    model = Wrap(banded)
    assert_same(convert_with_warnings(model, frontend=frontend)[0], model)


def test_a_range_of_sizes_is_no_lock():
    model = Wrap(lambda x: x * [2, 3][min(x.shape[2] // 20, 1)])
    net, _ = convert_with_warnings(model, frontend="trace")
    assert_same(net, model)


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_a_language_model_takes_one_token(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    inner = getattr(transformers, f"{family}Model")(
        getattr(transformers, f"{family}Config")(**sizes)
    )
    model = Wrap(lambda ids, inner: inner(ids, use_cache=False)[0], inner).eval()
    net, _ = convert_with_warnings(model, torch.randint(50, (1, 7)), frontend="trace")
    for shape in (1, 1), (3, 1), (2, 11):
        ids = torch.randint(50, shape)
        with torch.no_grad():
            assert_matches(net(ids.numpy()), model(ids))
