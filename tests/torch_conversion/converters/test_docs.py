import subprocess
import sys

import zoo_ops
from planer_core import find_converters


def test_list_of_ops_is_current():
    assert zoo_ops.PAGE.read_text() == zoo_ops.page(), "run python benchmarks/zoo_ops.py"


def test_each_pattern_is_listed():
    rules = find_converters()[0]
    patterns = [name for name, rule in rules.items() if not isinstance(rule.targets[0], str)]
    ours = [name for name in patterns if name.startswith("basic.")]
    assert "basic.spelled_silu" in ours
    assert [name for name in ours if f"| `{name}` |" not in zoo_ops.PAGE.read_text()] == []


def test_converters_load_without_torch():
    code = (
        "import sys, planer_core; rules, failures = planer_core.find_converters();"
        "assert 'basic.convolution' in rules and not failures and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
