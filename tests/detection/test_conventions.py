"""What a detector's net is given, and which boxes are kept, as its makers have it."""

import platform

import numpy as np
import pytest

import planer
from planer_layers_detection import Detector
from support.models.detectors import fixed_rows

ULTRALYTICS = {"task": "detect", "names": {0: "a"}, "imgsz": [64, 96], "end2end": False}
YOLOV5 = {"stride": 32, "names": ["a"]}
RTDETR = ULTRALYTICS | {"head": "RTDETRDecoder"}
BOX = [20, 20, 16, 16, 0.9]
RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.integers(0, 256, (32, 96, 3), np.uint8)
# OpenCV's kernels for Arm round in their own way.
LEVELS = 0.01 if platform.machine().lower() in ("x86_64", "amd64") else 1.01


@pytest.fixture
def model(tmp_path):
    def read(rows, size="64,96", **more):
        planer.read_net(fixed_rows(tmp_path / "m.onnx", rows, size, **more)).save(tmp_path / "m")
        return planer.read_net(tmp_path / "m")

    return read


@pytest.fixture
def given(monkeypatch):
    """The arrays that nets are called with, as pictures."""
    seen, call = [], planer.Net.__call__

    def spy(net, x):
        seen.append(x[0].transpose(1, 2, 0))
        return call(net, x)

    monkeypatch.setattr(planer.Net, "__call__", spy)
    return seen


def between_bars(picture, grey, heights=(16, 16)):
    return np.pad(np.float32(picture), [heights, (0, 0), (0, 0)], constant_values=grey)


