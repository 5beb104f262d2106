"""Finding, loading and registering plugins, and keeping bad ones away from other models."""

import json
import shutil
import sys
import types

import numpy as np
import pytest

import planer
import planer_core
from planer import Net, PlanerError, PluginError, read_net, register_plugin
from planer_core import Layer, converter, hookimpl, lower
from planer_core.testing import isolated_registry
from planer_tools._cli import main
from support.toys import Plus, Source

X = np.float32([-1, 2])
GOOD = """
    class Double(Layer):
        def forward(self, x):
            return x + x

    @hookimpl
    def planer_layers():
        return [Double]

    @hookimpl
    def planer_converters():
        return [converter("double", name="double")(lambda b, input: b.add(Double, input))]
"""
GOOD_READER = """
    @hookimpl
    def planer_read(path):
        x, y = Value("x"), Value("y")
        return Graph([x], [Node.of(Plus(1), [x], [y])], y)
"""


def returning(rubbish):
    hooks = ("planer_layers", "planer_converters")
    return "".join(f"@hookimpl\ndef {hook}(): return {rubbish}\n" for hook in hooks)


# Each plugin's code, and a word of the cause that its users must be told.
BAD = {
    "import error": ("import a_missing_package", "a_missing_package"),
    "syntax error": ("def (", "SyntaxError"),
    "exits": ("sys.exit('goodbye')", "goodbye"),
    "base exception": ("raise GeneratorExit('odd')", "odd"),
    "newer API": ("planer_api = 3\n" + returning("[]"), "plugin API 3"),
    "rubbish API": ("planer_api = '1'\n" + returning("[]"), "planer_api"),
    "no hook": ("def planer_layers(): return []", "@hookimpl"),
    "unknown hook": ("@hookimpl\ndef planer_layer(): pass", "planer_layer"),
    "unknown argument": ("@hookimpl\ndef planer_layers(surprise): pass", "surprise"),
    "hook raises": (returning("1 / 0"), "ZeroDivisionError"),
    "hook exits": (returning("sys.exit(7)"), "SystemExit"),
    "not a list": (returning("42"), "42"),
    "rubbish in the list": (returning("[Plus, 'rubbish']"), "returned"),
    "bad converter": ("Converter('c', [None], print)", "op names"),
}


def one_layer(kind):
    return Net().load_json([("a", kind, None)], [("x", ["a"], "y")])


def one_op(op):
    source = Source()
    return Net.from_graph(lower(source.graph(source.op(op, input=source.x)), "planer.toys").graph)


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_plugin_hurts_only_those_who_use_it(fault, put_on_path, tmp_path):
    code, cause = BAD[fault]
    groups = ["layers", "toys", "readers", "backends"]
    put_on_path("bad-one", code, dict.fromkeys(groups, "bad"))
    put_on_path("good-one", GOOD, {"layers": "good", "toys": "good"})
    put_on_path("good-reader", GOOD_READER, {"readers": "bad"})
    (tmp_path / "model.bad").touch()

    one_op("double").save(tmp_path / "model")
    np.testing.assert_array_equal(read_net(tmp_path / "model")(X), 2 * X)
    np.testing.assert_array_equal(read_net(tmp_path / "model.bad")(X), X + 1)
    np.testing.assert_array_equal(one_layer("relu")(X), [0, 2])
    for use in lambda: one_layer("bad.plus"), lambda: one_op("its own op"):
        with pytest.raises(PlanerError, match=f"(?s)bad-one 1.0.*{cause}"):
            use()


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        ("[Plus, Layer]", "no forward"),
        ("[Plus, Plus()]", "not a Layer class"),
        ("[Plus, type('Plus', (Plus,), {})]", "two of its layers"),
        ("[Plus, type('Dotted', (Plus,), {'name': 'a.b'})]", "dots"),
    ],
)
def test_a_plugin_registers_whole_or_not_at_all(classes, cause, put_on_path):
    put_on_path("half", returning(classes), {"layers": "half"})
    with pytest.raises(PluginError, match=cause):
        one_layer("half.plus")


@pytest.mark.parametrize("answer", ["1 / 0", "sys.exit(2)", "42"])
def test_a_failing_reader_does_not_stop_the_next_one(answer, put_on_path, tmp_path):
    put_on_path("a-bad", f"@hookimpl\ndef planer_read(): return {answer}", {"readers": "toy"})
    (tmp_path / "model.toy").touch()
    with pytest.raises(PlanerError, match="model.toy.*a-bad 1.0"):
        read_net(tmp_path / "model.toy")
    put_on_path("b-good", GOOD_READER, {"readers": "toy"})
    np.testing.assert_array_equal(read_net(tmp_path / "model.toy")(X), X + 1)


@pytest.mark.parametrize("answer", ["1 / 0", "sys.exit(2)", "42", "None"])
def test_a_failing_backend_is_named_and_leaves_numpy_selected(answer, put_on_path):
    code = f"asarray = matmul = zeros = None\n@hookimpl\ndef planer_backend(): return {answer}"
    put_on_path("odd-arrays", code, {"backends": "odd_arrays"})
    with pytest.raises(PlanerError, match="odd.arrays"):
        planer.core("odd_arrays")
    np.testing.assert_array_equal(one_layer("relu")(X), [0, 2])


