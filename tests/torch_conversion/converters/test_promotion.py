"""Operands of any two types give PyTorch's type and values."""

import operator

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from planer_torch import torch2planer
from support.accuracy import assert_matches
from support.op_cases.parts import Applied

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = st.sampled_from(
    [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32, torch.float64]
)
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.lt, operator.eq, operator.and_, torch.maximum, torch.fmod, torch.clamp_min),
    lambda a, b: torch.where(a > 1, a, b),
]
# Whether the second operand is a tensor, a 0-d tensor or a number decides how much its type counts.
SECOND = st.one_of(
    DTYPES.map(lambda dtype: lambda x: (x.abs().flip(0) + 1).to(dtype)),
    DTYPES.map(lambda dtype: lambda x: (x.abs().max() + 1).to(dtype)),
    st.sampled_from([3, -2, 2.5, 0.1]).map(lambda number: lambda x: number),
)


@settings(max_examples=60)
@given(st.sampled_from(OPERATIONS), DTYPES, SECOND, st.booleans())
def test_binary_operations(operation, dtype, second, swapped):
    def function(x):
        first = (x.abs() + 1).to(dtype)
        return operation(second(x), first) if swapped else operation(first, second(x))

    x = torch.tensor([-7.5, 0.25, 2.0, 4.75, 11.0])
    try:
        expected = function(x)
    except (RuntimeError, TypeError, NotImplementedError):
        assume(False)
    assume(torch.is_tensor(expected))
    net = torch2planer(Applied(function), None, x.flip(0), verify=False)
    assert_matches(net(x.numpy()), expected)
