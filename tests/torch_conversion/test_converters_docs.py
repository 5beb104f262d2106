import subprocess
import sys

import zoo_ops


def test_list_of_ops_is_current():
    assert zoo_ops.PAGE.read_text() == zoo_ops.page(), "run python benchmarks/zoo_ops.py"


def test_converters_load_without_torch():
    code = (
        "import sys, planer_core; rules, failures = planer_core.find_converters();"
        "assert 'basic.convolution' in rules and not failures and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
