"""Each kernel on awkward shapes. More of them: `cd tests; python -m support.native.cases 200`."""

import math

import numpy as np
import pytest

import planer
from planer_core import Graph, Node, Plan, Value
from planer_layers_basic.fused import FusedElementwise, Step
from planer_native._program import NativeRun
from planer_native._runtime import table
from support.fusion import net_of
from support.native import cases as native_cases

SPECIAL = [0, -0.0, math.inf, -math.inf, math.nan, 1e-42, -1e-42, 3e38, -3e38, 88.5, -100, 2.5, 3.5]
STEPS = [
    *map(Step, ["sigmoid", "tanh", "gelu", "gelu_tanh", "hard_swish", "mish", "exp", "log"]),
    *map(Step, ["sqrt", "rsqrt", "abs", "square", "erf", "sin", "cos", "round"]),
    *(Step(op, (0.3,)) for op in ["add", "sub", "rsub", "mul", "div", "rdiv", "max", "min"]),
    *(Step("clip", (0.0, math.inf)), Step("clip", (-1.0, 1e300)), Step("max", (math.nan,))),
    *(
        Step("saturate", (-1.0, 2.0)),
        Step("leaky", (-2.0,)),
        Step("silu", (1.702,)),
        Step("hard_sigmoid", (0.2, 0.5)),
    ),
    *(Step("elu", (1.67, 1.05, 0.5)), Step("softplus", (2.0, 20.0))),
]


@pytest.mark.parametrize("kind", native_cases.KINDS)
def test_awkward_shapes(kind):
    for seed in range(12):
        native_cases.check(kind, seed)


def in_c(layer, x):
    source, target = Value(shape=x.shape), Value(shape=layer.output_shape(x.shape))
    return NativeRun(Graph([source], [Node.of(layer, [source], [target])], [target]))(x)[0]


def apply(step, x):
    return in_c(FusedElementwise(steps=(step,)), x)


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_a_step_is_accurate_and_treats_special_values_as_numpy_does(step):
    sizes = np.geomspace(1e-30, 1e30, 500)
    x = np.concatenate([np.linspace(-12, 12, 20_001), sizes, -sizes, SPECIAL]).astype("float32")
    with np.errstate(all="ignore"):
        exact = step.apply(x.astype(float)).astype("float32")
    np.testing.assert_allclose(apply(step, x), exact, rtol=4e-7, atol=4e-7)


@pytest.mark.parametrize("op", ["sigmoid", "tanh", "exp", "mish", "erf", "sin"])
def test_small_results_keep_their_digits(op):
    x = np.float32([-80, -30, -10, -1e-3, 1e-6])
    np.testing.assert_allclose(apply(Step(op), x), Step(op).apply(x.astype(float)), rtol=1e-5)


def test_gelu_keeps_the_digits_of_its_negative_tail():
    x = np.linspace(-8, -2, 6001, dtype="float32")
    exact = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(apply(Step("gelu"), x), exact, rtol=3e-4, atol=5e-8)


def test_division_by_a_number_rounds_as_a_division():
    x = np.arange(1, 5000, dtype="float32")
    np.testing.assert_array_equal(apply(Step("div", (0.3,)), x), x / np.float32(0.3))


@pytest.mark.parametrize("layer", [planer.Softmax(), planer.LogSoftmax()], ids=repr)
def test_softmax_of_extreme_rows(layer):
    rows = [0, -20, -95], [1e30, -1e30, 0], [0, -np.inf, 0], [-np.inf] * 3, [0, np.nan, 1]
    x = np.float32([*rows, [np.inf, 0, 1]])
    np.testing.assert_allclose(in_c(layer, x), layer(x.astype(float)), rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize("layer", [planer.Maxpool(2), planer.GlobalPool("max")], ids=repr)
def test_a_maximum_keeps_a_nan_in_any_place(layer):
    x = np.where(np.eye(4), np.nan, 1).astype("float32").reshape(4, 1, 2, 2)
    for image in x, x.repeat(20, 1):
        assert np.isnan(in_c(layer, image)).all()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_long_sums_keep_their_digits(order):
    x = np.full((1, 700, 700, 2), 0.1, "float32").transpose(order)
    np.testing.assert_allclose(in_c(planer.GlobalPool(), x), 0.1, rtol=2e-5)


def test_a_run_may_return_to_python_after_any_task(monkeypatch):
    monkeypatch.setattr(table, "_CYCLES_AT_ONCE", 1)
    native_cases.check(native_cases.deep_convolution, 1)


def padded_by(size):
    return planer.Conv2d(3, 2, 2, size, padding=size), planer.Maxpool(2, size, size)


def test_huge_padding_takes_no_memory(c_runs):
    (conv, pool), x = padded_by(2**20), np.ones((1, 3, 2, 2), "float32")
    middle = net_of(conv)(x)[0, 0, 1, 1]
    np.testing.assert_allclose(middle, conv.weight[0].sum() + conv.bias[0], rtol=1e-5)
    assert net_of(pool)(x)[0, 0, 1, 1] == 1
    assert c_runs.call_count == 2


@pytest.mark.parametrize("layer", padded_by(2**62), ids=["conv", "pool"])
def test_sizes_that_could_overflow_never_reach_c(layer, c_runs):
    plan = net_of(layer).plan((1, 3, 2, 2))
    assert {plan.engine(node) for node in plan.graph.nodes} == {"numpy"}


def test_empty_arrays_stay_with_numpy(c_runs):
    net = net_of(planer.Conv2d(3, 8, 3), planer.ReLU(), planer.Maxpool(2))
    x = np.zeros((0, 3, 8, 8), "float32")
    assert net(x).shape == Plan(net.graph).run([x]).shape == (0, 8, 4, 4)
    assert not c_runs.called