@pytest.mark.parametrize("answer", ["1 / 0", "sys.exit(2)", "42"])
def test_a_graph_pass_sees_only_nets_that_use_its_plugin(answer, put_on_path):
    code = f"{GOOD}\n    @hookimpl\n    def planer_optimize(): return {answer}"
    put_on_path("bad-pass", code, {"layers": "bad"})
    with pytest.raises(PluginError, match="bad-pass"):
        one_layer("bad.double")(X)
    np.testing.assert_array_equal(one_layer("relu")(X), [0, 2])


def test_listing_anothers_class_does_not_take_it_over(put_on_path, tmp_path):
    put_on_path("greedy", "from planer import ReLU\n" + returning("[ReLU]"), {"layers": "a"})
    one_layer("a.relu").save(tmp_path / "model")
    assert list(json.loads((tmp_path / "model.json").read_text())["requires"]) == ["basic"]


def test_damaged_metadata_hides_nothing_else(put_on_path):
    (put_on_path("damaged", GOOD, {}) / "entry_points.txt").write_text("[planer.layers]\nnonsense")
    np.testing.assert_array_equal(one_layer("relu")(X), [0, 2])


def test_the_first_copy_on_the_path_is_the_plugin(put_on_path):
    put_on_path("twice", GOOD, {"layers": "twice"}, "1.0")
    put_on_path("Twice", "raise SystemExit", {"layers": "former"}, "0.5")
    put_on_path("twice", GOOD, {"layers": "twice"}, "2.0")
    with pytest.raises(PluginError, match="twice 2.0.*did you mean 'twice.double'"):
        one_layer("twice.duble")
    with pytest.raises(PluginError, match="needs the plugin 'former'"):
        one_layer("former.double")


def test_a_running_process_notices_an_install_a_repair_and_an_upgrade(put_on_path, tmp_path):
    with pytest.raises(PluginError, match="install"):
        one_layer("late.double")
    details = put_on_path("late", "\n    import needed" + GOOD, {"layers": "late"})
    with pytest.raises(PluginError, match="needed"):
        one_layer("late.double")
    put_on_path("needed", "", {})
    net = one_layer("late.double")
    shutil.rmtree(details)
    net.save(tmp_path / "model")
    np.testing.assert_array_equal(read_net(tmp_path / "model")(X), 2 * X)


def test_pluggy_is_not_on_the_inference_path():
    net, called = one_layer("relu"), set()
    net(X)
    sys.setprofile(lambda frame, *_: called.add(frame.f_globals["__name__"].partition(".")[0]))
    try:
        net(X)
    finally:
        sys.setprofile(None)
    assert "planer_core" in called
    assert "pluggy" not in called


def test_registering_again_replaces_as_a_notebook_cell_needs(tmp_path):
    with isolated_registry():
        for factor in 2, 3:

            class Times(Layer):
                def forward(self, x, factor=factor):
                    return x * factor

            register_plugin("cell", [Times, converter("op")(lambda builder, input: input)])
            one_layer("cell.times").save(tmp_path / "model")
            np.testing.assert_array_equal(read_net(tmp_path / "model")(X), X * factor)
    with pytest.raises(PluginError, match="cell.times.*register"):
        read_net(tmp_path / "model")


@pytest.mark.parametrize("space", ["basic", "detection"])
def test_our_own_packages_register_by_hand_with_or_without_their_metadata(space):
    package = __import__(f"planer_layers_{space}")
    for installed in True, False:
        with isolated_registry(installed):
            register_plugin(space, package)
            assert planer_core._plugins.registry.registry().only("planer.layers", space).layers


def test_registering_refuses_mistakes_at_once_and_keeps_what_was_there():
    reader = types.SimpleNamespace(planer_read=hookimpl(lambda path: None))
    with isolated_registry():
        register_plugin("mine", Plus)
        for name, plugin in ("mine", [Plus, 42]), ("mine", 42), ("mine", reader), ([Plus], "mine"):
            with pytest.raises(PlanerError):
                register_plugin(name, plugin)
        np.testing.assert_array_equal(one_layer("mine.plus")(X), X)


def test_the_plugins_command_lists_contributions_failures_and_conflicts(put_on_path, capsys):
    put_on_path("chatty", "\n    print('hello')" + GOOD, {"layers": "good", "converters": "good"})
    put_on_path("broken", "sys.exit('no licence')", {"layers": "broken"}, "0.3")
    for name in "left", "right":
        put_on_path(name, GOOD, {"layers": "same"})
    with isolated_registry(["good", "broken", "same"]):
        assert main(["plugins", "--json"]) == 0
        broken, converters, layers, left, right = json.loads(capsys.readouterr().out)
        assert main(["plugins"]) == 0
        assert "chatty 1.0\n  1 PyTorch converter, 1 layer\nleft" in capsys.readouterr().out
        assert main(["plugins", "Chatty"]) == 0
        named = capsys.readouterr().out
        assert "layers (1): good.double" in named and "broken" not in named
        assert main(["plugins", "absent"]) == 1
        assert main(["plugins", "--verbose"]) == 0
    assert (broken["version"], "no licence" in broken["error"]) == ("0.3", True)
    assert layers["layers"] == converters["converters"] == ["good.double"]
    assert (layers["distribution"], layers["error"]) == ("chatty", None)
    assert "left 1.0" in right["error"] and "right 1.0" in left["error"]
    text = capsys.readouterr().out
    for part in "broken 0.3\n", "FAILED", "no licence", "chatty 1.0\n", "layers (1): good.double":
        assert part in text