@pytest.mark.parametrize(
    ("shape", "height"), [((150, 400), 36), ((11, 25), 42), ((64, 192), 32), ((333, 517), 62)]
)
def test_ultralytics_resizes_bytes_with_opencv_between_bars_of_114(model, given, shape, height):
    cv2 = pytest.importorskip("cv2")
    picture = RANDOM.integers(0, 256, (*shape, 3), np.uint8)
    planer.predict(model(np.transpose([BOX]), **ULTRALYTICS), picture)
    expected = between_bars(cv2.resize(picture, (96, height)), 114, [(64 - height) // 2] * 2)
    np.testing.assert_allclose(given[-1] * 255, expected, atol=LEVELS)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_rtdetr_is_stretched_by_pixel_centres(model, given, scale):
    cv2 = pytest.importorskip("cv2")
    picture = RANDOM.integers(0, 256, (75, 50, 3), np.uint8) * scale
    planer.predict(model([[0.5, 0.5, 0.2, 0.2, 0.9, 0]], **RTDETR), picture)
    expected = cv2.resize(picture, (96, 64)) / scale
    np.testing.assert_allclose(given[-1] * 255, expected, atol=LEVELS)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_rtdetr_may_give_a_score_for_each_class(model, classes):
    rows = [[0.5, 0.5, 0.25, 0.25, *[0.1] * (classes - 1), score] for score in (0.8, 0.2)]
    net = model(rows, **RTDETR | {"names": dict(enumerate("abc"[:classes]))})
    boxes, scores, found = planer.predict(net, PICTURE)
    assert (boxes.tolist(), found.tolist()) == ([[36, 12, 60, 20]], [classes - 1])
    assert scores == pytest.approx([0.8])


def test_bars_end_at_the_stride_where_ultralytics_exported_any_size(model, given):
    found = planer.predict(model(np.transpose([BOX]), "h,w", **ULTRALYTICS), PICTURE[:27])
    np.testing.assert_allclose(given[-1] * 255, between_bars(PICTURE[:27], 114, (2, 3)), atol=1e-4)
    assert found.boxes.tolist() == [[12, 10, 28, 26]]


@pytest.mark.parametrize(
    ("metadata", "options", "grey", "overlapping", "most"),
    [
        (ULTRALYTICS, {}, 114, 2, 300),
        (ULTRALYTICS, {"iou": 0.5, "top": 400}, 114, 1, 400),
        (YOLOV5, {}, 114, 1, 1000),
        ({}, {"layout": "v3"}, 127.5, 1, 1536),
        ({}, {"layout": "v3", "convention": "ultralytics"}, 114, 2, 300),
    ],
)
def test_each_familys_own_limits(model, given, metadata, options, grey, overlapping, most):
    def count(rows):
        net = model(np.transpose(rows) if "task" in metadata else rows, **metadata)
        planer.set_recipe(net, **options)
        found = planer.predict(net, PICTURE)
        np.testing.assert_equal(tuple(Detector(net)(PICTURE)), tuple(found))
        return len(found.boxes)

    assert count([[12, 30, 16, 16, 0.9], [16, 30, 16, 16, 0.8]]) == overlapping  # an IoU of 0.6
    assert count([[x + 1, y, 1, 1, 0.9] for x in range(0, 96, 2) for y in range(16, 48)]) == most
    assert given[-1][0, 0] * 255 == pytest.approx([grey] * 3)


def test_distance_lessens_an_overlap_as_in_torchvisions_diou(model):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision").ops
    rows = np.column_stack([RANDOM.uniform(16, 32, (200, 4)), np.linspace(0.9, 0.3, 200)])
    boxes = ops.box_convert(torch.tensor(rows[:, :4]), "cxcywh", "xyxy")
    overlaps, kept = ops.distance_box_iou(boxes, boxes), []
    for row in range(len(rows)):
        kept += [] if (overlaps[row, kept] > 0.45).any() else [row]
    net = model(rows, "64,64")
    planer.set_recipe(net, {"boxes": {"layout": "v3", "diou": 1}})
    np.testing.assert_allclose(Detector(net)(np.ones((64, 64))).boxes, boxes[kept], atol=1e-4)
    assert len(kept) > len(ops.nms(boxes, torch.tensor(rows[:, 4]), 0.45))


@pytest.mark.parametrize(
    ("options", "prepared"),
    [
        ({"scale": 1}, lambda x: x),
        ({"scale": 1, "bgr": True, "mean": [1, 2, 3]}, lambda x: x[..., ::-1] - [1, 2, 3]),
        ({"mean": 0.5, "std": 0.25, "clip": [-1, 1]}, lambda x: (x / 63.75 - 2).clip(-1, 1)),
        (
            {"normalize": "imagenet"},
            lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        ),
    ],
)
def test_stages_prepare_the_picture_and_its_bars(model, given, options, prepared):
    net = model([BOX])
    planer.set_recipe(net, layout="v3", **options)
    planer.predict(net, PICTURE)
    Detector(net)(PICTURE / 255)
    for x in given[-2:]:
        np.testing.assert_allclose(x, prepared(between_bars(PICTURE, 127.5)), atol=1e-4)


def test_a_scale_may_bring_deeper_values_to_1(model, given):
    planer.predict(model([BOX]), PICTURE.astype(np.uint16) * 16, layout="v3", scale=1 / 4080)
    np.testing.assert_allclose(given[-1], between_bars(PICTURE / 255, 0.5), atol=1e-6)


def test_statistics_leave_the_bars_out(model, given):
    net = model([BOX])
    planer.set_recipe(net, layout="v3", normalize="standard")
    planer.predict(net, PICTURE)
    standard = (PICTURE - PICTURE.mean((0, 1))) / PICTURE.std((0, 1))
    np.testing.assert_allclose(given[-1][16:48], standard, atol=1e-4)
    with pytest.raises(planer.InputError, match="planer.predict"):
        Detector(net)


@pytest.mark.parametrize("picture", [PICTURE, PICTURE * np.uint16(257), PICTURE / 255])
def test_a_net_of_integers_gets_bytes(model, given, picture):
    found = planer.predict(model([BOX], dtype="uint8"), picture, layout="v3")
    np.testing.assert_array_equal(given[-1], between_bars(PICTURE, 128))
    assert found.boxes.tolist() == [[12, 0, 28, 12]]


@pytest.mark.parametrize("size", ["24,24", "h,w"])
def test_an_ultralytics_classifier_resizes_as_torchvision_does(model, given, size):
    steps = pytest.importorskip("torchvision").transforms
    picture = steps.ToPILImage()(PICTURE)
    planer.predict(model([BOX], size, task="classify", names={0: "a"}, imgsz=[24, 24]), picture)
    expected = steps.CenterCrop(24)(steps.Resize(24)(picture))
    np.testing.assert_allclose(given[-1] * 255, expected, atol=1e-4)
