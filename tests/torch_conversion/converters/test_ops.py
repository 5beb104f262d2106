"""Each converter against PyTorch: traced, exported, and decomposed to core ATen."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

from planer import read_net
from planer_torch import torch2planer
from support import torchscript
from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.op_cases import FAMILIES
from support.op_cases.parts import OTHER_SHAPE, SHAPE, as_module
from support.op_cases.rare import RARE

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = {name: case for family in FAMILIES.values() for name, case in family.items()} | RARE
# PyTorch cannot export these.
ONLY_TRACED = {"shape_as_tensor"} | ({"quantile"} if torch.__version__ < "2.12" else set())
# Exporting for free sizes is slow, so it is kept to the cases that compute with their sizes.
WITH_SIZES = [
    "conv_group_for_each_sample",
    "resize_like",
    "pad_to_multiple",
    "clamp_by_size",
    "by_sizes",
    "unflatten",
    "arange",
    "slices",
]


class Together(nn.Module):
    """The results of several cases by name, so that one export serves them all."""

    def __init__(self, names):
        super().__init__()
        self.names = [name for name in names if name not in ONLY_TRACED]
        self.cases = nn.ModuleList(as_module(CASES[name]) for name in self.names)

    def forward(self, x):
        return {n: tree_leaves(case(x)) for n, case in zip(self.names, self.cases, strict=True)}


def sample(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def check(net, model, x):
    with torch.no_grad():
        expected = model(x)
    results = net(x.numpy())
    assert list(results) == list(expected)
    for name in expected:
        try:
            assert_matches(results[name], expected[name])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error


def test_case_names_are_unique():
    assert len(CASES) == sum(map(len, FAMILIES.values())) + len(RARE)


@pytest.mark.parametrize("name", CASES)
def test_traced_and_saved_at_two_sizes(name, tmp_path):
    model = as_module(CASES[name])
    torch2planer(model, tmp_path / "net", sample(SHAPE, 0), verify=False)
    net = read_net(tmp_path / "net")
    for x in sample(SHAPE, 1), sample(OTHER_SHAPE, 2):
        with torch.no_grad():
            expected = model(x)
        for found in on_each_engine(net, x.numpy()):
            assert_matches(found, expected)


@functools.cache
def exported(family):
    model = Together(FAMILIES[family]).eval()
    return model, torch.export.export(model, (sample(SHAPE, 0),))


@pytest.mark.parametrize("decomposed", [False, True], ids=["exported", "core_aten"])
@pytest.mark.parametrize("family", FAMILIES)
def test_exported_program(family, decomposed):
    model, program = exported(family)
    program = program.run_decompositions() if decomposed else program
    if decomposed and family == "recurrent" and torch.__version__ < "2.13":
        model = program.module()  # PyTorch's own decomposition gives an LSTM's states an extra axis
    check(torch2planer(program, None, verify=False), model, sample(SHAPE, 1))


def test_exported_sizes_stay_free():
    model = Together(WITH_SIZES).eval()
    net = torch2planer(model, None, sample(SHAPE, 0), frontend="export", verify=False)
    check(net, model, sample(OTHER_SHAPE, 1))


def test_decomposed_sizes_stay_free():
    model = Together(["instance_norm", "group_norm", "linear", "bilinear"]).eval()
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    program = torch.export.export(model, (sample(SHAPE, 0),), dynamic_shapes=(free,))
    net = torch2planer(program.run_decompositions(), None, verify=False)
    check(net, model, sample(OTHER_SHAPE, 1))


@pytest.mark.parametrize("name", ["self_attention", "encoder", "encoder_masked"])
def test_fused_attention_of_a_module_traced_elsewhere(name):
    model, x = as_module(CASES[name]), sample(OTHER_SHAPE, 1)
    with torch.no_grad():
        traced = torchscript.trace(model, sample(SHAPE, 0), check_trace=False)
        fused = "_native_multi_head_attention|_transformer_encoder_layer_fwd"
        assert re.search(fused, str(traced.inlined_graph))
        assert_matches(torch2planer(traced, None, x, verify=False)(x.numpy()), model(x))


class Resizing(nn.Module):
    def forward(self, x):
        small = F.interpolate(x, scale_factor=0.6, mode="bicubic", recompute_scale_factor=True)
        large = F.interpolate(small, [x.size(2), x.size(3)], mode="bilinear", align_corners=True)
        return F.adaptive_avg_pool2d(F.normalize(large), [2, 3]), F.interpolate(x, 7)


def test_scripted_module():
    net = torch2planer(torchscript.script(Resizing()), None, sample(SHAPE, 0), verify=False)
    x = sample(OTHER_SHAPE, 1)
    assert_matches(net(x.numpy()), Resizing()(x))
