"""Models from PyTorch's quantisation tools, and other kinds of tensor that a net lacks."""

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from planer_core import UnsupportedError
from support.accuracy import assert_matches
from support.conversion import convert

tools = pytest.importorskip("torch.ao.quantization")
pytestmark = pytest.mark.filterwarnings("ignore")


def trained_with_fake_quantization():
    model = nn.Sequential(tools.QuantStub(), nn.Conv2d(3, 4, 1), tools.DeQuantStub())
    model.qconfig = tools.get_default_qat_qconfig("x86")
    tools.prepare_qat(model, inplace=True)
    model(x := torch.randn(2, 3, 4, 4))
    return model.eval(), x


@pytest.mark.parametrize("rounds", [True, False])
def test_fused_fake_quantization_with_its_observers_off(rounds, frontend):
    model, x = trained_with_fake_quantization()
    model.apply(tools.disable_observer)
    model.apply(tools.enable_fake_quant if rounds else tools.disable_fake_quant)
    net = convert(model, x, frontend=frontend)
    assert_matches(net(2 * x), model(2 * x).detach())


def test_observers_that_are_on_are_refused():
    with pytest.raises(UnsupportedError, match="keeps no state"):
        convert(*trained_with_fake_quantization())


@pytest.mark.skipif(torch.backends.quantized.engine == "none", reason="no quantised kernels")
@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_quantized_module_is_named_as_the_cause(kind):
    model, x = trained_with_fake_quantization()
    if kind == "static":
        model = tools.convert(model)
    else:
        model = tools.quantize_dynamic(nn.Sequential(nn.Linear(4, 2)))
    with pytest.raises(UnsupportedError, match=r"^module '0' \(\w+\) is quantised"):
        convert(model, x)


def test_packed_sequences_are_named_as_the_cause():
    class Tagger(nn.LSTM):
        def forward(self, x, lengths):
            packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
            return rnn.pad_packed_sequence(super().forward(packed)[0])[0]

    with pytest.raises(UnsupportedError, match="^the top module uses packed sequences"):
        convert(Tagger(4, 3), (torch.randn(5, 2, 4), torch.tensor([5, 3])))
