"""However a file spells a quantised product, it runs as one product of integers."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import planer
from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.fusion import fused_graph
from support.models.integer_spellings import SPELLINGS, spelled
from support.models.onnx_models import open_model, runtime

RELEASES = sorted(Path(__file__).parent.parent.glob("released/fixtures/*.quantized.zip"))
pytestmark = pytest.mark.parametrize("name", SPELLINGS)


def check(net, x, expected):
    for found in on_each_engine(net, x):
        assert_matches(found, expected, 0)
    products = [node.op for node in fused_graph(net, x.shape).nodes if node.op != "elementwise"]
    assert products in (["integerconv"], ["integerdense"])


def test_it_gives_the_bits_of_onnx_runtime(name):
    model, inputs = spelled(name)
    (expected,) = runtime(model).run(None, inputs)
    assert len(np.unique(expected)) > 5  # so that not all of it is clipped
    check(open_model(model).net, inputs["x"], expected)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_file_that_a_release_cut_into_pieces_gives_what_it_gave(name, release, tmp_path):
    with zipfile.ZipFile(release) as archive:
        archive.extractall(tmp_path)
    expected = np.load(tmp_path / f"{name}.result.npy")
    check(planer.read_net(tmp_path / name), spelled(name)[1]["x"], expected)
