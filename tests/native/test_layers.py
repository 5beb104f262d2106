"""The standard layers' own cases against PyTorch, each as a net that planer-native plans."""

import pytest

import planer
from planer_core import Graph, Node, Value
from support.accuracy import assert_matches
from support.layer_cases import CASES, channels_last

ALWAYS_IN_C = (
    *(planer.Conv1d, planer.Conv2d, planer.Conv3d, planer.ConvTranspose2d, planer.Dense),
    *(planer.BatchNorm, planer.GroupNorm, planer.InstanceNorm, planer.GlobalPool, planer.Softmax),
    *(planer.ReLU, planer.GELU, planer.SiLU, planer.Mish, planer.ELU, planer.PReLU),
)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("case", [case for case in CASES if case.reference], ids=str)
def test_matches_pytorch(case, c_runs):
    expected, inputs = case.expected(), [Value("", x.shape, x.dtype) for x in case.inputs]
    outputs = tuple(Value() for _ in (expected if isinstance(expected, tuple) else [expected]))
    returned = outputs if isinstance(expected, tuple) else outputs[0]
    net = planer.Net.from_graph(Graph(inputs, [Node.of(case.layer, inputs, outputs)], returned))
    assert_matches(net(*case.inputs), expected, 1e-5)
    assert_matches(net(*map(channels_last, case.inputs)), expected, 1e-5)
    images = all(x.dtype == "float32" and x.ndim > 2 and x.size for x in case.inputs)
    if isinstance(case.layer, ALWAYS_IN_C) and images:
        assert c_runs.call_count == 2
