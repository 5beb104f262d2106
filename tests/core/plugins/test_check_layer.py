"""`check_layer` passes good layers, and names the broken rule for each kind of bad one."""

import threading

import numpy as np
import pytest

from planer_core import Footprint, Layer, Net, PluginError, parameter, register_plugin
from planer_core.testing import check_layer, isolated_registry
from support.other_systems import needs_threads

SHAPE = (2, 3, 8, 9)
SCRATCH = np.zeros(SHAPE, np.float32)
LOCK = threading.Lock()


class Declared(Layer):
    def __init__(self, channels):
        self.gain = parameter(channels, 1, 1)

    def forward(self, x):
        return x * self.gain


class LoadsItself(Layer):
    def __init__(self, channels):
        self.gain = np.zeros((channels, 1, 1), np.float32)

    def forward(self, x):
        return x * self.gain

    def load(self, buf):
        self.gain.flat[:] = buf[: self.gain.size]
        return self.gain.size


class SumAndDifference(Layer):
    def forward(self, x):
        return x[0] + x[1], x[0] - x[1]


class Difference(Layer):
    def forward(self, x):
        return x[..., 1:] - x[..., :-1]

    def footprint(self, axis, shape):
        return Footprint(after=int(axis == -1))


class SharesUnderLock(Layer):
    def forward(self, x):
        with LOCK:
            SCRATCH[...] = x
            return SCRATCH + 1


class WritesToInput(Layer):
    def forward(self, x):
        x *= 2
        return x


class WritesAndRestores(Layer):
    def forward(self, x):
        np.negative(x, out=x)
        y = x.copy()
        np.negative(x, out=x)
        return y


class AssumesContiguous(Layer):
    def forward(self, x):
        return x.ravel("K").copy()


class Widens(Layer):
    def forward(self, x):
        return x * np.ones(1)


class Remembers(Layer):
    def forward(self, x):
        self.last = x + 1
        return self.last.copy()


class ReturnsItsBuffer(Layer):
    def forward(self, x):
        return np.add(x, 1, out=SCRATCH)


class SharesScratch(Layer):
    def forward(self, x):
        SCRATCH[...] = x
        return SCRATCH + 1


class ForgetsAnArgument(Layer):
    def __init__(self, power=1):
        self._power = power

    def forward(self, x):
        return x**self._power

    def para(self):
        return {}


class MiscountsWeights(LoadsItself):
    def load(self, buf):
        return super().load(buf) - 1


class WrongShape(Difference):
    def output_shape(self, shape):
        return shape


class WrongFootprint(Difference):
    def footprint(self, axis, shape):
        return Footprint()


class WrongCount(Difference):
    result_count = 2


class WrongFlops(Difference):
    def flops(self, shape):
        return 0.5


class BrokenWithRealWeights(Declared):
    def forward(self, x):
        return x.ravel("K").reshape(x.shape) * self.gain


@pytest.mark.parametrize("layer", [Declared(3), LoadsItself(3), Difference(), SharesUnderLock()])
def test_good_layers_pass_and_are_left_as_they_were(layer):
    check_layer(layer, SHAPE)
    assert not np.any(getattr(layer, "gain", 0))


def test_several_inputs_and_results_are_compared_with_the_expected_ones():
    a, b = np.float32([1, 2]), np.float32([5, 3])
    check_layer(SumAndDifference(), [a, b], expected=(a + b, a - b))
    with pytest.raises(AssertionError, match="expected result"):
        check_layer(SumAndDifference(), a, b, expected=(a + b, b - a))


@pytest.mark.parametrize(
    ("layer", "rule"),
    [
        (WritesToInput(), "leave its input alone"),
        (WritesAndRestores(), "take read-only"),
        (AssumesContiguous(), "take channels-last"),
        (BrokenWithRealWeights(3), "take channels-last"),
        (Widens(), "keep float32"),
        (Remembers(), "no state.*last"),
        (ReturnsItsBuffer(), "no state.*overwrote"),
        pytest.param(SharesScratch(), "safe in threads", marks=needs_threads),
        (ForgetsAnArgument(2), "save and load"),
        (MiscountsWeights(3), "save and load"),
        (WrongShape(), "output_shape"),
        (WrongFootprint(), "footprint"),
        (WrongCount(), "result_count"),
        (WrongFlops(), "flops"),
        (Declared(4), "run on these inputs"),
        (Declared, "instance"),
    ],
)
def test_each_broken_rule_is_named(layer, rule):
    with pytest.raises(AssertionError, match=rule):
        check_layer(layer, SHAPE)


def build(kind):
    return Net().load_json([("a", kind, None)], [("x", ["a"], "y")])


def test_checking_a_layer_leaves_it_unregistered(tmp_path):
    check_layer(Difference(), SHAPE)
    with pytest.raises(PluginError):
        build("under_test.difference")


def test_an_isolated_registry_forgets_what_was_registered_in_it():
    with isolated_registry():
        register_plugin("mine", [Difference])
        assert list(build("mine.difference").layers) == ["a"]
        with isolated_registry(), pytest.raises(PluginError, match="mine"):
            build("mine.difference")
        assert list(build("mine.difference").layers) == ["a"]
    with pytest.raises(PluginError, match="mine"):
        build("mine.difference")


@pytest.mark.parametrize("installed", [False, ["detection"]])
def test_an_isolated_registry_can_leave_installed_plugins_out(installed):
    with isolated_registry(installed), pytest.raises(PluginError, match="planer-layers-basic"):
        build("relu")
    with isolated_registry(["basic"]):
        assert list(build("relu").layers) == ["a"]
