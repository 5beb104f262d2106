"""The features of many pictures, in one array or table."""

import csv
from pathlib import Path

import numpy as np
import pytest

import planer
from planer_layers_basic import GlobalPool
from support.accuracy import assert_matches
from support.models.tiling_models import chain

PICTURES = [np.random.default_rng(n).integers(0, 256, (8 + n, 9, 3), np.uint8) for n in range(3)]
MEANS = np.float32([picture.mean((0, 1)) / 255 for picture in PICTURES])


@pytest.fixture
def net(cli):
    net = chain(GlobalPool())
    planer.set_recipe(net, features=True)
    net.save("net")
    for n, picture in enumerate(PICTURES):
        planer.write_image(f"photos/{n}.png", picture)
    return net


def test_each_picture_has_a_row(cli, net):
    for source in "photos", PICTURES:
        assert_matches(planer.predict(net, source), MEANS)
    assert_matches(planer.predict(net, PICTURES[:1]), MEANS[:1])
    for out in "all.npy", "all.npy", "all.npz", "all.csv", "each":
        cli(f"run net photos -o {out}")
    assert_matches(np.load("all.npy"), MEANS)
    assert_matches(np.load("each/1.npy"), MEANS[1:2])
    with np.load("all.npz") as both:
        assert_matches(both["features"], MEANS)
        assert [Path(name).stem for name in both["files"]] == ["0", "1", "2"]
    rows = list(csv.reader(Path("all.csv").read_text().splitlines()))
    assert_matches(np.float32([row[2:] for row in rows[1:]]), MEANS)


def test_a_damaged_picture_shifts_no_rows(net):
    Path("photos/1.png").write_bytes(b"no picture")
    with pytest.raises(planer.InputError, match=r"1\.png"):
        planer.predict(net, "photos", out="all.npy")
    assert not Path("all.npy").exists()
