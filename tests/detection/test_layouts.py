"""The ways in which detectors write their boxes, named by the caller or by the file."""

import numpy as np
import pytest

from planer import PlanerError, read_net
from planer_layers_detection import Detector
from support.models.detectors import fixed_rows

PICTURE = np.zeros((64, 96, 3), np.uint8)
NAMES = {0: "cat", 1: "dog", 2: "owl"}
CORNERS = np.float32([[10, 12, 30, 40], [12, 12, 30, 40], [50, 8, 90, 20], [70, 50, 80, 60]])
CENTRES = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES, CLASSES = np.float32([0.7, 0.6, 0.9, 0.01]), np.array([2, 2, 0, 1])
CHANCES = np.eye(3)[CLASSES] * SCORES[:, None]
SIDES = [96, 64, 96, 64]


def rows_of(layout):
    kind, _, fractions = layout.partition("-")
    boxes = (CORNERS if kind == "v10" else CENTRES) / (SIDES if fractions else 1)
    if kind in ("v10", "rtdetr"):
        return np.column_stack([boxes, SCORES, CLASSES])
    if kind == "v8":
        return np.hstack([boxes, CHANCES]).T
    return np.column_stack([boxes, SCORES, np.eye(3)[CLASSES]])


@pytest.fixture
def model(tmp_path):
    return lambda rows, size="64,96", **more: fixed_rows(tmp_path / "m.onnx", rows, size, **more)


def assert_found(found, is_end_to_end):
    """Only a net that has chosen its own boxes keeps the two that overlap."""
    kept = [2, 0, 1] if is_end_to_end else [2, 0]
    np.testing.assert_allclose(found.boxes, CORNERS[kept], atol=1e-4)
    np.testing.assert_allclose(found.scores, SCORES[kept])
    assert found.classes.tolist() == CLASSES[kept].tolist()


@pytest.mark.parametrize("unit", ["", "-fractions"])
@pytest.mark.parametrize("kind", ["v3", "v8", "v10", "rtdetr"])
def test_named_layouts(model, kind, unit):
    found = Detector(model(rows_of(kind + unit)), layout=kind + unit)(PICTURE)
    assert_found(found, kind in ("v10", "rtdetr"))


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("v10", {}),
        ("v10-fractions", {"layout": "v10"}),
        ("v3-fractions", {}),
        ("v8-fractions", {"layout": "v8"}),
        ("v8", {"layout": "v8-fractions"}),
    ],
)
def test_a_wrong_layout_is_refused_and_the_right_one_named(model, layout, options):
    with pytest.raises(PlanerError, match=f"layout='{layout}'"):
        Detector(model(rows_of(layout)), **options)(PICTURE)


@pytest.mark.parametrize("only_class", [0, 1])
def test_end_to_end_rows_of_one_class_do_not_pass_for_a_yolov5(model, only_class):
    rows = np.column_stack([CORNERS, SCORES, [only_class] * 4])
    with pytest.raises(PlanerError, match="layout='v10'"):
        Detector(model(np.vstack([rows, np.zeros((296, 6))])))(PICTURE)


@pytest.mark.parametrize("chance", [0.99998, 1])
def test_a_one_class_yolov5_needs_no_name(model, chance):
    """Its one likely box is large and central, so that it could pass for corners."""
    grid = [(x, y, 12, 12, 0.01, chance) for x in range(4, 96, 8) for y in range(4, 64, 8)]
    found = Detector(model([(30, 25, 60, 50, 0.9, chance), *grid]))(PICTURE)
    assert found.boxes.tolist() == [[0, 0, 60, 50]]


@pytest.mark.parametrize(
    ("layout", "metadata"),
    [
        ("v8", {"task": "detect", "end2end": False, "args": {"nms": False}}),
        ("v8", {"task": "detect"}),
        ("v10", {"task": "detect", "end2end": True}),
        ("v10", {"task": "detect", "end2end": False, "args": {"nms": True}}),
        ("v10", {"task": "detect"}),
        ("rtdetr-fractions", {"task": "detect", "head": "RTDETRDecoder"}),
        ("v3", {"stride": 32, "names": list(NAMES.values())}),
    ],
)
def test_ultralytics_metadata_names_the_layout(model, layout, metadata, tmp_path):
    net = read_net(model(rows_of(layout), **{"names": NAMES, **metadata}))
    net.save(tmp_path / "saved.planer")
    assert_found(Detector(tmp_path / "saved.planer")(PICTURE), layout not in ("v3", "v8"))
    assert net.meta["recipe"]["labels"] == ["cat", "dog", "owl"]


def test_metadata_gives_the_size_and_the_columns_that_are_no_classes(model):
    rows = np.vstack([rows_of("v8"), np.full((51, 4), 40)])
    path = model(rows, "h,w", task="pose", names=NAMES, imgsz=[64, 96], end2end=False)
    assert_found(Detector(path)(PICTURE), is_end_to_end=False)


@pytest.mark.parametrize("names", ["{0: 'a', 2: 'b'}", "[" * 500, "open('x')", "", "7"])
def test_unusable_metadata_is_no_recipe(model, names):
    assert "recipe" not in read_net(model(rows_of("v8"), task="detect", names=names)).meta
