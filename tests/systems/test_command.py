"""The `planer` command with this system's own processes, pipes and threads, or their lack."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import planer
from support.accuracy import NETWORK, assert_matches
from support.engines import on_each_engine
from support.models.small_nets import UNet, chain, seeded

PICTURE = np.random.default_rng(0).random((40, 56), np.float32)


@pytest.fixture
def expected(cli):
    """The result of the saved model for a.tif and 细胞.tif."""
    (net := seeded(UNet(1))).save("model")
    for name in "a.tif", "细胞.tif":
        tifffile.imwrite(name, PICTURE)
    return net(PICTURE[None, None])


def piped(*arguments):
    """What Python prints to a pipe. Windows then chooses a legacy encoding by itself."""
    legacy = {} if os.name == "nt" else {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, env=os.environ | legacy
    )
    assert done.returncode == 0, done.stderr
    assert b"\x1b" not in done.stdout + done.stderr
    return done.stdout.decode("cp1252")


@pytest.mark.parametrize("flags", ["", "--tile 32"])
def test_a_picture_to_a_file(cli, expected, flags):
    def run():
        cli(f"run model 细胞.tif {flags} -o y.npy")
        return np.load("y.npy")

    for result in on_each_engine(run, must_use_c=True):
        assert_matches(result, expected, NETWORK)


def test_a_wildcard_without_a_shell(expected):
    piped("-m", "planer", "run", "model", "*.tif", "-o", "out")
    for name in "a.npy", "细胞.npy":
        assert_matches(np.load(Path("out", name)), expected, NETWORK)


def test_chinese_names_in_a_pipe(cli):
    chain(("卷积", "relu", None)).save("named")
    for arguments in [
        ("-m", "planer", "inspect", "named"),
        ("-c", "import planer; print(planer.read_net('named').summary())"),
    ]:
        assert "\\u5377\\u79ef" in piped(*arguments)
    assert "卷积" in planer.read_net("named").summary()
