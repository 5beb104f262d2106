"""A picture reaches a model in the range that the model takes."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import planer
from planer_core import Graph, Node, Value
from support.imaging import GREY, unchanged

pytestmark = pytest.mark.usefixtures("in_tmp_path")
EXAMPLES = Path(__file__).parents[3] / "examples"
NUCLEI = np.asarray(Image.open(EXAMPLES / "nuclei.png"))


def in_8_bits(source, **options):
    net = unchanged()
    planer.set_recipe(net, {"inputs": [{"stages": [{"kind": "depth", "value": 8}]}]})
    return planer.predict(net, source, **options)[0, 0]


def squares(dtype, background, level):
    picture = np.full((128, 128), background, dtype)
    picture[20:30, 20:30] = picture[70:90, 70:90] = level
    return picture


@pytest.mark.parametrize("side", [1, 3, 6])
@pytest.mark.parametrize(("ground", "level", "white"), [(40, 900, 1023), (2000, 2900, 4095)])
def test_a_saturated_speck_does_not_darken_the_rest(side, ground, level, white):
    picture = squares(np.uint16, ground, level)
    picture[:side, :side] = 60000
    assert in_8_bits(picture)[25, 25] == pytest.approx(level * 255 / white)


@given(st.floats(0.5, 6), st.integers(5000, 60000), st.sampled_from([1, 4, 16]))
def test_neither_does_a_blurred_one(sigma, peak, gain):
    clean = NUCLEI.astype(np.uint16) * gain
    y, x = np.ogrid[-100:412, -100:412]
    dusty = (clean + peak * np.exp(-(y * y + x * x) / (2 * sigma**2))).astype(np.uint16)
    np.testing.assert_array_equal(in_8_bits(dusty)[200:], in_8_bits(clean)[200:])


def test_a_speck_on_a_picture_without_a_background():
    picture = np.random.default_rng(0).integers(0, 1000, (256, 256), np.uint16)
    picture[:20, :20] = 65535
    np.testing.assert_allclose(in_8_bits(picture)[20:], picture[20:] / 1023 * 255, 1e-6)


def test_one_cell_in_an_empty_field_is_no_speck():
    picture = np.random.default_rng(0).normal(2000, 30, (512, 512)).astype(np.uint16)
    picture[:15, :15] = 30000
    assert in_8_bits(picture)[0, 0] == pytest.approx(30000 / 32767 * 255)


def test_dust_does_not_change_the_demos_count():
    measure = pytest.importorskip("skimage.measure")
    net, picture = planer.read_net(EXAMPLES / "cells"), NUCLEI.astype(np.uint16) * 4

    def count():
        return measure.label(planer.predict(net, picture)[0, 0] > 0.5, connectivity=1).max()

    clean = count()
    picture[:6, :6] = 65535
    assert clean > 130 and abs(count() - clean) <= 1


@pytest.mark.parametrize(("level", "expected"), [(0.9, 229.5), (200, 200), (900, 900 / 1023 * 255)])
def test_floats_reach_8_bits(level, expected):
    picture = squares(np.float32, level / 50, level)
    picture[0, :2] = 1e6, np.nan
    tifffile.imwrite("a.tif", picture)
    assert in_8_bits("a.tif")[25, 25] == pytest.approx(expected)
    assert in_8_bits(picture)[25, 25] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["percentile", "minmax"])
def test_a_normalised_picture_reaches_8_bits(method):
    picture, expected = squares(np.uint16, 2000, 2900), squares(np.uint8, 0, 255)
    np.testing.assert_allclose(in_8_bits(picture, normalize=method), expected, 1e-6)
    np.testing.assert_allclose(in_8_bits(picture, normalize=method, std=1 / 255), expected, 1e-6)
    x, y = Value("x", GREY, "uint8"), Value("y")
    net = planer.Net.from_graph(Graph([x], [Node.of(planer.Identity(), [x], [y])], y))
    np.testing.assert_array_equal(planer.predict(net, picture, normalize=method)[0, 0], expected)


def test_values_around_0_are_not_given_to_a_model_of_8_bits():
    with pytest.raises(planer.InputError, match="takes values of 8 bits"):
        in_8_bits(NUCLEI, normalize="standard")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32"])
def test_measurements_keep_their_values(dtype):
    tifffile.imwrite("a.tif", scan := squares(dtype, -100 if dtype[0] == "i" else 0, 120))
    np.testing.assert_array_equal(planer.predict(unchanged(), "a.tif")[0, 0], scan)


def test_a_camera_that_states_its_depth():
    tifffile.imwrite("a.ome.tif", squares(np.uint16, 0, 4095), metadata={"SignificantBits": 12})
    assert planer.predict(unchanged(), "a.ome.tif").max() == 1


def test_imagejs_signed_integers():
    scan, line = squares(np.int32, -1000, 250), {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite("a.tif", (scan + 32768).astype(np.uint16), imagej=True, metadata=line)
    np.testing.assert_array_equal(planer.predict(unchanged(), "a.tif")[0, 0], scan)
