"""A new author's source, format and task: written, installed, and used by the command."""

import csv
import json
import re
import sys

import pytest

from support.environments import EVERYTHING, ROOT, plugin_wheel, run


@pytest.fixture(scope="module")
def desk(new_environment):
    return new_environment(EVERYTHING).install("planer-tools")


def test_the_scaffolds_install_and_pass_their_tests(desk):
    desk.run("planer", "new-plugin", "zed", "--kind=source", "--kind=format", "--kind=task")
    folder = desk.folder / "zed"
    desk.install("--no-build-isolation", ".", cwd=folder)
    assert desk.run("python", "-m", "pytest", "-q", cwd=folder).splitlines()[-1][:8] == "3 passed"
    for check in ("check",), ("format", "--check"):
        run(sys.executable, "-m", "ruff", *check, "src", "tests", cwd=folder)
    assert all(len(path.read_text().splitlines()) <= 25 for path in folder.glob("src/*/*.py"))
    listed = desk.run("planer", "plugins", "planer-zed")
    assert "the source zed:" in listed and "the task zed" in listed and ".zed" in listed


def test_a_format_and_a_task_from_the_manual(desk):
    manual = (ROOT / "docs" / "plugins.md").read_text("utf-8")
    grid, share = (
        re.search(rf"## {title}\n.*?```python\n(.*?)^register_plugin", manual, re.S | re.M)[1]
        for title in ("Formats", "Tasks")
    )
    code = f"{grid}{share}FORMAT = Format(read_grid, write_grid)\n"
    entries = {"formats": "grid.json:FORMAT", "tasks": "share:Share"}
    desk.install(plugin_wheel(desk.folder, "survey", code, entries))
    desk.python("""
        import sys, planer

        net = planer.Net().load_json([("relu", "relu", None)], [("x", ["relu"], "y")])
        net.save("plain.planer")
        planer.predict(net, [[[[1.0]]]])
        from planer_tools._cli import main

        assert main(["convert", "plain.planer", "--scale", "2", "-o", "other.planer"]) == 0
        assert "survey" not in sys.modules
    """)
    (fields := desk.folder / "fields").mkdir()
    for name, rows in ("a", [[-1, 1], [2, 3]]), ("b", [[0, 0], [0, 9]]):
        text = json.dumps({"rows": rows, "steps": {"X": [0.5, "m"]}})
        (fields / f"{name}.grid.json").write_text(text)

    def shares(*words):
        desk.run("planer", "run", *words, "fields", "-o", "t.csv")
        table = csv.DictReader((desk.folder / "t.csv").read_text().splitlines())
        return [float(row["share"]) for row in table]

    assert shares("plain.planer", "--share") == [0.75, 0.25]
    desk.run("planer", "convert", "plain.planer", "--share", "--above", "1", "-o", "m.planer")
    assert shares("m.planer") == [0.5, 0.25]
    desk.run("planer", "run", "plain.planer", "fields/a.grid.json", "-o", "y.grid.json")
    written = json.loads((desk.folder / "y.grid.json").read_text())
    assert written["rows"] == [[0, 1], [2, 3]] and written["steps"]["X"][:2] == [0.5, "m"]
