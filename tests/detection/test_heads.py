"""Masks, key points and oriented boxes. `make check-vision` compares them with Ultralytics'."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import planer
from planer_layers_detection import Detector, draw_detections
from support.models.detectors import fixed_rows

cv2 = pytest.importorskip("cv2")

# It is halved, and put 16 pixels below the top.
PICTURE = np.zeros((64, 128, 3), np.uint8)


def export(folder, task, rows, **metadata):
    rows = np.float32(rows).T
    known = {"task": task, "names": {0: "cell"}, "imgsz": [64, 64], "end2end": False}
    return planer.read_net(fixed_rows(folder / "yolo.onnx", rows, **known | metadata))


class Segmenter(planer.Net):
    """Two boxes. The second one's weights are 0, so its mask is empty."""

    prototypes = np.random.default_rng(0).normal(size=(1, 2, 16, 16)).astype(np.float32)

    def forward(self, x):
        rows = [[30, 33, 41, 23, 0.9, 1, -2], [9, 30, 4, 4, 0.8, 0, 0]]
        return np.float32(rows).T[None], self.prototypes


def segmenter():
    recipe = {"labels": ["cell"], "boxes": {"layout": "v8", "head": "segment"}}
    return Detector(Segmenter(), 64, convention="yolov5", recipe=recipe)


@pytest.mark.parametrize(("height", "width", "bars"), [(64, 128, 16), (90, 131, 10), (38, 64, 13)])
def test_a_mask_is_its_logits_enlarged_without_the_bars(height, width, bars):
    found = segmenter()(np.zeros((height, width), np.uint8))
    logits = Segmenter.prototypes[0, 0] - 2 * Segmenter.prototypes[0, 1]
    cell = np.gcd(4, bars)
    logits = cv2.resize(logits, (64 // cell,) * 2)[bars // cell : -bars // cell]
    (left, top, right, bottom), (y, x) = found.boxes[0], np.indices((height, width))
    inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    np.testing.assert_equal(found.masks, [inside & (cv2.resize(logits, (width, height)) > 0)])
    np.testing.assert_equal(pickle.loads(pickle.dumps(found)).masks, found.masks)
    assert found.masks.dtype == bool and found.keypoints is found.corners is None


def test_a_mask_is_drawn():
    found = segmenter()(PICTURE)
    inner = np.s_[20:50, 25:95]  # away from the box and its label
    drawn = draw_detections(PICTURE, found).any(2)
    np.testing.assert_equal(drawn[inner][8:], found.masks[0][inner][8:])


@pytest.mark.parametrize("columns", [2, 3])
def test_key_points_lie_on_the_picture(cli, tmp_path, columns):
    points = np.array([[23.25, 34.75, 0.99], [70, 2, 0.1]])[:, :columns]
    net = export(tmp_path, "pose", [[24, 34, 16, 16, 0.9, *points.flat]], kpt_shape=[2, columns])
    found = planer.predict(net, PICTURE)
    expected = np.float32([[[46.5, 37.5, 0.99], [128, 0, 0.1]]])[..., :columns]
    np.testing.assert_equal(found.keypoints, expected)
    drawn = draw_detections(PICTURE, found)
    assert drawn[37, 46].any() and drawn[0, 127].any() == (columns == 2)
    planer.write_image("photo.png", PICTURE)
    cli("run yolo.onnx photo.png -o found.json")
    [row] = json.loads(Path("found.json").read_text())
    assert (row["keypoint0_x"], row["keypoint1_y"]) == (46.5, 0)
    assert row.get("keypoint0_confidence") == (0.99 if columns == 3 else None)
    assert "cell  keypoint0_x 46.5  keypoint0_y 37.5" in cli("run yolo.onnx photo.png").out


def test_oriented_boxes_are_suppressed_by_their_own_overlap(cli, tmp_path):
    """The second crosses the first, and has the same upright box. The third repeats the first."""
    angles = [np.pi / 4, -np.pi / 4, np.pi / 4 + 0.02]
    net = export(tmp_path, "obb", [[32, 32, 30, 4, 0.9 - k / 10, a] for k, a in enumerate(angles)])
    found = planer.predict(net, PICTURE)
    assert found.scores.tolist() == pytest.approx([0.9, 0.8])
    for corners, box, degrees in zip(found.corners, found.boxes, (45, -45), strict=True):
        expected = cv2.boxPoints(((64, 32), (60, 8), degrees))
        np.testing.assert_allclose(corners, expected[::-1], atol=1e-4)
        np.testing.assert_allclose(box, [*expected.min(0), *expected.max(0)], atol=1e-4)
    drawn = draw_detections(PICTURE, found).any(2)
    assert drawn[50:56, 82:88].any() and not drawn[50:60, 60:68].any()
    planer.write_image("photo.png", PICTURE)
    cli("run yolo.onnx photo.png -o found.json")
    row = json.loads(Path("found.json").read_text())[0]
    assert [row["corner3_x"], row["corner3_y"]] == pytest.approx(found.corners[0, 3], abs=0.01)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_columns_that_do_not_fit_the_head_are_refused(tmp_path, task):
    net = export(tmp_path, task, [[32, 32, 30, 4, 0.9, 0.5, 0.5]])
    with pytest.raises(planer.ModelError, match="do not fit"):
        planer.predict(net, PICTURE)
    assert len(planer.predict(net, PICTURE, head="detect").boxes) == 1


def test_nothing_found_has_empty_parts(tmp_path):
    pose = planer.predict(export(tmp_path, "pose", [[9, 30, 4, 4, 0, 1, 1, 1]]), PICTURE)
    turned = planer.predict(export(tmp_path, "obb", [[9, 30, 4, 4, 0, 1]]), PICTURE)
    detect = segmenter()
    detect.score_threshold = 1
    shapes = pose.keypoints.shape, turned.corners.shape, detect(PICTURE).masks.shape
    assert shapes == ((0, 1, 3), (0, 4, 2), (0, 64, 128))
