"""Flows and polygons. The fixtures are the answers of the real packages."""

from pathlib import Path

import numpy as np
import pytest
from skimage import measure

import planer
from planer_tools._objects import decoding
from support.imaging import unchanged
from support.models.tiling_models import chain

SAVED = dict(np.load(Path(__file__).parent / "fixtures" / "decoded.npz"))


def decoded(name, maps=None, **options):
    x = np.float32(SAVED[name] if maps is None else maps)
    shape = (None, len(x), *[None] * (x.ndim - 1))
    if name == "polygons":  # StarDist's nets give every second pixel
        x, net = x.repeat(2, 1).repeat(2, 2), chain(planer.Maxpool(1, 2), shape=shape)
        return planer.predict(net, x[None], decode="stardist", **options)
    return planer.predict(unchanged(shape), x[None], decode="cellpose", **options)


@pytest.mark.parametrize("name", ["flows", "flows_in_3d", "polygons"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_the_objects_are_those_of_the_package(name, is_cut, monkeypatch):
    if is_cut:
        monkeypatch.setattr(decoding, "_WINDOWS", {2: (40, 20), 3: (16, 8)})
    found, expected = decoded(name), SAVED[f"{name}_labels"]
    assert len(found) == len(np.unique(expected)) - 1 > 4
    np.testing.assert_array_equal(measure.label(found.labels), measure.label(expected))


@pytest.mark.parametrize("name", ["flows", "polygons"])
def test_the_threshold_is_for_the_probability(name):
    assert decoded(name, threshold=99) == decoded(name, 0 * SAVED[name]) == []
    assert len(decoded(name, threshold=0.4)) == len(decoded(name))


def test_cells_with_inconsistent_flows_are_dropped():
    weak = SAVED["flows"] * np.float32([0.25, 0.25, 1])[:, None, None]
    assert len(decoded("flows", weak)) < 3 < 12 < len(decoded("flows", weak, flow_error=0))


def test_rays_are_in_the_pixels_that_the_net_saw():
    maps, net = np.zeros((1, 17, 40, 40), np.float32), unchanged((None, 17, None, None))
    maps[0, 0, 20, 20], maps[0, 1:] = 1, 20
    [row] = planer.predict(net, maps, decode="stardist", zoom=2, threshold=0.3)
    assert row["area"] == pytest.approx(np.pi * 10**2, rel=0.05)
