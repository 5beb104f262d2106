"""Names, labels and paths as people really write them, and consoles as they really are."""

import csv
import io
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import planer
from support.models.small_nets import chain

LABELS = ["tabby\xa0cat", "三毛\u3000猫", "گربه\u200cها 🐈\u200d⬛"]


@pytest.fixture(autouse=True)
def scores(cli):
    chain(("卷积", "relu", None)).save("scores")
    np.save("x.npy", np.float32([[0.5, 0.3, 0.2]]))


def labels_printed(cli, name):
    lines = cli(f"run scores x.npy --labels {name}").out.splitlines()
    return [line[16:] for line in lines[1:]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\n".join(LABELS)),
        ("a.txt", "\r\n".join(["", *LABELS, "", ""])),
        ("a.names", " \r\r".join(LABELS)),
        ("a.json", json.dumps(LABELS, ensure_ascii=False)),
        ("a.JSON", json.dumps({2: LABELS[2], 0: LABELS[0], 1: LABELS[1]})),
    ],
    ids=range(5),
)
def test_labels_as_people_save_them(cli, name, text, encoding):
    Path(name).write_bytes(f"\ufeff{text}".encode(encoding))
    assert labels_printed(cli, name) == LABELS


def test_labels_that_a_spreadsheet_quoted(cli):
    Path("a.csv").write_text('"tench, Tinca tinca"\n"5"" disk"\n"cat"\n')
    assert labels_printed(cli, "a.csv") == ["tench, Tinca tinca", '5" disk', "cat"]


def test_labels_in_a_table(cli, refused):
    Path("a.csv").write_text("cat,\ndog,\nfox,\n")
    assert labels_printed(cli, "a.csv") == ["cat", "dog", "fox"]
    Path("a.csv").write_text("0,cat\n1,dog\n2,fox\n")
    refused("run scores x.npy --labels a.csv", "several columns in row 1")


def test_an_empty_line_is_a_class_where_the_count_needs_it(cli):
    Path("a.txt").write_text("\ncat\ndog\n")
    assert labels_printed(cli, "a.txt") == ["", "cat", "dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café\nb\nc".encode("cp1252"), "save it as UTF-8"),
        ("a.txt", b"name\na\nb\nc", "4 labels for 3 classes"),
        ("a.txt", b"", "0 labels for 3 classes"),
        ("a.json", b'{"1": "a", "2": "b", "3": "c"}', "by class number"),
        ("a.json", b'["a", "b",]', "is not a list of labels"),
    ],
)
def test_unusable_labels(refused, name, content, message):
    Path(name).write_bytes(content)
    refused(f"run scores x.npy --labels {name}", message)


def test_no_cell_becomes_a_formula(cli):
    labels = ["=1+1", "+ve", "-2+3", "@SUM(1)", "\t=1", " =1", "＝1", "a=b"]
    net = planer.read_net("scores")
    planer.set_recipe(net, labels=labels, top=8)
    net.save("named")
    np.save("=x.npy", np.linspace(1, 0, 8, dtype="float32"))
    cli("run named =x.npy -o top.csv")
    rows = list(csv.DictReader(Path("top.csv").read_text("utf-8").splitlines()))
    assert [row["label"] for row in rows] == [f"'{text}" for text in labels[:-1]] + ["a=b"]
    assert rows[0]["file"] == "'=x.npy"


def test_a_label_cannot_steer_the_terminal(cli):
    Path("a.json").write_text(json.dumps(["a\x1b[2Jb", "c\u202ed", "e\x9bf"]))
    assert labels_printed(cli, "a.json") == ["a\\x1b[2Jb", "c\\u202ed", "e\\x9bf"]


@pytest.mark.parametrize("key", ["file", "allow_pickle", "args", "arr_0"])
def test_an_npz_takes_any_output_name(cli, key):
    rows = [("r", "relu", None)], [("x", ["r"], "y")]
    planer.Net().load_json(*rows, outputs={key: "y", "other": "x"}).save("keyed")
    cli("run keyed x.npy -o out/y.npz")
    np.testing.assert_array_equal(np.load("out/y.npz")[key], np.load("x.npy"))


def test_a_failed_table_keeps_the_old_one(cli, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    Path("top.csv").write_text("old")
    monkeypatch.setattr(csv, "writer", full_disk)
    assert "No space left" in cli("run scores x.npy -o top.csv", status=1).err
    assert [path.read_text() for path in Path().glob("top*")] == ["old"]


def test_wildcards_that_no_shell_expanded(cli, refused):
    from PIL import Image

    os.makedirs("day [1]/deep")
    for name in "a.png", "b.png", "c.jpg", "deep/d.png":
        Image.new("L", (4, 4)).save(f"day [1]/{name}")
    os.rename("day [1]", "day[1]")
    for pattern, stems in ("day[1]/*.png", "ab"), ("day*/[bc].???", "bc"), ("**/d.png", "d"):
        cli(f"run scores {pattern} -o {stems}")
        assert sorted(os.listdir(stems)) == [f"{stem}.npy" for stem in stems]
    refused("run scores *.tif -o out", "*.tif: no such file")


def test_a_folder_run_says_what_it_skipped(cli):
    from PIL import Image

    os.makedirs("in/deep")
    Image.new("L", (4, 4)).save("in/a.jfif", "JPEG")
    Image.new("L", (4, 4)).save("in/b.BTF", "TIFF")
    for name in "c.czi", "notes.txt", ".DS_Store":
        Path("in", name).write_bytes(b"")
    assert cli("run scores in -o out").err.replace(os.sep, "/").splitlines() == [
        "planer: note: skipped 2 file(s) of other types: in/c.czi, in/notes.txt",
        "planer: note: skipped 1 folder(s), without --recursive: in/deep",
        "wrote out (2 of 2 inputs)",
    ]


def test_chinese_names_in_a_pipe_with_a_legacy_encoding(cli, monkeypatch):
    Path("a.txt").write_text("猫\ncafé\nc", "utf-8")
    summary = planer.read_net("scores").summary()
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(summary)
    cli("run scores x.npy --labels a.txt")
    text = pipe.buffer.getvalue().decode("cp1252")
    assert "\\u5377\\u79ef" in text and "\\u732b" in text and "café" in text
    assert "卷积" in summary


def test_progress_needs_no_escape_codes_and_no_thread(cli, monkeypatch):
    """A classic Windows console would show the codes, and Pyodide has no threads."""
    from PIL import Image

    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Image.new("L", (16, 16)).save("a.png")
    err = cli("run scores absent.png a.png --tile 8 -o out", status=1).err
    assert "tile 4 of 4" in err and "\x1b" not in err and os.listdir("out") == ["a.npy"]
