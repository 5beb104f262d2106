import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import planer
from planer_tools import _console as console
from support.accuracy import assert_matches
from support.models.small_nets import UNet, chain, seeded
from support.other_systems import needs_links

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
X = (np.moveaxis(PIXELS, -1, 0)[None] / 255).astype(np.float32)


class TwoWays(planer.Net):
    def forward(self, a, b):
        return {"sum": a + b, "../difference": a - b}


@pytest.fixture(autouse=True)
def nets(cli):
    from PIL import Image

    pooled = ("p", "globalpool", None), ("f", "flatten", None)
    made = {
        "filter": chain(("c", "conv", (3, 3, 3, 1)), ("s", "sigmoid", None)),
        "classes": chain(("c", "conv", (3, 6, 3, 1)), *pooled, ("d", "dense", (6, 7))),
        "unet": seeded(UNet(1)),
        "pair": TwoWays(),
    }
    for name, net in made.items():
        net.save(name)
    os.mkdir("in")
    Image.fromarray(PIXELS).save("in/a.png")
    np.save("x.npy", X)
    return made


def test_arrays_and_pictures_out(cli, nets):
    from PIL import Image

    expected = nets["filter"](X)
    for suffix in "npy", "png", "tif", "jpg":
        assert cli(f"run filter in/a.png -o out/y.{suffix}").err == f"wrote out{os.sep}y.{suffix}\n"
    assert_matches(np.load("out/y.npy"), expected)
    pixels = np.moveaxis(expected[0], 0, -1)
    assert_matches(tifffile.imread("out/y.tif"), expected[0])
    np.testing.assert_allclose(Image.open("out/y.png"), pixels * 255, atol=0.501)
    assert Image.open("out/y.jpg").format == "JPEG"
    assert len(os.listdir("out")) == 4


def test_a_layers_value_and_its_range(cli, nets):
    from PIL import Image

    logits = nets["filter"].values("c", X)
    assert "--range auto" in cli("run filter x.npy --select c -o y.png", status=1).err
    cli("run filter x.npy --select c --range auto -o y.png")
    expected = np.moveaxis(logits[0] - logits.min(), 0, -1) / np.ptp(logits) * 255
    np.testing.assert_allclose(Image.open("y.png"), expected, atol=0.501)
    cli("run filter x.npy --select c --apply sigmoid -o y.npy")
    assert_matches(np.load("y.npy"), nets["filter"](X))
    cli("run filter x.npy --apply argmax -o y.png")
    np.testing.assert_array_equal(Image.open("y.png"), logits[0].argmax(0))


def test_top_labels(cli, nets):
    import torch

    chances, best = torch.tensor(nets["classes"](X))[0].softmax(0).topk(3)
    Path("labels.txt").write_text("\r\n".join(f"猫 {n}" for n in range(7)), encoding="utf-8-sig")
    lines = cli("run classes in --top 3 --labels labels.txt").out.splitlines()
    assert lines[1].split() == [f"{chances[0]:.1%}", str(int(best[0])), "猫", str(int(best[0]))]
    cli("run classes in x.npy --top 3 -o top.csv")
    rows = list(csv.DictReader(Path("top.csv").read_text(encoding="utf-8").splitlines()))
    assert [int(row["class"]) for row in rows] == best.tolist() * 2
    cli("run classes x.npy --top 3 -o top.json")
    scores = [row["score"] for row in json.loads(Path("top.json").read_text())]
    np.testing.assert_allclose(scores, chances, atol=1e-5)


def test_bad_pictures_are_reported_and_the_rest_go_on(cli):
    whole = Path("in/a.png").read_bytes()
    tifffile.imwrite("in/z.tif", PIXELS)
    bad = {"0.png": whole[:200], "b.jpg": b"text", "c.npy": b"", "d.tif": b"II*\0rubbish"}
    bad["e.tif"] = Path("in/z.tif").read_bytes()[:600]
    for name, content in {**bad, "notes.md": b"", "._a.png": b""}.items():
        Path("in", name).write_bytes(content)
    note, *errors, last = cli("run filter in -o out --format png", status=1).err.splitlines()
    assert note == f"planer: note: skipped 1 file(s) of other types: in{os.sep}notes.md"
    assert [line.split(": ")[2] for line in errors] == [f"in{os.sep}{name}" for name in bad]
    assert last == "wrote out (2 of 7 inputs)"
    assert sorted(os.listdir("out")) == ["a.png", "z.png"]


def test_results_never_replace_each_other(cli):
    from PIL import Image

    os.mkdir("in/deep")
    for name in "a.jpg", "b.png", "deep/b.png":
        Image.fromarray(PIXELS).save(f"in/{name}")
    cli("run filter in in/deep -o flat")
    assert len(os.listdir("flat")) == 4
    for _ in range(2):
        cli("run filter in --recursive -o in/out")
    written = sorted(path.as_posix()[7:] for path in Path("in/out").rglob("*.npy"))
    assert written == ["a.jpg.npy", "a.png.npy", "b.npy", "deep/b.npy"]


def test_an_ome_file_keeps_its_name(cli):
    tifffile.imwrite("a.ome.tif", PIXELS)
    for file_format in "npy", "tif", "ome.tif":
        cli(f"run filter a.ome.tif -o out --format {file_format}")
    assert sorted(os.listdir("out")) == ["a.ome.npy", "a.ome.tif"]


