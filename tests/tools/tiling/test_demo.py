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

from planer import predict, read_net
from support.models.tiling_models import assert_tiles_exactly

EXAMPLES = Path(__file__).parents[3] / "examples"
PICTURE = np.asarray(Image.open(EXAMPLES / "nuclei.png"))
ANNOTATION = np.asarray(Image.open(Path(__file__).parent / "fixtures" / "nuclei_labels.png"))


@pytest.fixture(scope="module")
def net():
    return read_net(EXAMPLES / "cells")


def f1(regions, truth=ANNOTATION):
    """A match has an IoU above one half."""
    both = np.zeros((truth.max() + 1, regions.max() + 1))
    np.add.at(both, (truth, regions), 1)
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    matched = (both > either / 2)[1:, 1:].sum()
    return 2 * matched / (len(np.unique(truth)) - 1 + regions.max())


def with_speck(picture, side):
    picture = picture.copy()
    picture[40 : 40 + side, 140 : 140 + side] = np.iinfo(picture.dtype).max
    return picture


def noise(level, spread, dtype):
    return np.random.default_rng(0).normal(level, spread, (256, 256)).clip(0).astype(dtype)


FORMS = {
    "8 bits": PICTURE,
    "12 bits with an offset": PICTURE.astype(np.uint16) * 8 + 2000,
    "floats": PICTURE / np.float32(255),
    "floats less their background": PICTURE / 1000 - 0.05,
    "a speck": with_speck(PICTURE, 6),
    "a large speck in 16 bits": with_speck(PICTURE.astype(np.uint16) * 4, 30),
}
EMPTY = {
    "8 bits": noise(10, 2, np.uint8),
    "an offset": noise(2000, 30, np.uint16),
    "a speck": with_speck(noise(2000, 30, np.uint16), 6),
    "floats": noise(0.1, 0.01, np.float32),
    "flat": noise(100, 0, np.uint16),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_finds_the_nuclei_from_any_camera(net, form):
    assert f1(predict(net, FORMS[form], objects=True).labels) >= 0.9


@pytest.mark.parametrize("form", EMPTY)
def test_an_empty_well_has_none(net, form):
    assert predict(net, EMPTY[form], objects=True) == []


@pytest.mark.parametrize("zoom", [2, 3])
def test_enlarged_noise_is_not_taken_for_nuclei(net, zoom):
    assert predict(net, EMPTY["8 bits"], objects=True, zoom=zoom) == []


def test_the_blocks_of_a_jpeg_are_seldom_taken_for_nuclei(net, tmp_path):
    Image.fromarray(EMPTY["8 bits"]).save(tmp_path / "well.jpg", quality=75)
    assert len(predict(net, tmp_path / "well.jpg", objects=True)) <= 3


def test_zoom_undoes_a_magnification(net):
    large = np.asarray(Image.fromarray(PICTURE).resize((1536, 1536), Image.BICUBIC))
    original = predict(net, PICTURE, objects=True).labels
    assert f1(predict(net, large, objects=True, zoom=1 / 3).labels[1::3, 1::3], original) >= 0.9


def test_it_finds_more_nuclei_than_a_threshold(net):
    assert f1(measure.label(net(PICTURE[None, None])[0, 0] > 0.5)) >= 0.9
    assert f1(measure.label(filters.threshold_otsu(PICTURE) < PICTURE)) < 0.6


def test_it_tiles_exactly_at_odd_sizes(net):
    assert assert_tiles_exactly(net, PICTURE[None, None, :255, :301], 100) == 9


def test_the_demo_says_where_its_picture_is_and_needs_no_pytorch(tmp_path):
    result = tmp_path / "result.png"
    command = [sys.executable, "-X", "importtime", EXAMPLES / "demo.py", "-o", result]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert str(result) in done.stdout
    assert "torch" not in done.stderr
    outlined = (np.asarray(Image.open(result)) == (255, 200, 0)).all(-1)
    assert outlined.shape == PICTURE.shape and 0.02 < outlined.mean() < 0.1


def test_the_training_script_makes_a_model_of_the_shipped_shape(net, tmp_path, monkeypatch):
    main = runpy.run_path(str(EXAMPLES / "train_cells.py"))["main"]
    monkeypatch.setitem(main.__globals__, "PICTURES", 2)
    monkeypatch.setattr(sys, "argv", ["train", "--steps", "4", "--output", str(tmp_path / "m")])
    main()
    assert np.load(tmp_path / "m.npy").shape == np.load(EXAMPLES / "cells.npy").shape
    assert read_net(tmp_path / "m").meta["recipe"] == net.meta["recipe"]
    assert sum(path.stat().st_size for path in EXAMPLES.glob("cells.*")) < 500_000
