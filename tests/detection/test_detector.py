"""From picture to boxes, with the tiny YOLO that data/train_shapes.py trained."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from planer import Layer, Net, PlanerError, read_net
from planer_layers_detection import Detections, Detector, draw_detections

DATA = Path(__file__).with_name("data")
NAMES = (DATA / "shapes.names").read_text().split()
# For each class in turn, x1, y1, x2, y2.
WIDE = (300, 640), [(40, 50, 190, 160), (260, 130, 400, 270), (460, 30, 610, 180)]
TALL = (501, 277), [(130, 20, 250, 130), (20, 170, 160, 290), (110, 330, 250, 470)]


def scene(size, boxes):
    """Drawn by another library than the training pictures were."""
    picture = np.full((*size, 3), (235, 230, 210), np.uint8)
    cv2.rectangle(picture, boxes[0][:2], boxes[0][2:], (200, 30, 30), -1)
    x1, y1, x2, y2 = boxes[1]
    cv2.ellipse(picture, (((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), 0), (20, 130, 40), -1)
    x1, y1, x2, y2 = boxes[2]
    cv2.fillPoly(picture, [np.array([(x1, y2), (x2, y2), ((x1 + x2) // 2, y1)])], (30, 50, 190))
    return picture


@pytest.fixture(scope="module")
def detect():
    return Detector(DATA / "shapes.cfg")


def assert_finds(found, boxes):
    assert sorted(found.classes) == [0, 1, 2]
    assert (np.diff(found.scores) <= 0).all() and found.scores.min() > 0.5
    overlaps = box_iou(torch.tensor(found.boxes), torch.tensor(boxes)[found.classes]).diag()
    assert overlaps.min() > 0.8


@pytest.mark.parametrize(("size", "boxes"), [WIDE, TALL])
def test_finds_the_shapes_in_a_picture_that_is_not_square(detect, size, boxes):
    found = detect(scene(size, boxes))
    assert [column.dtype for column in found] == ["float32", "float32", "int64"]
    assert_finds(found, boxes)


def test_a_saved_model_keeps_its_size(detect, tmp_path):
    detect.net.save(tmp_path / "shapes")
    reloaded = Detector(read_net(tmp_path / "shapes"))
    assert reloaded.size == (96, 128)
    np.testing.assert_array_equal(reloaded(scene(*WIDE)).boxes, detect(scene(*WIDE)).boxes)
    assert_finds(Detector(detect.net, 160)(scene(*TALL)), TALL[1])


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: x / 255,
        lambda x: x.astype(">u2") * 257,
        lambda x: np.dstack([x, np.full_like(x[..., 0], 255)]),
        lambda x: Image.fromarray(x).quantize(),
        lambda x: Image.fromarray(x).convert("CMYK"),
    ],
)
def test_a_pictures_encoding_changes_nothing(detect, recode):
    picture = scene(*WIDE)
    np.testing.assert_allclose(detect(recode(picture)).boxes, detect(picture).boxes, atol=0.01)


def test_grey_blank_and_tiny_pictures(detect):
    assert_finds(detect(cv2.cvtColor(scene(*WIDE), cv2.COLOR_RGB2GRAY)), WIDE[1])
    for shape in (200, 300, 3), (1, 1), (1, 5000, 3):
        found = detect(np.full(shape, 128, np.uint8))
        assert [column.shape for column in found] == [(0, 4), (0,), (0,)]


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (np.zeros((3, 40, 40), np.uint8), r"height, width.*\(3, 40, 40\)"),
        (np.zeros((1, 40, 40, 3), np.uint8), "one picture"),
        (np.zeros((0, 40, 3), np.uint8), "one picture"),
        ("dog.jpg", "got a str"),
        (np.full((4, 4, 3), 255.0), "must lie in 0..1"),
        (np.full((4, 4, 3), np.nan), "must lie in 0..1"),
        (np.zeros((4, 4, 3), np.int64), "cast it to uint8"),
    ],
)
def test_unusable_pictures_are_refused(detect, picture, message):
    with pytest.raises(PlanerError, match=message):
        detect(picture)


class Scripted(Net):
    """Gives fixed rows, and keeps its input for the test to see."""

    def __init__(self, rows):
        class Answer(Layer):
            def forward(_, x):
                seen.append(x)
                return np.float32([rows])

        self.answer, self.seen = Answer(), (seen := [])

    def forward(self, x):
        return self.answer(x)


ROWS = [
    (30, 50, 20, 10, 0.9, 1.0, 0.2),
    (31, 50, 20, 10, 0.8, 1.0, 0.2),  # suppressed by the first
    (31, 50, 20, 10, 0.7, 0.1, 1.0),  # the same place, another class
    (95, 70, 20, 20, 0.6, 1.0, 0.0),  # over the picture's edge
    (50, 10, 20, 10, 0.9, 1.0, 0.0),  # on the grey bar
    (70, 40, 10, 10, 0.5, 0.4, 0.4),  # too unlikely
]
BOXES = [[80, 80, 160, 120], [84, 80, 164, 120], [340, 140, 400, 200]]


def test_thresholds_suppression_and_the_way_back_to_the_pictures_pixels():
    picture, net = np.zeros((200, 400, 3), np.uint8), Scripted(ROWS)
    found = Detector(net, 100)(picture)
    assert (found.boxes.tolist(), found.classes.tolist()) == (BOXES, [0, 1, 0])
    np.testing.assert_allclose(found.scores, [0.9, 0.7, 0.6])
    assert Detector(net, 100, per_class=False)(picture).boxes.tolist() == BOXES[::2]
    assert Detector(net, 100, max_detections=2)(picture).boxes.tolist() == BOXES[:2]
    assert Detector(net, 100, score_threshold=0.75)(picture).boxes.tolist() == BOXES[:1]
    assert len(Detector(net, 100, iou_threshold=0.95)(picture).boxes) == 4


def test_the_v8_layout_is_asked_for_and_never_guessed():
    rows, picture = np.array(ROWS), np.zeros((200, 400, 3), np.uint8)
    net = Scripted(np.hstack([rows[:, :4], rows[:, 4:5] * rows[:, 5:]]).T)
    assert Detector(net, 100, layout="v8")(picture).boxes.tolist() == BOXES
    with pytest.raises(PlanerError, match="layout='v8'"):
        Detector(net, 100)(picture)


def test_unusable_nets_and_settings_are_refused():
    picture = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(PlanerError, match="size=416"):
        Detector(Scripted(ROWS))
    with pytest.raises(PlanerError, match="score_threshold must be from 0 to 1"):
        Detector(Scripted(ROWS), 8, score_threshold=25)
    with pytest.raises(PlanerError, match="decoding layers"):
        Detector(Scripted(np.zeros((255, 2, 2))), 8)(picture)
    with pytest.raises(PlanerError, match="NaN"):
        Detector(Scripted(np.full((2, 7), np.nan)), 8)(picture)


@pytest.mark.parametrize(("shape", "fitted"), [((150, 400), (36, 96)), ((32, 20), (64, 40))])
def test_letterboxing_matches_opencv(shape, fitted):
    picture, net = np.random.default_rng(0).random((*shape, 3), np.float32), Scripted(ROWS)
    Detector(net, (64, 96))(picture)
    down, across = (64 - fitted[0]) // 2, (96 - fitted[1]) // 2
    bars = (down, down), (across, across), (0, 0)
    expected = np.pad(cv2.resize(picture, fitted[::-1]), bars, constant_values=0.5)
    np.testing.assert_allclose(net.seen[-1][0].transpose(1, 2, 0), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(150, 400), (32, 20)])
def test_stretching_keeps_the_corner_pixels_as_darknet_does(shape):
    picture, net = np.random.default_rng(0).random((*shape, 3), np.float32), Scripted(ROWS[:1])
    found = Detector(net, (64, 96), stretch=True)(picture)
    x = torch.tensor(picture).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(x, (64, 96), mode="bilinear", align_corners=True)
    np.testing.assert_allclose(net.seen[-1], expected, atol=1e-4)
    scale = [shape[1] / 96, shape[0] / 64] * 2
    np.testing.assert_allclose(found.boxes, [np.multiply([20, 45, 40, 55], scale)], rtol=1e-6)


@pytest.mark.parametrize(("line", "stretch"), [("", True), ("letter_box=1", False)])
def test_alexeyabs_fork(detect, tmp_path, line, stretch):
    text = (DATA / "shapes.cfg").read_text().replace("[net]", f"[net]\n{line}")
    (tmp_path / "v4.cfg").write_text(text)
    read_net(tmp_path / "v4.cfg", DATA / "shapes.weights", fork="alexeyab").save(tmp_path / "v4")
    forked = Detector(tmp_path / "v4")
    assert (forked.stretch, detect.stretch) == (stretch, False)
    for net, eps in (forked.net, 1e-5), (detect.net, 1e-6):
        assert {each.eps for each in net.layers.values() if hasattr(each, "eps")} == {eps}
    with pytest.raises(PlanerError, match="'alexeyab'"):
        read_net(DATA / "shapes.cfg", fork="v4")


@pytest.mark.parametrize(
    ("lines", "fork", "boxes"),
    [
        ("", None, None),
        ("iou_loss=ciou", None, {"stretch": True}),
        ("nms_kind=greedynms\nbeta_nms=1", None, {"stretch": True, "diou": 0.6}),
        ("nms_kind=diounms\nbeta_nms=1", None, {"stretch": True, "diou": 1}),
        ("nms_kind=diounms", "pjreddie", None),
    ],
)
def test_options_of_the_fork_give_it_away(tmp_path, lines, fork, boxes):
    text = (DATA / "shapes.cfg").read_text().replace("[yolo]", f"[yolo]\n{lines}")
    (tmp_path / "v4.cfg").write_text(text)
    net = read_net(tmp_path / "v4.cfg", DATA / "shapes.weights", fork=fork)
    assert net.meta.get("recipe", {}).get("boxes") == boxes


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(
    ("orientation", "turn"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90")]
)
def test_a_photo_is_turned_upright(detect, tmp_path, orientation, turn, suffix):
    upright, path = scene(*WIDE), tmp_path / f"photo.{suffix}"
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(upright).transpose(Image.Transpose[turn]).save(path, exif=exif)
    with Image.open(path) as photo:
        found = detect(photo)
        drawn = draw_detections(photo, found)
    np.testing.assert_array_equal(found.boxes, detect(upright).boxes)
    np.testing.assert_array_equal(drawn, draw_detections(upright, found))


def test_drawing_marks_each_box_on_a_copy():
    picture = np.zeros((120, 200), np.float32)
    boxes = np.float32([[20, 40, 80, 100], [110, 50, 190, 110]])
    drawn = draw_detections(picture, Detections(boxes, [0.9, 0.5], [0, 2]), NAMES)
    assert (drawn.shape, drawn.dtype, picture.any()) == ((120, 200, 3), np.uint8, False)
    assert drawn[40:101, [20, 80]].any(axis=2).all() and drawn[110, 110:191].any(axis=1).all()
    assert drawn[30:40, 20:60].any() and not drawn[45:95, 25:75].any()
    assert drawn[100, 50].tolist() != drawn[110, 150].tolist()
    with pytest.raises(PlanerError, match="class 2 has no name"):
        draw_detections(picture, Detections(boxes, [0.9, 0.5], [0, 2]), NAMES[:2])


def test_the_example(tmp_path):
    Image.fromarray(scene(*WIDE)).save(tmp_path / "scene.jpg")
    script = Path(__file__).parents[2] / "examples" / "darknet.py"
    command = [sys.executable, script, DATA / "shapes.cfg", "scene.jpg"]
    options = {"cwd": tmp_path, "text": True, "capture_output": True}
    done = subprocess.run([*command, "--names", DATA / "shapes.names"], check=True, **options)
    assert sorted(line.split(":")[0] for line in done.stdout.splitlines()[:-1]) == sorted(NAMES)
    assert Image.open(tmp_path / "detections.png").size == (640, 300)
    failed = subprocess.run([*command, "--weights", "absent.weights"], **options)
    assert failed.returncode == 1 and failed.stderr.startswith("error: ")