def test_several_inputs_and_outputs(cli):
    np.save("b.npy", 3 * X)
    cli("run pair x.npy b.npy -o y.npz")
    assert_matches(dict(np.load("y.npz")), {"sum": 4 * X, "../difference": -2 * X})
    cli("run pair x.npy b.npy -o out/y.npy")
    assert sorted(os.listdir("out")) == ["y.___difference.npy", "y.sum.npy"]
    cli("run pair x.npy b.npy --select 1 -o y.npy")
    assert_matches(np.load("y.npy"), -2 * X)


def test_tiles_give_the_whole_result(cli, nets):
    x = np.random.default_rng(1).standard_normal((1, 1, 70, 50)).astype(np.float32)
    np.save("large.npy", x[0, 0])
    cli("run unet large.npy --tile 32 -o y.npy")
    assert_matches(np.load("y.npy"), nets["unet"](x))
    cli("run unet large.npy --tile 32x40 -o y.tif")
    assert_matches(tifffile.imread("y.tif"), nets["unet"](x)[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("filter in/a.png -o in/a.png", "would overwrite the input in/a.png"),
        ("filter in -o in --format png", "would overwrite"),
        ("filter x.npy -o new/../x.npy", "would overwrite"),
        ("filter x.npy -o filter.npy", "would overwrite the input filter.npy"),
        ("classes x.npy -o classes.json", "would overwrite"),
        ("absent x.npy -o y.npy", "absent: no such file"),
        ("filter absent.png -o y.npy", "absent.png: no such file"),
        ("filter x.npy", "say where the result goes"),
        ("filter x.npy -o y.tif --format ome.tif", "but --format is ome.tif"),
        ("filter x.npy -o y.gif", "cannot write .gif"),
        ("filter x.npy -o x.npy/y.npy", "cannot write x.npy/y.npy"),
        ("filter x.npy in -o y.npy", "2 inputs need a folder"),
        ("filter x.npy --top 3", "is not class scores"),
        ("filter in -o out --mean 1,2", "--mean has 2 values, for 3"),
        ("filter in -o out --crop 99", "too small to crop"),
        ("filter in -o out --margin 4", "needs --tile"),
        ("filter in -o out --select cc", "try c"),
        ("filter in -o out --backend absent", "'absent' is not usable"),
        ("classes x.npy -o y.png", "is no picture"),
        ("classes x.npy --labels unet.json", "must hold a JSON list"),
        ("unet x.npy -o y.npy", "(1, 3, 16, 24)"),
        ("pair x.npy -o y.npy", "has 2 inputs"),
    ],
)
def test_mistakes(refused, arguments, message):
    refused(f"run {arguments}", message)


@needs_links
def test_links_to_inputs_are_inputs(refused):
    os.symlink("in", "alias")
    refused("run filter in -o alias --format png", "would overwrite")


@pytest.mark.parametrize("line", ["", "walk", "run", "run filter in -o y --resize 0", "bench"])
def test_usage_errors(refused, line):
    refused(line, "--help", status=2)


def test_an_interrupt_leaves_no_half_result(cli, monkeypatch):
    def interrupted(progress, share, status):
        if "tile 3" in status:
            raise KeyboardInterrupt

    monkeypatch.setattr(console.Progress, "report", interrupted)
    assert cli("run filter in --tile 8 -o out", status=130).err == "planer: interrupted\n"
    assert os.listdir("out") == []


def test_long_work_is_logged_in_whole_lines(cli, monkeypatch):
    monkeypatch.setattr(console, "_LOG_INTERVAL", 1e-9)
    err = cli("run filter in --tile 8 -o out").err
    *lines, last = err.splitlines()
    assert lines[0].endswith(f"[1/1] in{os.sep}a.png") and lines[0].startswith("  0%")
    assert lines[-1].endswith(f"[1/1] in{os.sep}a.png: tile 6 of 6")
    assert lines[-1].startswith("100%")
    assert last == f"wrote out{os.sep}a.npy" and "\r" not in err
    assert cli("run filter in --tile 8 -o out --quiet").err == ""


def test_on_a_terminal_the_bar_makes_way_for_messages(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Path("in/b.png").write_bytes(b"")
    err = cli("run filter in -o out", status=1).err
    assert "50%" in err and f"[2/2] in{os.sep}b.png" in err
    error, last = (line.rpartition("\r")[2] for line in err.split("\n")[:-1])
    assert error.startswith(f"planer: error: in{os.sep}b.png")
    assert last == "wrote out (1 of 2 inputs)"


def test_the_module_runs_without_torch_and_in_any_locale():
    chain(("卷积", "relu", None)).save("named")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-X", "importtime", "-m", "planer", "inspect", "named"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "relu" in result.stdout
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not imported & {"torch", "PIL", "matplotlib", "networkx"}


def test_inspect_show_and_bench(cli, refused, nets):
    assert cli("inspect unet --shape 1x1x8x8").out == f"{nets['unet'].summary((1, 1, 8, 8))}\n"
    document = json.loads(cli("inspect classes --shape 2,3,8,8 --json").out)
    assert (document["outputs"][0]["shape"], document["parameters"]) == ([2, 7], 6 * 28 + 7 * 7)
    refused("inspect unet --shape 1x3x8x8", "(1, 3, 8, 8)")

    cli("show unet -o drawings/unet.svg")
    assert "downs.0" in Path("drawings/unet.svg").read_text(encoding="utf-8")
    pytest.importorskip("matplotlib.pyplot").switch_backend("agg")
    refused("show unet", "add -o net.svg")

    figures = json.loads(cli("bench unet --shape 1x1x8x8 --repeat 3 --profile --json").out)
    assert sorted(figures["times"])[1] == figures["median"] > 0
    assert {"downs.0", "ups.0"} <= {row["name"] for row in figures["layers"]}
    assert "1x3x224x224 (assumed" in cli("bench filter --repeat 1").out
