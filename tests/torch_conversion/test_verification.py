"""Verification catches wrong converters, names them, and tells faults from rounding."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from planer import ConversionError, read_net
from planer_core import Graph, Layer, Node, converter, hookimpl, register_plugin
from planer_core.testing import isolated_registry
from planer_torch import conversion_report
from support.conversion import SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap

EXAMPLE = torch.randn(SHAPE, generator=torch.Generator().manual_seed(1))
FAULTS = {
    "none": lambda x: 1,
    "rounding": lambda x: 1 + 3e-7 * np.cos(np.arange(x.size)).reshape(x.shape),
    "always": lambda x: 1.002,
    "values": lambda x: 1 if np.array_equal(x, EXAMPLE) else 2,
    "batch": lambda x: len(x),
    "height": lambda x: x.shape[2] / SHAPE[2],
    "width": lambda x: x.shape[3] / SHAPE[3],
    "crash": lambda x: np.ones(SHAPE[3]),
    "nan": lambda x: np.where(x > 1, np.nan, 1),
}


class Tanh(Layer):
    def __init__(self, fault):
        self.fault = fault

    def forward(self, x):
        return (np.tanh(x.astype(float)) * FAULTS[self.fault](x)).astype(x.dtype)


@pytest.fixture
def tanh_with():
    def register(make_layer, *classes):
        @converter("aten::tanh")
        def tanh(builder, input):
            return builder.add(make_layer(), input)

        register_plugin("acme", [Tanh, *classes, tanh])

    with isolated_registry():
        yield register


def network():
    return nn.Sequential(nn.Sequential(nn.Identity(), nn.Tanh()), nn.Conv2d(4, 2, 3), nn.ReLU())


@pytest.mark.parametrize("fault", ["always", "values", "batch", "height", "width", "nan"])
def test_a_mismatch_names_the_layer_and_writes_nothing(fault, tanh_with, tmp_path):
    tanh_with(lambda: Tanh(fault))
    with pytest.raises(
        ConversionError, match=r"first layer that differs is Tanh.*'0\.1'.*acme.tanh"
    ):
        convert(network(), EXAMPLE, tmp_path / "net")
    assert not list(tmp_path.iterdir())
    convert(network(), EXAMPLE, tmp_path / "net", verify=False)
    assert (tmp_path / "net.json").exists()


def test_failing_at_another_size_is_a_mismatch(tanh_with):
    tanh_with(lambda: Tanh("crash"))
    with pytest.raises(ConversionError, match=r"fails where PyTorch works.*'0\.1'"):
        convert(network())


def test_the_report_lists_what_was_compared():
    checks = conversion_report(convert(network())).checks
    assert [what for what, _ in checks] == [
        "the example, shape (1, 4, 9, 12)",
        "other values, shape (1, 4, 9, 12)",
        "another batch and size, shape (2, 4, 11, 19)",
    ]
    assert all(error < 1e-5 for _, error in checks)


def test_a_model_that_needs_multiples_is_checked_at_one():
    model = Wrap(lambda x: nn.functional.pixel_unshuffle(x, 8))
    checks = conversion_report(convert(model, (1, 1, 16, 16))).checks
    assert checks[-1][0] == "another size, shape (1, 1, 48, 80)"


def test_what_is_saved_is_what_is_verified(tanh_with, tmp_path):
    class Forgets(Tanh):
        def forward(self, x):
            return np.tanh(x) if self is original else x

    original = Forgets("none")
    tanh_with(lambda: original, Forgets)
    with pytest.raises(ConversionError, match="saving changed the net"):
        convert(network(), path=tmp_path / "net")


def test_a_fault_in_planning_is_found_behind_an_argmax(tanh_with):
    class Plugin:
        @hookimpl
        def planer_layers(self):
            return [Tanh]

        @hookimpl
        def planer_optimize(self, graph):
            def spoiled(node):
                return Node.of(Tanh("rounding"), node.inputs, node.outputs, node.name)

            nodes = [spoiled(n) if isinstance(n.layer, Tanh) else n for n in graph.nodes]
            return Graph(graph.inputs, nodes, graph.outputs)

    tanh_with(lambda: Tanh("none"))
    register_plugin("acme", Plugin(), group="planer.layers")
    model = Wrap(lambda x, tanh: (tanh(x) + x).argmax(1), nn.Tanh())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAULTS, "rounding", lambda x: -2)
        with pytest.raises(ConversionError, match=r"differs is Tanh.*parts\.0.*fusing"):
            convert(model)


def test_a_tie_that_rounding_tips_is_no_fault(tanh_with):
    tanh_with(lambda: Tanh("rounding"))
    model = Wrap(lambda x: torch.cat([x, x], 1).tanh().argmax(1))
    assert "near tie" in convert_with_warnings(model)[1]
    tanh_with(lambda: Tanh("always"))
    with pytest.raises(ConversionError, match="first layer that differs is Tanh"):
        convert(Wrap(lambda x: x.tanh() > 0.3), (1, 4, 64, 64))


def test_an_ill_conditioned_model_is_told_not_passed_in_silence(tanh_with):
    tanh_with(lambda: Tanh("rounding"))
    model = Wrap(lambda x: (x.tanh() * 1e4).sin())
    assert "ill-conditioned" in convert_with_warnings(model)[1]
    tanh_with(lambda: Tanh("always"))
    with pytest.raises(ConversionError, match="first layer that differs is Tanh"):
        convert(model)


class Offset(Tanh):
    """Adds its fault, where `Tanh` multiplies by it."""

    def forward(self, x):
        return np.tanh(x) + np.float32(self.fault) * np.cos(np.arange(x.size, dtype="f4")).reshape(
            x.shape
        )


@pytest.fixture
def planned_with():
    """Each layer alone is right, and a planned net is off by this much after each tanh."""

    def register(offset):
        class Plugin:
            @hookimpl
            def planer_layers(self):
                return [Offset]

            @hookimpl
            def planer_converters(self):
                return [
                    converter("aten::tanh")(lambda builder, input: builder.add(Offset(0), input))
                ]

            @hookimpl
            def planer_optimize(self, graph):
                def spoiled(node):
                    return Node.of(Offset(offset), node.inputs, node.outputs, node.name)

                nodes = [spoiled(n) if isinstance(n.layer, Offset) else n for n in graph.nodes]
                return Graph(graph.inputs, nodes, graph.outputs)

        register_plugin("acme", Plugin())

    with isolated_registry():
        yield register


def mask(hole):
    x = torch.ones(1, 4, 32, 32)
    x[..., :hole, :hole] = 0
    return x


NOT_TIES = {
    "large_hole": (lambda x: (x.tanh() > 0).float(), mask(20), 1e-7),
    "small_hole": (lambda x: (x.tanh() > 0).float(), mask(1), 1e-7),
    "exact_count": (lambda x: (x.sub(1).tanh() + 9 >= 9).float(), mask(1), 1e-6),
    "root_of_zero": (lambda x: x.tanh().abs().sqrt(), mask(20), 1e-6),
    "behind_a_fill": (
        lambda x: F.pad(x, (0, 1)).tanh().sub(1e9 * F.pad(x * 0, (0, 1), value=1)).argmax(3),
        EXAMPLE,
        0.3,
    ),
    "beside_an_ill_part": (lambda x: (x.tanh() + 1, (x.exp() * 1e3).sin()), EXAMPLE, 2e-3),
    "all_noise": (lambda x: (x.tanh() * 1e7).sin(), EXAMPLE, 1e-7),
}


@pytest.mark.parametrize("name", NOT_TIES)
def test_no_fault_passes_for_rounding(name, planned_with):
    function, example, offset = NOT_TIES[name]
    planned_with(offset)
    with pytest.raises(ConversionError, match="differs from PyTorch on the example.*the limit is"):
        convert_with_warnings(Wrap(function), example)


def test_a_few_values_at_a_threshold_are_near_ties(planned_with):
    planned_with(2e-7)
    model = Wrap(lambda x: (x.tanh() * 1000).floor().long())
    assert "near tie" in convert_with_warnings(model, (1, 4, 99, 99))[1]


def test_float16_storage_is_checked_behind_an_argmax():
    linear = nn.Linear(2, 2, bias=False)
    linear.weight.data = torch.tensor([[0.0, 0.1], [1000.2, -1000.0]])
    model = Wrap(lambda x, linear: linear(x).argmax(1), linear)
    with pytest.raises(ConversionError, match="without float16"):
        convert_with_warnings(model, torch.ones(1, 2), float16=True)


def test_a_model_that_acts_differently_when_traced_is_named():
    class Shy(nn.Module):
        def forward(self, x):
            return x + 1 if sys.getsizeof(x.shape[0]) > 40 else x + 2

    with pytest.raises(ConversionError, match="in module '1', whose recorded ops"):
        convert(nn.Sequential(nn.ReLU(), Shy(), nn.Tanh()))


def test_a_constant_reference_verifies_nothing():
    model = nn.Conv2d(4, 2, 1)
    nn.init.zeros_(model.weight)
    assert "verifies nothing" in convert_with_warnings(model)[1]
    convert(network(), torch.zeros(SHAPE))


def test_indices_stay_valid_in_other_inputs():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Tanh())
    checks = conversion_report(convert(model, torch.randint(5, (1, 20)))).checks
    assert len(checks) == 3


def test_float16_storage_is_held_to_its_own_limit(tmp_path):
    model = network()
    convert(model, path=tmp_path / "net", float16=True)
    assert np.load(tmp_path / "net.npy").dtype == np.float16
    assert_same(read_net(tmp_path / "net"), model, limit=5e-3)
    cancels = nn.Linear(2, 1, bias=False)
    cancels.weight.data = torch.tensor([[1000.2, -1000.0]])
    with pytest.raises(ConversionError, match="without float16"):
        convert(cancels, torch.ones(1, 2) + torch.tensor([[0.0], [1e-4]]), float16=True)


def test_int8_storage_reports_its_error_and_refuses_a_large_one(tmp_path):
    model = nn.Linear(64, 64)
    net = convert(model, (8, 64), tmp_path / "net", int8=True)
    what, found = conversion_report(net).checks[-1]
    assert what == "the example, with int8 weights"
    assert 1e-4 < found < 2e-2
    assert (tmp_path / "net.npy").stat().st_size < 2 * model.weight.numel()
    x = torch.randn(3, 64)
    np.testing.assert_allclose(read_net(tmp_path / "net")(x), net(x), atol=1e-6)
    model.weight.data[:, 0], x[:, 0] = 100, 0
    with pytest.raises(ConversionError, match="convert without int8"):
        convert_with_warnings(model, x, int8=True)


def test_labels_that_rounding_changes_are_an_error():
    linear = nn.Linear(256, 64, bias=False)
    linear.weight.data = linear.weight.data[:1] + linear.weight.data / 100
    model = Wrap(lambda x, linear: linear(x).argmax(1), linear)
    with pytest.raises(ConversionError, match="% of its labels"):
        convert_with_warnings(model, torch.randn(200, 256), int8=True)
