"""The demo's model finds real nuclei, and tiles exactly.

fixtures/nuclei_labels.png is the annotation that the 2018 Data Science Bowl published with the
demo's picture (BBBC038v1, Caicedo et al., Nature Methods 16, 2019; CC0), as StarDist ships it.
"""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import filters, measure

from planer import read_net
from support.models.tiling_models import assert_tiles_exactly

EXAMPLES = Path(__file__).parents[3] / "examples"
PICTURE = np.asarray(Image.open(EXAMPLES / "nuclei.png"))


@pytest.fixture(scope="module")
def net():
    return read_net(EXAMPLES / "cells")


def nuclei_found(inside):
    """How many annotated nuclei a connected region matches, with an IoU above one half."""
    truth = np.asarray(Image.open(Path(__file__).parent / "fixtures" / "nuclei_labels.png"))
    regions = measure.label(inside, connectivity=1)
    both = np.zeros((truth.max() + 1, regions.max() + 1))
    np.add.at(both, (truth, regions), 1)
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    return int((both / either > 0.5)[1:, 1:].sum())


def test_it_finds_more_nuclei_than_a_threshold(net):
    assert nuclei_found(net(PICTURE[None, None])[0, 0] > 0.5) >= 100
    assert nuclei_found(filters.threshold_otsu(PICTURE) < PICTURE) < 70


def test_it_tiles_exactly_at_odd_sizes(net):
    assert assert_tiles_exactly(net, PICTURE[None, None, :255, :301], 100) == 9


def test_the_demo_says_where_its_picture_is_and_needs_no_pytorch(tmp_path):
    result = tmp_path / "result.png"
    command = [sys.executable, "-X", "importtime", EXAMPLES / "demo.py", "-o", result]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert str(result) in done.stdout
    assert "torch" not in done.stderr
    outlined = (np.asarray(Image.open(result)) == (255, 200, 0)).all(-1)
    assert not outlined[:, :512].any() and 0.02 < outlined[:, 512:].mean() < 0.1


def test_the_training_script_makes_a_model_of_the_shipped_shape(net, tmp_path, monkeypatch):
    main = runpy.run_path(str(EXAMPLES / "train_cells.py"))["main"]
    monkeypatch.setitem(main.__globals__, "PICTURES", 2)
    monkeypatch.setattr(sys, "argv", ["train", "--steps", "4", "--output", str(tmp_path / "m")])
    main()
    assert np.load(tmp_path / "m.npy").shape == np.load(EXAMPLES / "cells.npy").shape
    assert sum(path.stat().st_size for path in EXAMPLES.glob("cells.*")) < 500_000
