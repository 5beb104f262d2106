"""The code of CONTRIBUTING.md runs, and does what the page says."""

import os
import sys
from pathlib import Path

from support import snippets
from support.environments import ROOT, run

PAGE = ROOT / "CONTRIBUTING.md"


def test_the_tutorial_leads_from_an_unsupported_op_to_a_converted_model(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path}
    output = run(sys.executable, snippets.__file__, PAGE, cwd=tmp_path, env=env)
    for part in "audio::snake (1x) in 1", "(1, 4, 30)", "audio.snake ":
        assert part in output
    assert '"audio.snake"' in (tmp_path / "vocoder.json").read_text()


def test_the_whole_plugin_takes_at_most_25_lines():
    (plugin,) = [block.code for block in snippets.find(PAGE) if "class Snake" in block.code]
    for part in "parameter(", "@converter(", "def planer_layers", "def planer_converters":
        assert part in plugin
    assert len(plugin.splitlines()) <= 25


def test_the_section_that_errors_point_to_exists():
    assert "\n## Write a converter\n" in PAGE.read_text(encoding="utf-8")
