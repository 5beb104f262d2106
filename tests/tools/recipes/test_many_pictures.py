"""`predict` on a folder or a list, and with a stack's axes."""

import json

import numpy as np
import pytest

import planer
from support.imaging import COLOUR, unchanged

SAME = unchanged()
PLANES = [np.ones((4, 5), np.float32), np.eye(6, dtype=np.float32)[::2]]


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / "plate" / name for name in ("a.tif", "b.tif")]
    for path, plane in zip(paths, PLANES, strict=True):
        planer.write_image(path, plane)
    (tmp_path / "plate" / "notes.md").write_text("no picture")
    return paths


def test_a_list_gives_a_list_and_a_folder_a_dict(paths):
    expected = [plane[None, None] for plane in PLANES]
    np.testing.assert_equal(planer.predict(SAME, [str(paths[0]), PLANES[1]]), expected)
    by_path = dict(zip(paths, expected, strict=True))
    np.testing.assert_equal(planer.predict(SAME, paths[0].parent), by_path)
    assert planer.predict(SAME, []) == []
    assert planer.predict(SAME, PLANES[0].tolist()).shape == (1, 1, 4, 5)


def test_they_are_written_to_a_folder_or_one_table(paths, tmp_path):
    planer.predict(SAME, paths[0].parent, out=tmp_path / "results", format="tif")
    np.testing.assert_equal(planer.read_image(tmp_path / "results" / "b.tif").pixels, PLANES[1])
    planer.predict(SAME, [paths[0], PLANES[1]], out=tmp_path / "table.json")
    rows = json.loads((tmp_path / "table.json").read_text())
    assert [(row["file"], row["area"]) for row in rows] == [(str(paths[0]), 20), *[("1", 1)] * 3]
    with pytest.raises(planer.InputError, match="overwrite"):
        planer.predict(SAME, paths, out=paths[0].parent, format="tif")


def test_an_error_names_its_file(paths):
    paths[1].write_bytes(b"II*\0")
    with pytest.raises(planer.InputError, match=r"b\.tif"):
        planer.predict(SAME, paths)


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (5, 6)), ("TZYX", (2, 4, 5, 6)), ("TZCYX", (2, 4, 3, 5, 6))]
)
def test_a_stack_can_keep_its_axes(tmp_path, axes, shape):
    stack = np.random.default_rng(0).random(shape, np.float32)
    scales = dict.fromkeys("YX", (0.5, "um"))
    planer.write_image(tmp_path / "x.tif", stack, axes=axes, calibration=scales)
    net = unchanged(COLOUR) if "C" in axes else SAME
    found = planer.predict(net, tmp_path / "x.tif", keep_axes=True)
    assert found.axes == axes and found.calibration["X"].step == 0.5
    np.testing.assert_array_equal(found.pixels, stack)
    np.testing.assert_array_equal(planer.predict(net, stack, axes=axes, keep_axes=True), stack)
