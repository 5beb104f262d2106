"""Objects and their measurements, against scikit-image."""

import csv
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import measure, segmentation

import planer
from planer_tools._objects import regions
from planer_tools._tiling import storage
from support.imaging import COLOUR, VOLUME, unchanged
from support.models.tiling_models import chain

SAME = unchanged()


def blobs(*shape, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return field > field.std()


def assert_measured(found, labels, spacing=None, values=None, axes="yx", mean="mean_GFP"):
    expected = measure.regionprops(labels, values, spacing=spacing)
    assert [int(row["label"]) for row in found] == [each.label for each in expected]
    for row, each in zip(found, expected, strict=True):
        assert float(row["area" if labels.ndim == 2 else "volume"]) == pytest.approx(each.area)
        assert [float(row[f"centroid_{a}"]) for a in axes] == pytest.approx(each.centroid)
        assert values is None or float(row[mean]) == pytest.approx(each.intensity_mean)


@given(
    st.lists(st.integers(1, 12), min_size=2, max_size=3),
    st.floats(0, 1),
    st.integers(1, 3),
    st.integers(0, 999),
)
def test_any_mask_gives_scikit_images_labels_and_table(shape, share, connectivity, seed):
    values = np.random.default_rng(seed).random(shape, np.float32)
    net, mask = unchanged(VOLUME) if len(shape) == 3 else SAME, values > np.float32(share)
    options = {"threshold": share, "connectivity": connectivity, "measure": 0}
    found = planer.predict(net, values[None, None], **options)
    labels = measure.label(mask, connectivity=min(connectivity, mask.ndim))
    np.testing.assert_array_equal(found.labels, labels)
    assert_measured(found, labels, None, np.float64(values), "zyx"[-mask.ndim :], "mean_0")


def test_a_plate_becomes_one_table_in_each_files_units(cli):
    SAME.save("same.planer")
    Path("plate").mkdir()
    masks = np.stack([blobs(60, 70, seed=k) for k in range(2)])
    stain = np.random.default_rng(0).integers(0, 65535, masks.shape, np.uint16)
    film = np.stack([stain, masks * np.uint16(65535)], 1)
    for name, x, axes, step in ("a", film[0], "CYX", 0.25), ("b", film, "TCYX", 2):
        about = {"axes": axes, "unit": "um", "Labels": ["GFP", "DAPI"] * (x.size // 8400)}
        tifffile.imwrite(
            f"plate/{name}.tif", x, imagej=True, resolution=(1 / step, 0.5 / step), metadata=about
        )
    flags = "--channels DAPI --objects --min-size 9 --drop-border --measure GFP"
    cli(f"run same.planer plate {flags} -o nuclei.csv")
    table = list(csv.DictReader(Path("nuclei.csv").read_text().splitlines()))
    assert " ".join(table[0]) == "file t label area centroid_y centroid_x unit mean_GFP"
    assert {row["unit"] for row in table} == {"um"}

    cli(f"convert same.planer {flags} -o counter.planer")
    cli("run counter.planer plate/b.tif -o labels.tif")
    written = planer.read_image("labels.tif")
    assert written.axes == "TYX" and written.calibration["X"][:2] == (2, "um")
    for name, t, step in ("a", "", 0.25), ("b", "0", 2), ("b", "1", 2):
        labels = segmentation.clear_border(measure.label(masks[(k := int(t or 0))]))
        labels = measure.label((np.bincount(labels.ravel()) >= 9)[labels] * labels)
        own = [row for row in table if (Path(row["file"]).stem, row["t"]) == (name, t)]
        assert len(own) > 5
        assert_measured(own, labels, (2 * step, step), stain[k])
        np.testing.assert_array_equal(written.pixels[k], labels)


def test_a_mask_written_to_a_table_has_a_row_for_each_object(cli):
    SAME.save("same.planer")
    picture = np.zeros((64, 64), np.uint8)
    Image.fromarray(picture).save("empty.png")
    picture[2:12, 2:12] = picture[30:50, 30:50] = 200
    tifffile.imwrite("cells.tif", picture, resolution=(72, 72), resolutionunit="inch")
    for flags in "", "--threshold 0.5":
        cli(f"run same.planer cells.tif {flags} -o objects.json")
        found = json.loads(Path("objects.json").read_text())
        assert [(row["area"], row["unit"]) for row in found] == [(100, "pixel"), (400, "pixel")]
    cli("run same.planer empty.png -o none.csv")
    assert Path("none.csv").read_text() == "file,label,area,centroid_y,centroid_x,unit\n"
    cli("run same.planer cells.tif --objects -o outlines.png")
    np.testing.assert_array_equal(
        (np.asarray(Image.open("outlines.png")) == (255, 200, 0)).all(-1),
        segmentation.find_boundaries(picture, mode="inner"),
    )


@pytest.mark.parametrize("suffix", ["ome.tif", "nii.gz"])
@pytest.mark.parametrize(("shape", "options"), [(VOLUME, {}), (None, {"volumes": True})])
def test_a_volume_is_measured_with_its_spacing(tmp_path, suffix, shape, options):
    mask, path = blobs(12, 20, 30), tmp_path / f"volume.{suffix}"
    scales = {"Z": (3, "mm"), "Y": (0.5, "mm"), "X": (250, "um")}
    scales["X"] = (0.25, "mm") if suffix == "nii.gz" else scales["X"]
    planer.write_image(path, np.float32(mask), axes="ZYX", calibration=scales)
    found = planer.predict(unchanged(shape) if shape else SAME, path, objects=True, **options)
    found.save(out := tmp_path / f"labels.{suffix}")
    labels = planer.read_image(out).to_array("ZYX")
    np.testing.assert_array_equal(measure.label(labels), measure.label(mask))
    spacing = np.array([3, 0.5, 0.25]) * (1 if suffix == "nii.gz" else 1000)
    assert_measured(found, labels, spacing, axes="zyx")


@pytest.mark.parametrize("rank", [2, 3])
def test_touching_balls_are_split_and_an_oval_is_not(rank):
    *across, x = np.ogrid[(slice(-12, 13),) * (rank - 1) + (slice(0, 90),)]
    off = sum(k**2 for k in across)
    mask = (off + (x - 12) ** 2 < 81) | (off + (x - 27) ** 2 < 81) | (off + (x - 65) ** 2 / 4 < 64)
    net, x = unchanged(VOLUME) if rank == 3 else SAME, np.float32(mask)[None, None]
    assert len(planer.predict(net, x, objects=True)) == 2
    found = planer.predict(net, x, split=True)
    assert sorted(row["centroid_x"] for row in found) == pytest.approx([12, 27, 65], abs=0.6)
    np.testing.assert_array_equal(found.labels > 0, mask)


def test_classes_are_named_and_kept_apart():
    scores = np.zeros((1, 3, 4, 6), np.float32)
    scores[0, 1, :2, :3] = scores[0, 2, :2, 3:] = 1
    options = {"objects": True, "apply": "argmax", "labels": ["ground", "live", "dead"]}
    found = planer.predict(unchanged(COLOUR), scores, **options)
    assert [(row["class"], row["area"]) for row in found] == [("live", 6), ("dead", 6)]
    assert planer.predict(unchanged(COLOUR), scores, mask_channel=2)[0]["centroid_x"] == 4


def test_a_coarse_or_cropped_result_is_measured_on_the_files_grid():
    picture = np.zeros((64, 80), np.float32)
    picture[20:40, 32:48] = 1
    coarse = chain(planer.Maxpool(2, 2), shape=(None, 1, None, None))
    halved = Image.fromarray(picture).resize((40, 32), Image.BILINEAR)
    rounded = (np.asarray(halved.resize((80, 64), Image.BILINEAR)) > 0.5).sum()
    cases = (coarse, {}, 320), (SAME, {"resize": (32, 40)}, rounded), (SAME, {"crop": 48}, 320)
    for net, options, area in cases:
        [row] = planer.predict(net, picture, objects=True, **options)
        assert (row["area"], row["centroid_y"], row["centroid_x"]) == (area, 29.5, 39.5)


def test_tiles_give_the_same_objects_without_holding_the_picture(monkeypatch):
    picture = np.kron(blobs(30, 40), np.ones((50, 50), np.float32))
    whole = planer.predict(SAME, picture, objects=True, measure=0)
    monkeypatch.setattr(regions, "_BAND_PIXELS", 50_000)
    monkeypatch.setattr(storage, "_SCRATCH_BYTES_IN_MEMORY", 0)
    tracemalloc.start()
    tiled = planer.predict(SAME, picture, objects=True, measure=0, tile=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tiled == whole and peak < picture.nbytes / 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tiled)).labels, measure.label(picture))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("same.planer logits.npy -o t.csv", "--apply sigmoid"),
        ("same.planer gaps.npy -o t.csv", "NaN"),
        ("colour.planer colours.npy --objects -o t.csv", "--mask-channel"),
        ("same.planer stack.tif --measure RFP -o t.csv", "no channel 'RFP'"),
        ("same.planer stack.tif --objects -o t.png", "one plane"),
        ("same.planer stack.tif --decode cellpose -o t.csv", "a flow for each axis"),
        ("same.planer stack.tif --decode stardist -o t.csv", "three or more rays"),
        ("same.planer stack.tif --decode omnipose -o t.csv", "mask, cellpose, stardist"),
        ("same.planer stack.tif --min-size -1 -o t.csv", "from 0"),
    ],
)
def test_refusals(refused, line, message):
    SAME.save("same.planer")
    unchanged(COLOUR).save("colour.planer")
    np.save("logits.npy", np.float32([[-4, 4]]))
    np.save("gaps.npy", np.float32([[np.nan, 1]]))
    np.save("colours.npy", np.zeros((1, 3, 5, 5), np.float32))
    tifffile.imwrite("stack.tif", np.zeros((2, 8, 8), np.uint8))
    refused(f"run {line}", message)


def test_a_mean_over_missing_values_is_null_in_json(tmp_path):
    picture = np.float32([[[[1, 0, 1]], [[np.nan, 0, 7]]]])
    planer.predict(SAME, picture, axes="NCYX", channels=0, measure=1, out=tmp_path / "t.json")
    assert [row["mean_1"] for row in json.loads((tmp_path / "t.json").read_text())] == [None, 7]


def test_saving_spares_the_picture(tmp_path):
    Image.new("L", (8, 8)).save(path := tmp_path / "cells.png")
    with pytest.raises(planer.InputError, match="overwrite"):
        planer.predict(SAME, path, objects=True).save(path)
