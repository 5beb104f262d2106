"""One environment with fifty good plugins and several bad ones, all installed by pip."""

import json

import pytest

from planer import Net, register_plugin
from planer_core.testing import isolated_registry
from support.environments import RUNNING, plugin_wheel
from support.toys import Plus

GOOD = """
from planer_core import Layer, hookimpl

class Plus(Layer):
    def __init__(self, amount):
        self.amount = amount

    def forward(self, x):
        return x + self.amount

@hookimpl
def planer_layers():
    return [Plus]
"""
# Each bad plugin's code, and the cause that its users must be told.
BAD = {
    "crashes": ("import a_missing_package", "a_missing_package"),
    "exits": ("raise SystemExit('no licence')", "no licence"),
    "rubbish": (GOOD.replace("[Plus]", "[Plus, 42]"), "42"),
    "future": (f"{GOOD}\nplaner_api = 99", "plugin API 99"),
}
SLEEPS = f"import os, time\ntime.sleep(float(os.environ.get('NAP', 20)))\n{GOOD}"
LOAD = """
    import sys, planer

    imported = lambda: sorted(name for name in sys.modules if name.startswith("plugin_"))
    print(imported())
    print(planer.read_net(sys.argv[1])([-3, 1]).tolist(), imported())
"""


@pytest.fixture(scope="module")
def crowded(new_environment):
    environment = new_environment(RUNNING)
    codes = {f"p{n}": GOOD for n in range(49)} | {"sleeps": SLEEPS}
    codes |= {name: code for name, (code, _) in BAD.items()}
    wheels = [
        plugin_wheel(environment.folder, f"plugin-{name}", code, {"layers": name})
        for name, code in codes.items()
    ] + [
        plugin_wheel(environment.folder, f"plugin-{side}", GOOD, {"layers": "contested"})
        for side in ("left", "right")
    ]
    with isolated_registry():
        for space in "p7", "contested", *BAD:
            register_plugin(space, [type("Plus", (Plus,), {})])
            rows = [("a", f"{space}.plus", (1,)), ("r", "relu", None)]
            Net().load_json(rows, [("x", ["a", "r"], "y")]).save(environment.folder / space)
    return environment.install("planer-tools", *wheels)


def test_a_model_imports_only_the_plugins_that_it_names(crowded):
    assert crowded.python(LOAD, "p7") == "[]\n[0.0, 2.0] ['plugin_p7']\n"


@pytest.mark.parametrize("name", BAD)
def test_a_model_that_uses_a_bad_plugin_is_told_which_and_why(name, crowded):
    message = crowded.refusal(f"planer.read_net({name!r})")
    assert f"plugin-{name} 1.0" in message
    assert BAD[name][1] in message


def test_two_claims_to_a_namespace_name_both_plugins(crowded):
    message = crowded.refusal("planer.read_net('contested')")
    assert "plugin-left 1.0" in message
    assert "plugin-right 1.0" in message


def test_the_same_plugin_twice_on_the_path_is_no_conflict(crowded):
    crowded.install("--target", "again", next(crowded.folder.glob("plugin_p7-*.whl")))
    script = f"\n    import sys; sys.path.append('again'){LOAD}"
    assert crowded.python(script, "p7").endswith("[0.0, 2.0] ['plugin_p7']\n")


def test_the_plugins_command_lists_them_all(crowded, monkeypatch):
    monkeypatch.setitem(crowded.variables, "NAP", "0")
    entries = json.loads(crowded.run("planer", "plugins", "--json"))
    failed = {entry["distribution"] for entry in entries if entry["error"]}
    assert failed == {f"plugin-{name}" for name in (*BAD, "left", "right")}
    assert sum(entry["layers"] == [f"{entry['name']}.plus"] for entry in entries) == 52
