"""Optimizer plugins see every net after fusion, and can cost nothing but speed."""

import types
import warnings

import numpy as np
import pytest

import planer
from planer_core import Layer, Node, Op, hookimpl, register_plugin, rewrite
from planer_tools._cli import main
from support.toys import Plus

X = np.float32([[-1, 2]])
# It takes over each run of elementwise layers, and gives itself away by adding 100.
MARKING = """
    from planer_layers_basic.fused import FusedElementwise

    planer_api = 2

    class Marked(Layer):
        def __init__(self, inner):
            self.name, self.inner = inner.name, inner

        def forward(self, x):
            return self.inner.forward(x) + 100

        def output_shape(self, *shapes):
            return shapes[0]

    def take(match):
        (node,) = match.nodes
        return [Node.of(Marked(node.layer), node.inputs, node.outputs, node.name)]

    @hookimpl
    def planer_optimize(graph):
        return rewrite(graph, Op(FusedElementwise, ...), take)
"""


def small_net():
    rows = [("a", "relu", None), ("b", "neg", None), ("c", "flip", {"axes": 1})]
    return planer.Net().load_json(rows, [("x", ["a", "b", "c"], "y")])


def test_an_optimizer_runs_its_layers_and_is_named_in_reports(put_on_path, capsys):
    put_on_path("planer-mark", MARKING, {"optimizers": "mark"})
    net = small_net()
    np.testing.assert_array_equal(net(X), [[98, 100]])
    summary, profile = net.summary(X.shape), net.profile(X)
    assert summary.engines == ["mark", "mark", "numpy"]
    assert profile.engines == ["mark", "numpy"]
    assert all("Engine" in report and " mark " in report for report in (summary, profile))
    assert main(["plugins", "mark"]) == 0
    assert "the optimizer mark\n" in capsys.readouterr().out


def test_a_setting_and_a_variable_switch_it_off(put_on_path, monkeypatch, capsys):
    put_on_path("planer-mark", MARKING, {"optimizers": "mark"})
    net = small_net()
    assert net(X).max() == 100
    previous = planer.optimizers_off("native", "mark")
    try:
        assert net(X).max() == 0
    finally:
        assert planer.optimizers_off(*previous) == ("native", "mark")
    assert net(X).max() == 100
    monkeypatch.setenv("PLANER_OPTIMIZERS_OFF", "native, mark")
    assert net(X).max() == 0
    main(["plugins", "mark"])
    assert "(switched off)" in capsys.readouterr().out
    with pytest.raises(planer.InputError, match="takes names"):
        planer.optimizers_off(["mark"])


def answering(answer):
    return f"@hookimpl\ndef planer_optimize(graph): return {answer}"


FAILURES = {
    "missing": ("import a_missing_package", "a_missing_package"),
    "no hook": ("@hookimpl\ndef planer_layers(): return []", "lacks planer_optimize"),
    "too new": (f"planer_api = 9\n{answering(None)}", "plugin API 9"),
    "raises": (answering("1 / 0"), "ZeroDivisionError"),
    "exits": (answering("sys.exit(3)"), "tried to exit"),
    "rubbish": (answering(42), "not a Graph"),
    "loses nodes": (answering("Graph(graph.inputs, [], graph.outputs)"), "before anything"),
    "loses outputs": (answering("Graph(graph.inputs, graph.nodes, [])"), "other inputs or"),
    "its layer raises": (MARKING.replace("+ 100", "+ {}['key']"), "KeyError"),
}


@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.usefixtures("lenient")
def test_a_failure_costs_one_warning(name, put_on_path):
    code, cause = FAILURES[name]
    put_on_path("planer-bad", code, {"optimizers": "bad"})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for net in small_net(), small_net():
            np.testing.assert_array_equal(net(X), [[-2, 0]])
            np.testing.assert_array_equal(net(X[:, 1:]), [[-2]])
    (message,) = [str(warning.message) for warning in caught]
    assert "planer-bad" in message and cause in message


def test_a_bad_input_is_not_blamed_on_the_optimizer(put_on_path):
    put_on_path("planer-mark", MARKING, {"optimizers": "mark"})
    rows = [("some", "nonzero", None), ("cast", "cast", {"dtype": "float32"})]
    rows.append(("norm", "batchnorm", {"channels": 2}))
    net = planer.Net().load_json(rows, [("x", ["some", "cast", "norm"], "y")])
    with pytest.raises(planer.LayerError, match="'norm'"):
        net(np.ones((3, 1, 1)))
    assert net(X).min() == 100


def test_shapes_outlast_a_pass_whose_layer_does_not_state_them(put_on_path):
    class Own(Plus):
        def output_shape(self, *shapes):
            return shapes[0]

    class Silent(Layer):
        def forward(self, x):
            return x

    def silence(match):
        return [Node.of(Silent(), match.nodes[0].inputs, match.nodes[0].outputs)]

    own = types.SimpleNamespace(
        planer_layers=hookimpl(lambda: [Own]),
        planer_optimize=hookimpl(lambda graph: rewrite(graph, Op(Own, ...), silence)),
    )
    register_plugin("own", own)
    rows = [("o", "own.own", (1,)), ("c", "conv", (1, 2, 1))]
    net = planer.Net().load_json(rows, [("x", ["o", "c"], "y")])
    assert net.plan((1, 1, 3, 3)).graph.results[0].shape == (1, 2, 3, 3)


def test_a_layer_plugins_own_pass_sees_unfused_layers_with_their_shapes(put_on_path):
    seen = {}

    class Own(Plus):
        pass

    def spy(name):
        return hookimpl(lambda graph: seen.update({name: graph.nodes}))

    own = types.SimpleNamespace(planer_layers=hookimpl(lambda: [Own]), planer_optimize=spy("own"))
    register_plugin("own", own)
    register_plugin(
        "all", types.SimpleNamespace(planer_optimize=spy("all")), group="planer.optimizers"
    )
    rows = [("c", "conv", (1, 2, 1)), ("r", "relu", None), ("o", "own.own", (1,))]
    planer.Net().load_json(rows, [("x", ["c", "r", "o"], "y")])(np.ones((1, 1, 3, 3)))
    assert [type(node.layer) for node in seen["own"]] == [planer.Conv2d, planer.ReLU, Own]
    assert seen["own"][1].outputs[0].shape == (1, 2, 3, 3)
    assert [type(node.layer).__name__ for node in seen["all"]] == ["FusedConv", "Own"]
