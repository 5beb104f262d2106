"""Branches on a size of 0 or 1: at each size, the net is right or refuses."""

import contextlib

import pytest
import torch
from torch import nn

from planer_core import InputError, LayerError
from support.accuracy import assert_matches
from support.conversion import convert, convert_with_warnings


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, past):
        return self.function(x, past)


BRANCHES = {
    "empty": lambda x, p: x + 1 if p.numel() == 0 else x + p.sum(0),
    "truth": lambda x, p: x + p.sum(0) if len(p) else -x,
    "in shape": lambda x, p: -x if 0 in p.shape else x + p.sum(0),
    "positive": lambda x, p: x + p.sum(0) if p.shape[0] + p.shape[1] > p.shape[1] else -x,
    "at least one": lambda x, p: x + p.sum(0) / max(p.shape[0], 1) if p.shape[0] else -x,
    "one": lambda x, p: x * 2 if p.shape[0] == 1 else x + p.sum(0),
    "more than one": lambda x, p: x * p.shape[0] if p.shape[0] > 1 else x,
    "rows": lambda x, p: sum(p.unbind(0), x),
    "pieces": lambda x, p: sum((piece.sum(0) + 1 for piece in p.split(2)), x),
    "chunks": lambda x, p: sum((piece.sum(0) + 1 for piece in p.chunk(2)), x),
}


# With an empty example, export cannot capture the others at all.
CASES = [("trace", name, example) for name in BRANCHES for example in (0, 1, 3)]
CASES += [("export", name, example) for name in BRANCHES for example in (1, 3)]
CASES += [("export", name, 0) for name in ("empty", "in shape", "one", "more than one")]


@pytest.mark.parametrize(("frontend", "name", "example"), CASES)
def test_the_other_side_is_right_or_refused(name, example, frontend):
    model, x = Step(BRANCHES[name]), torch.randn(2, 4)
    inputs = x, torch.randn(example, 4)
    net, _ = convert_with_warnings(model, inputs, frontend=frontend, verify=False)
    assert_matches(net(*inputs), model(*inputs))
    for length in range(5):
        past = torch.randn(length, 4)
        with contextlib.suppress(InputError, LayerError):
            assert_matches(net(x, past), model(x, past))


@pytest.mark.parametrize("example", [0, 3])
def test_a_branch_that_only_skips_an_empty_past_leaves_no_condition(example, frontend):
    model = Step(lambda x, p: (torch.cat([p, x]) if p.shape[0] > 0 else x).cumsum(0))
    x = torch.randn(2, 4)
    net = convert(model, (x, torch.randn(example, 4)), frontend=frontend)
    for past in torch.randn(0, 4), torch.randn(5, 4):
        assert_matches(net(x, past), model(x, past))
