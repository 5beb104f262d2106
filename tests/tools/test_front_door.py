"""`import planer`. What it says where packages are absent is tested in tests/install."""

import subprocess
import sys

import pytest

import planer
import planer_core

pytestmark = pytest.mark.usefixtures("toys")

LAYERS = (
    "Conv2d Dense BatchNorm ReLU LeakyReLU Sigmoid Softmax Flatten Maxpool UpSample Concatenate"
)


def test_the_star_import_gives_the_layers_and_never_imports_torch():
    script = f"""
import sys, planer
assert not [name for name in sys.modules if name.startswith("planer_layers")]
from planer import *
assert all(issubclass(globals()[name], Layer) for name in {LAYERS.split()})
assert issubclass(PlanerError, Exception) and Net and read_net
assert "torch2planer" in dir(planer)
assert not {{"torch", "onnx", "networkx", "matplotlib", "dask", "PIL"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["Nonsense", "nonsense", "_nonsense"])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(planer, name)


def test_every_error_is_a_planer_error_and_a_built_in_one():
    for name in planer_core.__all__:
        if name.endswith("Error") and name != "PlanerError":
            error = getattr(planer, name)
            assert issubclass(error, planer.PlanerError)
            assert issubclass(error, (ValueError, OSError, ImportError, RuntimeError))
