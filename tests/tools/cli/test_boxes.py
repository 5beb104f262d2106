"""`planer run` with a detector."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import planer
from planer_layers_detection import draw_detections
from support.models.detectors import fixed_rows

SHAPES = Path(__file__).parents[2] / "detection" / "data"
V8 = np.float32([[20, 30, 20, 10, 0.1, 0.9], [50, 40, 8, 8, 0.5, 0.2], [9, 30, 4, 4, 0, 0]]).T
NAMES = {0: "=cat", 1: "犬"}
# The picture is 128x64, so it is halved and put 16 pixels below the top.
FOUND = [("犬", 0.9, [20, 18, 60, 38]), ("=cat", 0.5, [92, 40, 108, 56])]


@pytest.fixture(autouse=True)
def files(cli):
    fixed_rows("yolo.onnx", V8, task="detect", names=NAMES, imgsz=[64, 64])
    fixed_rows("bare.onnx", V8)
    Image.new("RGB", (128, 64), "navy").save("photo.png")


def table(path):
    rows = json.loads(Path(path).read_text("utf-8"))
    return [(r["label"], r["score"], [r[k] for k in ("x1", "y1", "x2", "y2")]) for r in rows]


def test_boxes_with_their_names(cli):
    cli("run yolo.onnx photo.png -o found.json")
    assert table("found.json") == FOUND
    cli("run yolo.onnx photo.png -o found.csv")
    assert list(csv.reader(Path("found.csv").read_text("utf-8").splitlines())) == [
        ["file", "item", "rank", "class", "label", "score", "x1", "y1", "x2", "y2"],
        ["photo.png", "0", "1", "1", "犬", "0.9", "20.0", "18.0", "60.0", "38.0"],
        ["photo.png", "0", "2", "0", "'=cat", "0.5", "92.0", "40.0", "108.0", "56.0"],
    ]
    printed = cli("run yolo.onnx photo.png --top 1").out
    assert printed.split() == ["photo.png", "90.0%", "20", "18", "60", "38", "1", "犬"]


def test_a_stored_score_threshold_leaves_the_networks_output_alone(cli):
    cli("convert yolo.onnx --threshold 0.6 -o strict")
    cli("run strict photo.png -o found.json")
    assert table("found.json") == FOUND[:1]
    cli("run strict photo.png --resize 64x64 -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy")[0], V8)


def test_tiles_are_not_passed_over(cli):
    err = cli("run yolo.onnx photo.png --tile 32 -o found.json", status=1).err
    assert "--tile does not apply to boxes" in err


def test_a_picture_shows_the_boxes(cli):
    cli("run yolo.onnx photo.png -o found.png")
    found = planer.predict(planer.read_net("yolo.onnx"), "photo.png")
    assert found.boxes.tolist() == [box for *_, box in FOUND]
    expected = draw_detections(Image.open("photo.png"), found, list(NAMES.values()))
    np.testing.assert_array_equal(Image.open("found.png"), expected)


def test_an_array_is_still_the_networks_own_output(cli, refused):
    Image.new("RGB", (64, 64)).save("square.png")
    cli("run yolo.onnx square.png -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), V8[None])
    refused("run yolo.onnx photo.png -o z.npy", "64x64")


def test_flags_stand_in_for_metadata_and_can_be_stored(cli, refused):
    Path("names.txt").write_text("=cat\n犬\n", "utf-8")
    refused("run bare.onnx photo.png -o found.json", "layout")
    cli("convert bare.onnx --layout v8 --labels names.txt --threshold 0.6 -o m.planer")
    cli("run m.planer photo.png -o found.json")
    assert table("found.json") == FOUND[:1]
    cli("run m.planer photo.png --stretch -o found.json")
    assert table("found.json") == [("犬", 0.9, [20, 25, 60, 35])]


def test_finding_nothing_is_an_empty_table(cli):
    Path("found.csv").write_text("an earlier result")
    cli("run yolo.onnx photo.png --threshold 0.95 -o found.csv")
    assert Path("found.csv").read_text() == "file,item,rank,class,label,score,x1,y1,x2,y2\n"
    assert "nothing was found" in cli("run yolo.onnx photo.png --threshold 0.95").out


def test_a_darknet_model_on_a_turned_photo_and_a_stack(cli):
    for suffix in "cfg", "weights", "names":
        shutil.copy(SHAPES / f"shapes.{suffix}", ".")
    upright = Image.new("RGB", (320, 200), (235, 230, 210))
    ImageDraw.Draw(upright).ellipse((190, 40, 290, 140), (20, 130, 40))
    (exif := Image.Exif())[274] = 6
    upright.rotate(90, expand=True).save("turned.jpg", exif=exif)
    frames = np.uint16([np.full_like(upright, 200), upright]) * 257
    tifffile.imwrite("movie.tif", frames, photometric="rgb", metadata={"axes": "TYXS"})
    cli("run shapes.cfg turned.jpg movie.tif --labels shapes.names -o found.json")
    assert [row["item"] for row in json.loads(Path("found.json").read_text())] == [0, 1]
    for label, _, box in table("found.json"):
        assert label == "ellipse"
        np.testing.assert_allclose(box, (190, 40, 290, 140), atol=10)
    cli("run shapes.cfg turned.jpg -o drawn --format jpg")
    assert Image.open("drawn/turned.jpg").size == upright.size


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--crop 32", "--crop does not apply to boxes"),
        ("--mean 1,2", "--mean has 2 values, for 3"),
        ("--labels three.txt", "3 labels for 2 classes"),
        ("--layout v9", "layout must be one of"),
        ("--threshold 25", "from 0 to 1"),
    ],
)
def test_mistakes(refused, flags, message):
    Path("three.txt").write_text("a\nb\nc")
    refused(f"run yolo.onnx photo.png {flags} -o found.json", message)
