"""A model sees a picture at its own pixel size, and the result lies on the file's grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import planer
from support.imaging import GREY, VOLUME, unchanged
from support.models.tiling_models import chain

NET = chain(planer.Maxpool(3, 1, 1), shape=GREY)
PLANE = np.random.default_rng(0).random((40, 54), np.float32)


def by_pillow(size):
    def resized(x, size):
        return np.asarray(Image.fromarray(x).resize(size[::-1], Image.BILINEAR))

    return resized(ndimage.maximum_filter(resized(PLANE, size), 3), PLANE.shape)


@given(st.floats(0.1, 3), st.floats(0.1, 3), st.sampled_from([None, 32]))
def test_any_zoom_is_pillows_resizing_there_and_back(down, across, tile):
    expected = by_pillow((round(40 * down), round(54 * across)))
    found = planer.predict(NET, PLANE, zoom=(down, across), tile=tile)
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_a_stored_pixel_size_rescales_a_calibrated_file(cli):
    NET.save("net.planer")
    planer.write_image("x.tif", PLANE, calibration={"Y": (250, "nm"), "X": (1000, "nm")})
    cli("convert net.planer --pixel-size 0.5 -o sized.planer")
    cli("run sized.planer x.tif -o y.tif")
    result = planer.read_image("y.tif")
    np.testing.assert_allclose(result.pixels, by_pillow((20, 108)), atol=1e-5)
    assert result.calibration == planer.read_image("x.tif").calibration
    cli("run sized.planer x.tif --threshold 0.7 -o mask.npy")
    assert (np.load("mask.npy")[0, 0] == (result.pixels > 0.7)).all()
    cli("run sized.planer x.tif --zoom 1 -o same.npy")
    np.testing.assert_array_equal(np.load("same.npy"), NET(PLANE[None, None]))


@pytest.mark.parametrize("scale", [None, (1 / 72, "inch")])
def test_a_picture_without_a_size_is_taken_as_it_is(tmp_path, scale):
    planer.write_image(tmp_path / "x.tif", PLANE, calibration=scale and dict.fromkeys("YX", scale))
    with pytest.warns(UserWarning, match="states no size"):
        found = planer.predict(NET, tmp_path / "x.tif", pixel_size=0.5)
    np.testing.assert_array_equal(found, NET(PLANE[None, None]))


def test_a_volume_and_an_upscaled_result_keep_their_proportions():
    volume = np.ones((1, 1, 5, 7, 9), np.float32)
    np.testing.assert_allclose(planer.predict(unchanged(VOLUME), volume, zoom=1.7), volume, 1e-6)
    twice = chain(planer.UpSample(2), shape=GREY)
    assert planer.predict(twice, PLANE, zoom=0.7).shape == (1, 1, 80, 108)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--zoom 0", "1/32 to 32"),
        ("--zoom 1,2,3", "one for each of YX"),
        ("--zoom 2 --resize 8", "undo"),
        ("--pixel-size 0.5", "resolution for printing"),
    ],
)
def test_refusals(refused, flags, message):
    NET.save("net.planer")
    planer.write_image("x.tif", PLANE, calibration=dict.fromkeys("YX", (1 / 300, "inch")))
    refused(f"run net.planer x.tif {flags} -o y.tif", message)
