"""`frontend="auto"`, and a PyTorch that lacks what a front end needs."""

import math
import sys

import numpy as np
import pytest
import torch
from torch import nn

from planer import ConversionError, InputError, UnsupportedError
from planer_torch import conversion_report, torch2planer
from planer_torch.testing import check_converter
from support import torchscript
from support.conversion import SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap


def used(net):
    return conversion_report(net).frontend


@pytest.fixture
def never_exported(monkeypatch):
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: pytest.fail("export was tried"))


@pytest.fixture
def no_tracer(monkeypatch):
    for module, name in (torch.jit._trace, "trace"), (torch.jit._serialization, "load"):
        monkeypatch.delattr(module, name)
        monkeypatch.delattr(torch.jit, name, raising=False)


def test_an_ordinary_model_is_only_traced(never_exported):
    net = convert(nn.Conv2d(4, 2, 3))
    assert used(net) == "trace"
    assert "Front end:\n  trace" in str(conversion_report(net))


def test_what_the_tracer_cannot_capture_is_exported():
    model = Wrap(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    net = convert(model)
    assert used(net) == "export"
    for sign in 1, -1:
        x = sign * torch.rand(2, 4, 5, 6)
        np.testing.assert_allclose(net(x), x.sin() if sign > 0 else x.cos(), atol=1e-6)
    with pytest.raises(ConversionError, match="Try frontend='export'"):
        convert(model, frontend="trace")


def test_sizes_that_only_tracing_locks_are_free_by_export():
    model = Wrap(lambda x: x * min(x.shape[2], x.shape[3]) + torch.sym_float(x.shape[2]))
    assert "frontend='export'" in convert_with_warnings(model)[1]
    net = convert(model, frontend="export")
    assert used(net) == "export"
    assert_same(net, model)


def test_locked_sizes_are_no_reason_to_export(never_exported):
    net, told = convert_with_warnings(Wrap(lambda x: x * math.gcd(x.shape[2], 6)))
    assert used(net) == "trace"
    assert "must be 9" in told


def test_a_number_from_the_data_is_exported_with_a_warning_and_always_verified():
    model = Wrap(lambda x: x / x.max().item())
    net, told = convert_with_warnings(model, verify=False)
    assert "tracing refuses" in told
    assert conversion_report(net).checks
    assert_same(net, model)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


def rescaled(x):
    return x / 255 if not torch.compiler.is_exporting() and x.max() > 100 else x


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Wrap(rescaled), "depends on the input's data"),
        (Wrap(lambda x: torch.from_numpy(np.tanh(x.numpy()))), "depends on the input's data"),
        (Counting(), "keeps no state"),
        (Wrap(lambda x: x + 1 if sys.getsizeof(x.shape[0]) > 40 else x + 2), "traced"),
    ],
)
def test_a_refusal_for_safety_is_final(model, reason, never_exported):
    with pytest.raises(ConversionError, match=reason):
        convert(model)


def test_both_reasons_are_given_where_both_fail():
    with pytest.raises(UnsupportedError, match="(?s)input's data.*Export was tried as well"):
        convert(Wrap(lambda x: x if x.max().item() > 0 else -x))


def test_an_unknown_front_end_is_refused():
    with pytest.raises(InputError, match="'auto', 'trace' or 'export'"):
        convert(nn.ReLU(), frontend="script")


def test_without_the_tracer_a_module_is_exported(no_tracer):
    model = nn.Sequential(nn.Conv2d(4, 2, 3), nn.SiLU())
    net = convert(model)
    assert used(net) == "export"
    assert_same(net, model)
    assert "has no tracer" in convert_with_warnings(model, frontend="trace")[1]
    check_converter(model, torch.randn(SHAPE))


def test_without_the_tracer_a_torchscript_file_says_what_to_do(tmp_path, request):
    torchscript.trace(nn.ReLU(), torch.randn(SHAPE)).save(tmp_path / "model.pt")
    request.getfixturevalue("no_tracer")
    with pytest.raises(UnsupportedError, match="cannot read those.*pass the module"):
        torch2planer(tmp_path / "model.pt", None, torch.randn(SHAPE))


def test_a_missing_private_name_gives_the_tested_versions(monkeypatch):
    monkeypatch.delattr(torch._C, "_set_tracing_state")
    model = Wrap(lambda x: x * torch.tensor([x.shape[2], x.shape[3]]).sum())
    with pytest.raises(UnsupportedError, match="no torch._C._set_tracing_state.*2.9, 2.12"):
        convert(model, frontend="trace")
