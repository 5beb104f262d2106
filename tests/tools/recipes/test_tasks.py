"""What a plugin's task or source can do, with no change to the tools."""

import csv
import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import tifffile

import planer
from planer_core import hookimpl
from planer_core.testing import isolated_registry
from planer_tools import Image, Option, PictureTask, Task, write_image
from planer_tools.testing import check_source, check_task
from support.models.small_nets import chain

PLANE = np.float32([[0, 1, 1, 0], [0, 0, 1, 0]])


class Echo(Task):
    takes = "text"
    options: ClassVar = {"max_words": Option(int, "at most 100%", 9, (1, 9))}

    def predict(self, text):
        words = (text if isinstance(text, str) else text[-1]["content"]).split(",")
        for word in words[: self.settings["max_words"]]:
            yield f"{word} "
            if word == "fail":
                raise planer.InputError("it failed")


class Lengths(Task):
    takes = "text"

    def predict(self, *texts):
        return np.float32([[len(text), 1] for text in texts])


class Area(PictureTask):
    columns = ("area",)
    options: ClassVar = {
        "min_size": Option(int, "the fewest pixels", 0),
        "measure": Option(list, "channels", []),
    }

    def predict(self, picture):
        mask = self.run(picture)["output"]
        pixel = mask.calibration["X"].step * mask.calibration["Y"].step
        row = {"area": mask.pixels.sum() * pixel, **dict.fromkeys(self.settings["measure"], 1)}
        return [row] * int(mask.pixels.sum() >= self.settings["min_size"])

    def write(self, path, picture):
        write_image(path, Image(np.uint8(self.run(picture)["output"].pixels[0, 0] * 7), "YX"))


class Shelf:
    @hookimpl
    def planer_source(self, name, options):
        net = chain(("same", "identity", None))
        net.meta["recipe"] = {name.partition("/")[2]: options["arguments"]}
        return net


@pytest.fixture(autouse=True)
def net(cli):
    (net := chain(("same", "identity", None))).save("same")
    Path("plate").mkdir()
    for name, plane in ("a", PLANE), ("b", 1 - PLANE):
        tags = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(f"plate/{name}.tif", plane, **tags)
    with isolated_registry():
        for task in Echo, Lengths, Area:
            planer.register_plugin(task.__name__.lower(), task, group="planer.tasks")
        planer.register_plugin("shelf", Shelf(), group="planer.sources")
        yield net


def test_text_streams_and_is_a_string_in_python(cli, net):
    assert cli("run same a//b,\x1b[2J,c --echo --max-words 2").out == "a//b \\x1b[2J \n"
    assert cli("run same one,fail,two --echo", status=1).out == "one fail "
    cli("run same a,b --echo -o said.txt")
    assert Path("said.txt").read_text() == "a b\n"
    assert planer.predict(net, [{"content": "a,b,c"}], max_words=2) == "a b "


def test_texts_give_one_array(cli):
    cli("run same one three --lengths -o v.npy")
    assert np.load("v.npy").tolist() == [[3, 1], [5, 1]]


def test_one_table_for_a_folder_in_the_files_own_units(cli):
    cli("run same --min-size 4 plate --area --measure =GFP --tile 2 -o t.csv")
    rows = list(csv.reader(Path("t.csv").read_text().splitlines()))
    assert rows == [["file", "area", "'=GFP"], [str(Path("plate/b.tif")), "1.25", "1"]]
    assert cli("run same plate/a.tif --area").out.split()[1:] == ["area", "0.75"]
    cli("run same plate --area --min-size 9 -o t.csv")
    assert Path("t.csv").read_text() == "file,area\n"
    cli("run same plate --area -o labels --format tif")
    np.testing.assert_array_equal(tifffile.imread("labels/a.tif"), PLANE * 7)


def test_a_recipe_stores_the_task_and_its_options(cli):
    cli("convert same --area --min-size 4 -o m.planer")
    net = planer.read_net("m.planer")
    assert net.meta["recipe"] == {"area": {"min_size": 4}}
    assert planer.predict(net, "plate/a.tif") == []
    assert planer.predict(net, "plate/a.tif", min_size=1, measure="x") == [{"area": 0.75, "x": 1}]
    assert planer.predict(net, "plate/a.tif", area=False).shape == (1, 1, 2, 4)
    assert planer.predict(net, "a,b", echo=True) == "a b "


def test_features_have_a_row_for_each_picture(cli):
    cli("run same plate --features -o t.json")
    rows = json.loads(Path("t.json").read_text())
    assert [[row[str(n)] for n in range(8)] for row in rows] == [
        plane.ravel().tolist() for plane in (PLANE, 1 - PLANE)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_words": 0}, "`max_words` must be from 1 to 9"),
        ({"max_words": "2"}, "a whole number"),
        ({"echo": True, "min_size": 1}, "'min_size' is not an option"),
        ({"echo": True, "area": True}, "name one task"),
        ({"echo": 3}, "True or False"),
        ({"margin": 2}, "`margin` needs `tile`"),
    ],
)
def test_python_hears_of_arguments(net, options, message):
    with pytest.raises(planer.InputError, match=message):
        planer.predict(net, "a", **options)


def test_the_shell_hears_of_flags(cli, refused):
    refused("run same a --max-words 0", "--max-words must be from 1 to 9")
    assert "--max-words" in cli("run --help").out


def test_one_prefix_serves_text_and_pictures(cli):
    cli("convert shelf:org/echo --arg max_words=1 -o text.planer")
    assert cli("run text.planer a,b").out == "a \n"
    assert planer.predict(check_source("shelf:org/area"), "plate/a.tif") == [{"area": 0.75}]
    listed = cli("plugins shelf").out + cli("plugins area").out
    assert "the source shelf:" in listed and "the task area" in listed


def test_the_kit_finds_faults(net):
    class Counting(Task):
        calls = 0

        def predict(self, x):
            self.calls += 1
            return [{"calls": self.calls}]

    assert check_task("echo", net, "a,b", max_words=1) == "a "
    planer.register_plugin("counting", Counting, group="planer.tasks")
    with pytest.raises(AssertionError, match="no state"):
        check_task("counting", net, PLANE)
    with pytest.raises(AssertionError, match="not an installed task"):
        check_source("shelf:org/absent")


def test_a_text_model_names_the_extra_that_it_needs(net):
    net.meta["recipe"] = {"text": {}}
    with isolated_registry(["basic"]), pytest.raises(planer.ModelError, match=r"\.\[text\]"):
        planer.predict(net, "Hello")
