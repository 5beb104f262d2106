"""GeoTIFF files keep their place, and their gaps."""

import numpy as np
import pytest
import tifffile

import planer
from support.imaging import unchanged
from support.models.tiling_models import chain, noise

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SCALE, TIE, MATRIX, KEYS, NO_DATA = 33550, 33922, 34264, 34735, 42113
CORNER = [(SCALE, "d", 3, (0.5, 0.5, 0), True), (TIE, "d", 6, (0, 0, 0, 500, 4000, 0), True)]


def keys(raster_type=1):
    return KEYS, "H", 12, (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633), True


def result(tags, net=None, **options):
    tifffile.imwrite("a.tif", noise(32, 32), metadata=None, extratags=tags)
    planer.predict(net or unchanged(), "a.tif", out="y.tif", **options)
    with tifffile.TiffFile("y.tif") as file:
        assert len(file.pages) == 1
        return {tag.code: tag.value for tag in file.pages[0].tags}


@pytest.mark.parametrize("channels", [1, 2])
def test_the_place_is_kept(channels):
    tags = [*CORNER, keys(), (34737, "s", 0, "WGS 84|", True)]
    kept = result(tags, chain(planer.Conv2d(1, channels, 1, 1)), threshold=0.5)
    assert [kept[tag[0]] for tag in tags] == [tag[3] for tag in tags]


@pytest.mark.parametrize(
    ("options", "raster_type", "step", "corner"),
    [
        ({"resize": 16}, 1, 1, (500, 4000)),
        ({"resize": 16}, 2, 1, (500.25, 3999.75)),
        ({"crop": (16, 8)}, 1, 0.5, (506, 3996)),
        ({"net": chain(planer.UpSample(2))}, 1, 0.25, (500, 4000)),
    ],
)
def test_the_place_follows_the_pixels(options, raster_type, step, corner):
    kept = result([*CORNER, keys(raster_type)], **options)
    assert (kept[SCALE], kept[TIE]) == ((step, step, 0), (0, 0, 0, *corner, 0))
    matrix = 0.5, 0, 0, 500, 0, -0.5, 0, 4000, *[0] * 7, 1
    kept = result([(MATRIX, "d", 16, matrix, True), keys(raster_type)], **options)
    assert kept[MATRIX][:8] == (step, 0, 0, corner[0], 0, -step, 0, corner[1])


@pytest.mark.parametrize(
    ("dtype", "mark"),
    [("f4", "-9999"), ("i2", "-32768"), ("u2", "0"), ("f4", "nan"), ("f4", "-3.40282346639e+38")],
)
def test_gaps_are_left_out_of_statistics_and_stay_gaps(dtype, mark):
    heights = (150 + 20 * noise(32, 32)).astype(dtype)
    heights[:8] = float(mark)
    tifffile.imwrite("a.tif", heights, extratags=[(NO_DATA, "s", 0, mark, True)])
    y = planer.predict(unchanged(), "a.tif", normalize="minmax")[0, 0, 8:]
    assert (y.min(), y.max()) == pytest.approx((0, 1), abs=1e-6)
    planer.predict(chain(planer.Conv2d(1, 1, 3, 1)), "a.tif", out="y.tif", tile=16)
    with tifffile.TiffFile("y.tif") as file:
        gaps = np.isnan(file.asarray())
        assert gaps[:8].all() and not gaps[8:].any() and file.pages[0].tags[NO_DATA].value == "nan"
