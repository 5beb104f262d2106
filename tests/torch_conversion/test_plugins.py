"""Custom ops, converters for whole modules, the report, and the test kit."""

import numpy as np
import pytest
import torch
from torch import nn

import planer
from planer_core import Layer, UnsupportedError, converter, namespace, parameter, register_plugin
from planer_core.testing import isolated_registry
from planer_torch import conversion_report
from planer_torch.testing import check_converter
from support.conversion import SHAPE, assert_same, convert
from support.conversion_cases import Wrap


@pytest.fixture(autouse=True)
def own_registry():
    with isolated_registry():
        yield


@torch.library.custom_op("capture_test::cube", mutates_args=())
def cube(x: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
    return torch.from_numpy(x.numpy() ** 3 * gain)


@cube.register_fake
def _(x, gain=1.0):
    return torch.empty_like(x)


class Cube(Layer):
    def __init__(self, gain):
        self.gain = gain

    def forward(self, x):
        return x**3 * self.gain


@converter("capture_test::cube")
def cube_op(builder, x, gain):
    return builder.add(Cube(gain), x)


def test_a_custom_op_is_unsupported_until_it_has_a_converter(tmp_path):
    inner = Wrap(lambda x: cube(cube(x), 2.0))
    model = Wrap(lambda x, inner: torch.special.bessel_j0(inner(x)), inner)
    with pytest.raises(UnsupportedError) as caught:
        convert(model, path=tmp_path / "net")
    for text in (
        "capture_test::cube (2x) in parts.0",
        "aten::special_bessel_j0 (1x)",
        "CONTRIBUTING",
    ):
        assert text in str(caught.value)
    assert not list(tmp_path.iterdir())
    register_plugin("acme", [Cube, cube_op])
    check_converter(inner, torch.randn(SHAPE), rule="cube_op")


class Gate(nn.Module):
    """Neither front end can see through this."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(4, 1, 1))

    def forward(self, x, shift=0.0):
        y = x * self.gain + shift
        return y if y.min() < -50 else y.abs()


class GateLayer(Layer):
    def __init__(self, channels, shift):
        self.gain, self.shift = parameter(channels, 1, 1), shift

    def forward(self, x):
        y = x * self.gain + self.shift
        return namespace(x).where(y.min() < -50, y, abs(y))


@converter(Gate)
def gate(builder, module, x, shift):
    return builder.add(GateLayer(4, shift), x, weights={"gain": module.gain.numpy()})


def test_a_whole_module_hides_what_is_inside(frontend):
    model = Wrap(lambda x, gate: gate(gate(x).relu_() - 1, shift=0.5) * 2, Gate())
    register_plugin("acme", [GateLayer, gate])
    net = convert(model, frontend=frontend)
    assert_same(net, model)
    used = [line for line in conversion_report(net).rules if line[0] == "acme.gate"]
    assert used == [("acme.gate", (f"module::{__name__}.Gate",), "parts.0")] * 2
    assert "forward" not in vars(model.parts[0])
    with pytest.raises(UnsupportedError, match="input's data"):
        convert(model, frontend=frontend, disable=["acme.gate"])


class Power(nn.Module):
    def __init__(self, exponent):
        super().__init__()
        self.exponent = exponent

    def forward(self, x):
        return x**self.exponent


@converter(Power)
def only_cubes(builder, module, x):
    return builder.add(Cube(1.0), x) if module.exponent == 3 else None


def test_a_module_that_is_declined_is_converted_op_by_op(frontend):
    register_plugin("acme", [Cube, only_cubes])
    model = nn.Sequential(Power(2), Power(3))
    net = convert(model, frontend=frontend)
    assert_same(net, model)
    assert [ops for _, ops, _ in conversion_report(net).rules] == [
        ("aten::pow",),
        (f"module::{__name__}.Power",),
    ]


@pytest.mark.parametrize(
    ("function", "problem"),
    [(torch.relu_, "writes to its input"), (lambda x: (x + 1, x.max().item()), "besides tensors")],
)
def test_a_module_that_one_op_cannot_stand_for_is_refused(function, problem):
    register_plugin("acme", [converter(Wrap)(lambda builder, x: x)])
    with pytest.raises(UnsupportedError, match=problem):
        convert(Wrap(function), verify=False)


def test_the_reason_for_declining_is_shown():
    @converter(Gate)
    def never(builder, x):
        raise UnsupportedError("only on Sundays")

    register_plugin("acme", [never])
    with pytest.raises(UnsupportedError, match="(?s)input's data.*Gate declined.*only on Sundays"):
        convert(Gate())


def test_a_rule_is_switched_off_by_its_name_in_the_report(frontend):
    model = nn.Sequential(Wrap(lambda x: x * x.sigmoid()))
    report = conversion_report(convert(model, frontend=frontend))
    [(rule, ops, where)] = report.rules
    assert (ops, where) == (("aten::sigmoid", "aten::mul"), "0")
    assert rule in str(report)
    net = convert(model, frontend=frontend, disable=[rule])
    assert len(conversion_report(net).rules) == 2
    assert_same(net, model)


def test_the_kit_fails_what_it_should():
    @converter("aten::tanh")
    def roughly(builder, input):
        return builder.add(planer.Sigmoid(), input)

    x = np.random.default_rng(0).standard_normal(SHAPE)
    with pytest.raises(AssertionError, match="'cube_op' was not used"):
        check_converter(nn.Tanh(), x, rule="cube_op")
    with pytest.raises(AssertionError, match="verifies nothing"):
        check_converter(Wrap(lambda x: x * 0), x)
    register_plugin("acme", [roughly])
    with pytest.raises(AssertionError, match="differs from PyTorch"):
        check_converter(nn.Tanh(), x)


class WideGate(Gate):
    pass


def test_a_subclass_is_told_of_its_parents_converter(frontend):
    register_plugin("acme", [GateLayer, gate])
    with pytest.raises(UnsupportedError, match=r"WideGate .* parent class Gate has \(acme.gate\)"):
        convert(Wrap(lambda x, inner: inner(x), WideGate()), frontend=frontend)


def test_a_misnamed_parameter_is_told_the_right_name():
    register_plugin("acme", [converter(Gate, name="gate")(lambda builder, input, shift: input)])
    with pytest.raises(UnsupportedError, match="rename its parameter `input` to `x`"):
        convert(Gate())


def test_a_converter_may_use_operators():
    @converter("capture_test::cube")
    def formula(builder, x, gain):
        one = (abs(x) + 1) / (1 + abs(-x))
        return np.float32([gain]) * x**2 * (2 - one) * x - (x % 1 + x // 1 - x)

    register_plugin("mine", [formula])
    check_converter(Wrap(lambda x: cube(x, 0.5)), torch.randn(SHAPE), rule="mine.formula")
