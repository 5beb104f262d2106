import subprocess
import sys

from planer_core import find_converters
from support.environments import ROOT


def test_each_pattern_is_listed():
    rules = find_converters()[0]
    patterns = [name for name, rule in rules.items() if not isinstance(rule.targets[0], str)]
    ours = [name.removeprefix("basic.") for name in patterns if name.startswith("basic.")]
    assert "spelled_silu" in ours
    manual = (ROOT / "docs" / "pytorch.md").read_text("utf-8")
    assert [name for name in ours if f"{name}`" not in manual] == []


def test_converters_load_without_torch():
    code = (
        "import sys, planer_core; rules, failures = planer_core.find_converters();"
        "assert 'basic.convolution' in rules and not failures and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
