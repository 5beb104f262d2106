"""Casts to half precision and autocast, inside a model."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.accuracy import assert_matches
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap

CASTS = {
    "half": (torch.float16, lambda x: x.half()),
    "to": (torch.float16, lambda x: x.to("cpu", torch.float16)),
    "old_type": (torch.float16, lambda x: x.type(torch.HalfTensor)),
    "keyword": (torch.bfloat16, lambda x: x.to(dtype=torch.bfloat16)),
    "back_again": (torch.bfloat16, lambda x: x.float().softmax(1).bfloat16()),
    "double": (torch.float64, lambda x: x.double() + torch.zeros(1, dtype=torch.float64)),
}


@pytest.mark.parametrize("name", CASTS)
def test_a_cast_to_the_type_of_the_weights_gives_float32(name, frontend):
    dtype, cast = CASTS[name]
    model = Wrap(lambda x, conv: conv(cast(x)).float(), nn.Conv2d(4, 2, 3).to(dtype))
    net = convert(model, frontend=frontend)
    assert_same(net, model, limit=2e-2)
    assert model.parts[0].weight.dtype == dtype
    x, conv = torch.randn(OTHER), copy.deepcopy(model.parts[0]).float()
    assert_matches(net(x), conv(x.softmax(1) if name == "back_again" else x))


def test_a_float32_model_keeps_its_own_rounding(frontend):
    model = Wrap(lambda x, conv: conv(x - x.half().float()), nn.Conv2d(4, 2, 1, bias=False))
    assert_same(convert(model, frontend=frontend), model)


def mixed(x, conv):
    with torch.autocast("cpu"):
        return conv(x).float()


@pytest.mark.parametrize("forward", [mixed, torch.autocast("cpu", torch.float16)(mixed)])
def test_autocast_is_left_out(forward, frontend):
    model = Wrap(forward, nn.Conv2d(4, 2, 3))
    assert_same(convert(model, frontend=frontend), model.parts[0])
    with torch.autocast("cpu"):
        assert model.parts[0](torch.randn(SHAPE)).dtype == torch.bfloat16


def test_autocast_in_a_program_that_was_exported_elsewhere():
    model = Wrap(mixed, nn.Conv2d(4, 2, 3))
    program = torch.export.export(model, (torch.randn(SHAPE),))
    assert_same(convert_with_warnings(program, None)[0], model.parts[0], SHAPE)


HALF_SIZES = {
    "tensor": lambda x: x * (torch.tensor(x.shape[1]).half() * 2 - 4090).float(),
    "with_dtype": lambda x: x * (torch.tensor([x.shape[1]], dtype=torch.half) - 2040).float(),
    "filled": lambda x: x * (torch.full((1,), x.shape[1], dtype=torch.half) - 2040).float(),
    "positions": lambda x: x + (torch.arange(x.shape[1]).half() % 8).float(),
    "factor": lambda x: x * (torch.ones(1, dtype=torch.half) * 3 * x.shape[1] - 6140).float(),
    "divisor": lambda x: x * (torch.ones(1, dtype=torch.half) * 3 / x.shape[1]).float(),
    "length": lambda x: F.pad(x, (0, 9))[:, : torch.tensor(x.shape[1]).half().long()],
}


@pytest.mark.parametrize("name", HALF_SIZES)
def test_a_size_in_float16_rounds_as_in_pytorch(name):
    model = Wrap(HALF_SIZES[name])
    assert_same(convert(model, (1, 12)), model, (1, 2049), (2, 2051))


@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 1, 4), (2, 3, 4)])
def test_a_spelled_out_layer_norm_with_a_gain_that_broadcasts(shape, frontend):
    gain, bias = torch.randn(2, 3, 4)

    def norm(x):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * gain + bias + x

    assert_same(convert_with_warnings(Wrap(norm), shape, frontend=frontend)[0], Wrap(norm), shape)
