"""Writes in place keep their meaning, also through views and slices."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from planer import UnsupportedError
from support.conversion import assert_same, convert
from support.conversion_cases import Wrap


def view_taken_before_the_write(x):
    y = x + 1
    early, kept = y[:, 1:3].transpose(2, 3), y.clone()
    y.mul_(2)
    y[:, 2] = 7
    return early, kept


def reshape_that_copies(x):
    y = x + 1
    y.transpose(2, 3).reshape(-1).zero_()
    y.permute(0, 2, 3, 1).contiguous().add_(1)
    return y


def aliases(x):
    y = x + 1
    y.detach().mul_(2)
    y.contiguous().float().sub_(3)
    y.data.add_(x)
    return y


def pieces(x):
    y = x + 1
    first, second = y.chunk(2, 1)
    second.sigmoid_()
    first *= second
    y.diagonal(dim1=2, dim2=3).fill_(5)
    return y


def into_the_input(x):
    x[:, :, ::2] -= 1
    return x.relu_()


def broadcast_assignment(x):
    y = torch.zeros(x.shape[0], 2, x.shape[2], x.shape[3])
    y[:, 0] = x[:, 1]
    y[:, 1, :, 1:] = x[:, 2, :, :1]
    y[0, 0] = x[:1, 3]
    y[..., -2, :] = x.mean()
    return y


def masks_and_indices(x):
    y = x * 2
    y[y < -1] = 0.5
    y[:, [0, 2]] = x[:, 2:]
    y[:, 3].masked_fill_(x[:, 0] > 0, -1)
    return y


def casting_assignment(x):
    y = torch.zeros_like(x, dtype=torch.int64)
    y[:, :2] = x[:, 2:] * 5
    return y


def fresh_constant(x):
    gain = torch.tensor([1.0, 2.0, 3.0, 4.0])
    gain *= 2
    gain[1] += x.mean()
    return x * gain.view(1, 4, 1, 1)


def shape_changed_in_place(x):
    y = x + 1
    y.unsqueeze_(1)
    y.transpose_(1, 2)
    return y * 2


def out_argument(x):
    y = x + 1
    torch.mul(x[:, :2], x[:, 2:], out=y[:, 1:3])
    return y


def size_incremented(x):
    rows = padded = x.shape[2]
    padded += 3
    return x * rows + padded


@pytest.mark.parametrize(
    "function",
    [
        view_taken_before_the_write,
        reshape_that_copies,
        aliases,
        pieces,
        into_the_input,
        broadcast_assignment,
        masks_and_indices,
        casting_assignment,
        fresh_constant,
        shape_changed_in_place,
        out_argument,
        size_incremented,
    ],
)
def test_matches_pytorch(function, frontend):
    assert_same(convert(Wrap(function), frontend=frontend), Wrap(function))


VIEWS = [
    lambda t: t[..., 1:],
    lambda t: t[:, ::2],
    lambda t: t.select(-1, 0) if t.dim() > 2 else t,
    lambda t: t.transpose(1, -1),
    lambda t: t.movedim(1, -1),
    lambda t: t.unsqueeze(1),
    lambda t: t.narrow(-1, 0, t.shape[-1]),
    lambda t: t.clone(),
]
WRITES = [lambda t: t.mul_(2), lambda t: t.tanh_(), lambda t: t.copy_(t.flip(-1)), torch.zero_]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS + WRITES)), min_size=2, max_size=6)
)
def test_any_mix_of_views_and_writes(steps):
    def program(x):
        tensors = [x + 1]
        for position, step in steps:
            tensors.append(step(tensors[-1 - position % len(tensors)]))
        return tuple(tensors)

    net = convert(Wrap(program), (2, 33, 9, 12), verify=False)
    assert_same(net, Wrap(program), (2, 33, 9, 12), (3, 34, 14, 11))


def test_a_write_that_the_tracer_loses_is_refused():
    model = Wrap(lambda x: x * torch.from_numpy(np.ones(1, np.float32)).mul_(2))
    with pytest.raises(UnsupportedError, match="from_numpy"):
        convert(model, verify=False)


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)


def test_an_autograd_function_writes_once():
    bound_early = Doubles.apply
    model = Wrap(lambda x: (y := x + 1, bound_early(y) + Doubles.apply(x + 2)))
    assert_same(convert(model), model)


class Accumulates(nn.Module):
    def __init__(self, used):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 1, 1))
        self.used = used

    def forward(self, x):
        self.total += 1
        return x + self.total if self.used else x * 2


def test_state_that_reaches_the_result_is_refused(frontend):
    model = Accumulates(used=True)
    with pytest.raises(UnsupportedError, match="each call changes 'total'"):
        convert(model, frontend=frontend, verify=False)
    assert not model.total.any()


def test_a_mere_counter_is_ignored(frontend):
    assert_same(convert(Accumulates(used=False), frontend=frontend), Accumulates(used=False))
