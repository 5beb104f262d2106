"""What `predict` keeps from one picture to the next, and what the command starts without."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import planer
from planer_layers_basic.graphs import _shapes, shapes_of
from support.environments import ROOT
from support.models.tiling_models import chain


def test_a_size_is_worked_out_once(monkeypatch):
    net, picture = planer.read_net(ROOT / "examples/cells"), np.eye(37, 45, dtype=np.uint8)
    first = planer.predict(net, picture)  # which has to be padded
    monkeypatch.setattr(_shapes, "specialize", None)
    np.testing.assert_array_equal(planer.predict(net, picture), first)


def test_kept_shapes_follow_an_edit_and_go_with_their_net():
    net = chain(layer := planer.Reshape([4, -1]), shape=(None,))
    assert shapes_of(net.graph, [(12,)]).results == [(4, 3)]
    for _ in range(2):
        with pytest.raises(planer.LayerError, match="reshape"):
            shapes_of(net.graph, [(6,)])
    layer.shape = 3, -1
    assert shapes_of(net.graph, [(6,)]).results == [(3, 2)]
    graph = weakref.ref(net.graph)
    del net
    gc.collect()
    assert graph() is None


def test_a_short_run_imports_only_what_it_uses(tmp_path):
    script = """
import sys
from planer_tools._cli import main
assert main(["run", "examples/cells", "examples/nuclei.png", "-o", sys.argv[1]]) == 0
unused = {"tqdm", "planer_tools._quantizing", "planer_tools._drawing", "planer_tools._cli.convert"}
assert not unused & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "y.npy"], check=True, cwd=ROOT)
