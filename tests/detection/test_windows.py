"""Objects in windows of a large picture, and in each frame of a stack or a video."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_layers_detection._detecting.detections import Detections, Patch
from planer_layers_detection._detecting.windows import joined, windows_over

SHAPES = Path(__file__).parent / "data"


def sighted(labels):
    """What a faultless detector finds. A key point is an object's first pixel in the window."""
    masks = [labels == n for n in np.unique(labels[labels > 0])]
    points = [np.argwhere(mask)[:, ::-1] for mask in masks]
    boxes = np.float32([[*each.min(0), *each.max(0) + 1] for each in points]).reshape(-1, 4)
    scores = np.float32([1 - labels[mask][0] / 100 for mask in masks])
    patches = [
        Patch(top, left, mask[top:bottom, left:right])
        for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int).tolist(), strict=True)
    ]
    return Detections(boxes, scores, np.zeros(len(masks), int)).having(
        patches=patches,
        picture_size=labels.shape,
        keypoints=np.float32([[*each[0], 1 / each[0].sum().clip(1)] for each in points]).reshape(
            -1, 1, 3
        ),
        corners=boxes[:, [[2, 3], [2, 1], [0, 1], [0, 3]]],
    )


SPAN = st.tuples(st.integers(0, 150), st.integers(3, 110)).map(lambda x: slice(x[0], sum(x)))


@given(st.lists(st.tuples(SPAN, SPAN), max_size=12), st.integers(40, 90))
def test_each_object_is_found_once_and_whole(places, window):
    labels = np.zeros((170, 200), int)
    for n, place in enumerate(places, 1):
        if not labels[place].any():
            labels[place] = n
    windows = windows_over(labels.shape, window, None)
    parts = [sighted(labels[top:bottom, left:right]) for left, top, right, bottom in windows]
    found, expected = joined(parts, windows, None), sighted(labels)
    for name in "boxes", "scores", "masks", "corners":
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))
    for [(x, y, _)], mask in zip(found.keypoints.astype(int), expected.masks, strict=True):
        assert mask[y, x]


@pytest.fixture
def shapes(cli):
    for suffix in "cfg", "weights":
        shutil.copy(SHAPES / f"shapes.{suffix}", ".")
    return planer.read_net("shapes.cfg")


def scene(height, width, corners):
    picture = np.full((height, width, 3), 30, np.uint8)
    for x, y in corners:
        picture[y : y + 24, x : x + 28] = 230, 200, 60
    return picture, [[x, y, x + 28, y + 24] for x, y in corners]


def test_small_objects_are_found_in_windows(shapes):
    picture, boxes = scene(300, 620, [(20, 30), (110, 110), (300, 85), (580, 260)])
    found = planer.predict(shapes, picture, window=128, overlap=48, threshold=0.5)
    np.testing.assert_allclose(found.boxes[found.boxes[:, 0].argsort()], boxes, atol=6)
    assert len(planer.predict(shapes, picture, window=128, top=2).boxes) == 2


def test_each_frame_has_its_own_boxes(cli, shapes):
    pytest.importorskip("imageio_ffmpeg")
    frames, boxes = zip(*(scene(96, 128, [(10 + 30 * n, 40)]) for n in range(3)), strict=True)
    for name in "film.tif", "film.mp4":
        planer.write_image(name, np.array(frames), axes="TYXS")
        found = planer.predict(shapes, name, threshold=0.5)
        np.testing.assert_allclose([each.boxes for each in found], boxes, atol=6)
    cli("run shapes.cfg film.mp4 --threshold 0.5 -o found.csv")
    rows = list(csv.DictReader(Path("found.csv").read_text().splitlines()))
    assert [row["item"] for row in rows] == ["0", "1", "2"]
    cli("run shapes.cfg film.mp4 --threshold 0.5 -o drawn.mp4")
    changes = np.abs(planer.read_image("drawn.mp4").pixels - np.int16(frames)).max((1, 3)) > 80
    assert changes.argmax(1).tolist() == pytest.approx([10, 40, 70], abs=6)
