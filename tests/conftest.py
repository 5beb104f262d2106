import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import planer
from planer_core import register_plugin
from planer_core.testing import isolated_registry
from planer_tools._cli import main
from support.engines import by_default
from support.toys import TOYS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A fast path that fails only costs a user speed, so a test would not notice it.
os.environ["PLANER_STRICT"] = "1"

# What users call is tested on the plans that they get, which mix C and NumPy. Other tests run on
# NumPy, and `support.engines` runs their comparisons once more in C.
FRONT_DOOR = {"bioimageio", "detection", "released", "text", "tools"}
planer.optimizers_off("native")

# The folders in which nearly every test deserves a mark.
FOLDER_MARKS = {
    "docs": "slow",
    "examples": "download",
    "install": "download",
    "torch_conversion": "slow",
}


def folder_of(node):
    return node.path.relative_to(Path(__file__).parent).parts[0]


def pytest_itemcollected(item):
    if mark := FOLDER_MARKS.get(folder_of(item)):
        item.add_marker(mark)


@pytest.fixture(autouse=True, scope="module")
def engines(request):
    with by_default() if folder_of(request.node) in FRONT_DOOR else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def outside_data():
    """The folder of test data that is read in place."""
    folder = os.environ.get("PLANER_TEST_DATA")
    if not folder:
        pytest.skip("PLANER_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def toys():
    """The namespace `toy`, for one test."""
    with isolated_registry():
        register_plugin("toy", TOYS)
        yield


@pytest.fixture
def lenient(monkeypatch):
    """A plan may step aside from a fast path that fails, as it does for users."""
    monkeypatch.delenv("PLANER_STRICT")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a `planer` command line in a scratch folder, which is also the test's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("PLANER_DEBUG", raising=False)

    def run(line, status=0):
        outcome = Outcome(main(line.split()), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Checks that a command fails with one line, and changes no file."""

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(line, message, status=1):
        before = contents()
        err = cli(line, status).err
        assert err.startswith("planer: error: ") and err.count("\n") == 1, err
        assert message in err or message in err.replace(os.sep, "/")
        assert {p: data for p, data in contents().items() if p.suffix != ".pyc"} == before

    return run
