"""Messages and assertions are known by what the code does, not by how its source reads."""

import logging
import warnings

import pytest
import torch
from torch import nn

from planer import PlanerError, UnsupportedError
from support.conversion import SHAPE, assert_same, convert, convert_with_warnings


def model_of(*lines):
    """A model without a source file, as one typed at a prompt is."""
    scope = {"journal": logging.getLogger("model"), "say": print, "warnings": warnings}
    scope |= {"torch": torch, "logging": logging, "log": Memory()}
    exec("def forward(self, x):\n " + "\n ".join(lines), scope)
    return type("Typed", (nn.Module,), {"forward": scope["forward"]})()


class Memory:
    def keep(self, value):
        self.value = value


@pytest.mark.parametrize(
    "message",
    [
        "print(x.shape, x.max().item())",
        "say('top',\n  float(x.max()), sep='; ')",
        "journal.info('top %s', x.max().item())",
        "logging.debug('%s rows', int(x.shape[2]))",
        "warnings.warn(str(x.shape))",
        "for _ in range(2): print(x.mean().item())",
    ],
)
def test_a_message_holds_nothing_fixed(message):
    model = model_of(message, "return x + 1")
    net, told = convert_with_warnings(model, frontend="trace")
    assert not told
    assert_same(net, model)


@pytest.mark.parametrize(
    "lines",
    [
        ("log.keep(x.max().item())", "return x + log.value"),
        ("print = log.keep", "print(x.max().item())", "return x + log.value"),
        ("print(top := x.max().item())", "return x + top"),
        ("assert x.max() > 100 or x.min() < 0", "return x"),
    ],
)
def test_what_only_reads_like_one_is_refused(lines):
    with pytest.raises(UnsupportedError, match="depends on the input's data"):
        convert(model_of(*lines), frontend="trace", verify=False)


@pytest.mark.parametrize(
    "check",
    [
        "assert x.max() < 100, 'too bright or too large'",
        "assert (\n  x.min() > -100 and not (x > 100).any()\n )",
        "if x.max() >= 100: raise ValueError('too bright')",
        "torch._assert(x.max() < 100, 'too bright')",
    ],
)
def test_an_assertion_on_the_data_is_checked_on_each_call(check):
    model = model_of(check, "return x + 1")
    net = convert_with_warnings(model, frontend="trace")[0]
    assert_same(net, model)
    with pytest.raises(PlanerError, match="breaks a condition"):
        net(torch.full(SHAPE, 200.0))
