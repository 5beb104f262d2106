"""Storing a recipe, applying it, and replacing its parts."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_core import Graph, Node, Value
from support.accuracy import assert_matches
from support.models.small_nets import chain
from support.models.tiling_models import chain as shaped

EXAMPLES = Path(__file__).parents[3] / "examples"
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
STORED = np.moveaxis(PIXELS, -1, 0)[None].astype(np.float32)
UNIT = STORED / 255


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def minmax(x):
    low = x.min((2, 3), keepdims=True)
    return (x - low) / (x.max((2, 3), keepdims=True) - low)


@pytest.fixture(autouse=True)
def same(cli):
    """A net that returns its input, so that a result shows what the recipe did."""
    from PIL import Image

    net = chain(("first", "identity", None), ("last", "identity", None))
    net.save("same")
    Image.fromarray(PIXELS).save("a.png")
    return net


@pytest.mark.parametrize(
    ("stored", "flags", "expected"),
    [
        ("--bgr --scale 2 --mean 3 --std 4", "", (STORED[:, ::-1] * 2 - 3) / 4),
        ("--bgr --scale 2 --mean 3 --std 4", "--raw", UNIT),
        ("--bgr --scale 2 --mean 3 --std 4", "--raw --std 2", UNIT / 2),
        ("--bgr --scale 2 --mean 3 --std 4", "--no-bgr --scale 1", (STORED - 3) / 4),
        ("--mean 3 --std 4", "--mean 1", (UNIT - 1) / 4),
        ("--mean 3 --std 4", "--normalize minmax", minmax(UNIT)),
        ("--normalize standard", "--normalize minmax", minmax(UNIT)),
        ("--normalize standard", "--mean 1 --std 2", (UNIT - 1) / 2),
        ("--normalize minmax --mean 1", "--mean 2", minmax(UNIT) - 2),
        ("--normalize imagenet", "--mean 0 --std 2", UNIT / 2),
        ("--normalize percentile", "--percentiles 0,100", minmax(UNIT)),
        ("--mean 1", "--scale 1 --crop 4", STORED[..., 4:8, 8:12] - 1),
        ("--apply sigmoid", "--threshold 0.6", sigmoid(UNIT) > 0.6),
        ("--threshold 0.6", "--apply sigmoid", sigmoid(UNIT) > 0.6),
        ("--apply sigmoid --threshold 0.6", "--apply argmax", UNIT.argmax(1)[:, None]),
        ("--apply sigmoid --scale 1", "--select first", STORED),
        ("--apply sigmoid", "--select 0", sigmoid(UNIT)),
        ("--window 8 --overlap 2", "--tile 8", UNIT),
        ("--tile 8", "--window 8x16", UNIT),
    ],
)
def test_a_flag_replaces_the_stage_of_its_kind(cli, stored, flags, expected):
    cli(f"convert same {stored} -o m.planer")
    cli(f"run m.planer a.png {flags} -o y.npy")
    assert_matches(np.load("y.npy"), expected)
    cli(f"convert m.planer {flags} -o again")
    assert_matches(planer.predict(planer.read_net("again"), "a.png"), expected)
    np.testing.assert_array_equal(planer.read_net("again")(STORED), STORED)


def test_a_path_a_pillow_image_and_an_array_give_the_same(same):
    from PIL import Image

    planer.set_recipe(same, mean=np.float32([0.5, 0.25, 0]), crop=(8, 10))
    expected = (UNIT - np.float32([0.5, 0.25, 0])[:, None, None])[..., 2:10, 5:15]
    for picture in "a.png", Path("a.png"), Image.open("a.png"), PIXELS, UNIT:
        assert_matches(planer.predict(same, picture), expected)
    assert_matches(planer.predict(same, PIXELS, crop=False, mean=1), UNIT - 1)
    assert_matches(planer.predict(same, PIXELS, raw=True), UNIT)
    assert same.meta["recipe"]["inputs"][0]["stages"][0] == {"kind": "crop", "value": [8, 10]}


def test_each_input_and_output_has_stages_of_its_own():
    class Pair(planer.Net):
        def forward(self, a, b):
            return {"sum": a + b, "difference": a - b}

    def stages(kind, value):
        return {"stages": [{"kind": kind, "value": value}]}

    net = Pair()
    recipe = {"inputs": [stages("scale", 1), {}], "outputs": [{}, stages("threshold", 100)]}
    planer.set_recipe(net, recipe)
    expected = {"sum": STORED + UNIT, "difference": STORED - UNIT > 100}
    assert_matches(planer.predict(net, PIXELS, "a.png"), expected)
    assert_matches(planer.predict(net, PIXELS, PIXELS, select="difference"), expected["difference"])
    planer.predict(net, PIXELS, PIXELS, out="y.npy")
    assert_matches(np.load("y.sum.npy"), expected["sum"])


@pytest.mark.parametrize("channels", ["GFP", "1"])
def test_stored_channels_are_picked_from_a_colleagues_file(cli, channels):
    names = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP", "RFP"]}}
    tifffile.imwrite("in.ome.tif", UNIT[0], photometric="minisblack", metadata=names)
    cli(f"convert same --channels {channels} -o m")
    cli("run m in.ome.tif -o y.npy")
    assert_matches(np.load("y.npy"), UNIT[:, 1:2])
    cli("run m in.ome.tif --channels RFP -o y.npy")
    assert_matches(np.load("y.npy"), UNIT[:, 2:])


def test_a_file_with_other_channels_than_the_recipes(cli, refused):
    def result(names, flags=""):
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        tifffile.imwrite("in.ome.tif", UNIT[0, :2], metadata=metadata)
        return cli(f"run m in.ome.tif {flags} -o y.npy -q").err, np.load("y.npy")

    cli("convert same --channels DAPI,488 -o m")
    for names, flags in (["488", "dapi"], ""), (["488", "Hoechst"], "--channels Hoechst,488"):
        said, y = result(names, flags)
        assert said == "" and (y == UNIT[:, [1, 0]]).all()
    refused("run m in.ome.tif -o y.npy", "for the channels DAPI, 488, and it has 488, Hoechst")
    assert (result(["Channel 1", "Channel 2"])[1] == UNIT[:, :2]).all()


def test_stored_axes_settle_only_files_that_name_none(cli):
    tifffile.imwrite("bare.tif", UNIT[0], photometric="minisblack", metadata=None)
    tifffile.imwrite("named.tif", UNIT[0], imagej=True, metadata={"axes": "ZYX"})
    cli("convert same --axes CYX --format ome.tif -o m")
    assert planer.predict(planer.read_net("m"), "bare.tif").shape == (1, 3, 12, 20)
    cli("run m named.tif -o out")
    with tifffile.TiffFile("out/named.ome.tif") as file:
        assert file.series[0].axes == "ZYX"


def test_a_classifier_names_its_classes_with_no_flags(cli):
    from PIL import Image

    chain(("pool", "globalpool", None), ("flat", "flatten", None)).save("colour")
    Path("names.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (8, 8), (0, 204, 51)).save("leaf.png")
    cli("convert colour --labels names.txt --top 2 --license MIT -o m.planer")
    assert cli("run m.planer leaf.png").out.split() == [
        "leaf.png",
        "80.0%",
        "1",
        "green",
        "20.0%",
        "2",
        "blue",
    ]
    cli("run m.planer leaf.png -o y.npy")
    assert_matches(np.load("y.npy"), np.float32([[0, 0.8, 0.2]]))
    [best] = planer.predict(planer.read_net("m.planer"), "leaf.png", top=1)
    assert best == {"item": 0, "rank": 1, "class": 1, "label": "green", "score": 0.8}


def test_labels_name_the_channels_of_a_map(same):
    planer.set_recipe(same, labels=["cell", "wall", "air"])
    planer.predict(same, PIXELS, out="y.ome.tif")
    with tifffile.TiffFile("y.ome.tif") as file:
        assert 'Name="wall"' in file.ome_metadata


def test_convert_refuses_what_no_picture_could_mend(refused):
    chain(("d", "dense", (4, 3))).save("three")
    Path("names.txt").write_text("a\nb")
    refused("convert three --labels names.txt -o m", "2 labels for 3 classes")
    refused("convert same --layout v9 --resize 64 -o m", "layout must be one of")
    refused("convert same --axes YYX -o m", "different letters")


def test_inspect_shows_the_recipe(cli, same):
    planer.set_recipe(same, scale=1 / 4, normalize="percentile", percentiles=(2, 98), window=8)
    planer.set_recipe(same, labels=list("abcdefg"), description="Cells\x1b[2J")
    same.save("m")
    assert cli("inspect m").out.partition("\nRecipe\n")[2].splitlines() == [
        "  description: Cells\\x1b[2J",
        "  input: scale 0.25",
        "  input: normalize percentile (percentiles 2,98)",
        "  sizing: window 8",
        "  labels: a; b; c; d; e and 2 more",
    ]
    assert json.loads(cli("inspect m --json").out)["recipe"] == same.meta["recipe"]


def test_a_model_without_a_recipe_stays_in_format_1(cli):
    cli("convert same --scale 2 -o m")
    cli("convert m --raw -o bare")
    formats = [json.loads(Path(f"{name}.json").read_text())["format"] for name in ("m", "bare")]
    assert formats == [2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scal": 1}, "'scal' is not an option"),
        ({"scale": float("nan")}, "finite"),
        ({"std": 0}, "std"),
        ({"range": (1, 1)}, "two different numbers"),
        ({"percentiles": (1, 99)}, "`percentiles` needs normalize="),
        ({"select": "absent"}, "no output or layer"),
        ({"labels": [1, 2]}, "list of names"),
        ({"labels": "absent.txt"}, "no such file"),
        ({"normalize": "imagenet", "mean": 0}, "one or the other"),
    ],
)
def test_wrong_options_change_nothing(same, options, message):
    with pytest.raises(planer.PlanerError, match=message):
        planer.set_recipe(same, **options)
    assert same.meta == {}


def test_half_of_imagenets_numbers_is_not_dropped_unasked(cli, refused):
    cli("convert same --normalize imagenet -o m")
    refused("run m a.png --mean 0.5 -o y.npy", "give both --mean and --std")


def test_a_recipe_from_a_newer_planer_is_not_half_applied(cli, refused, same):
    same.meta["recipe"] = {"watershed": True}
    same.save("m")
    refused("run m a.png -o y.npy", "--raw ignores it")
    cli("run m a.png --raw -o y.npy")
    assert_matches(np.load("y.npy"), UNIT)


WORDS = "inputs outputs stages kind value axes channels sizing tile step boxes size scale labels"
words = st.sampled_from([*WORDS.split(), "resize", "normalize", "over", "NCYX"])
data = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
)


@given(data, st.sampled_from(["inputs", "stages", "sizing", "boxes", None]))
def test_any_data_is_a_recipe_or_a_planer_error(same, value, place):
    recipe = {"inputs": [{"stages": [value]}]} if place == "stages" else {place: value}
    same.meta["recipe"] = recipe if place else value
    try:
        result = planer.predict(same, UNIT)
    except planer.PlanerError as error:
        assert str(error)
    else:
        assert result.ndim == 4


def as_the_demo_takes(grey):
    low, high = np.percentile(grey, (1, 99.8))
    return ((grey - low) / (high - low) * 128)[None, None]


def test_the_demo_carries_its_recipe(cli):
    from PIL import Image

    cli(f"run {EXAMPLES / 'cells'} {EXAMPLES / 'nuclei.png'} -o found.png")
    grey = np.asarray(Image.open(EXAMPLES / "nuclei.png"))
    expected = planer.read_net(EXAMPLES / "cells")(as_the_demo_takes(grey))[0, 0]
    np.testing.assert_allclose(Image.open("found.png"), expected * 255, atol=0.51)
    assert 0.1 < (expected > 0.5).mean() < 0.3


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_the_demo_takes_a_picture_of_any_depth(white):
    from PIL import Image

    net = planer.read_net(EXAMPLES / "cells")
    grey = np.asarray(Image.open(EXAMPLES / "nuclei.png"))[:128, :128].copy()
    grey[:2] = 200
    deep = (grey * (white / 255)).round().astype(np.uint16)
    grey[-1, -1], deep[-1, -1] = 255, 65535  # a hot pixel
    Image.fromarray(deep).save("deep.png")
    expected = net(as_the_demo_takes(grey))
    np.testing.assert_allclose(planer.predict(net, "deep.png"), expected, atol=0.05)
    assert_matches(planer.predict(net, deep.astype(np.float32)), planer.predict(net, "deep.png"))
    for source in "deep.png", deep.astype(np.float32):
        assert_matches(planer.predict(net, source, scale=1), net(as_the_demo_takes(deep)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("--threshold 99", (PIXELS > 99) * 255), ("--apply argmax", PIXELS.argmax(2))],
)
def test_a_stored_range_does_not_darken_masks_or_labels(cli, flags, expected):
    from PIL import Image

    cli("convert same --scale 1 --range 0,1000 -o ranged")
    cli(f"run ranged a.png {flags} -o y.png")
    np.testing.assert_array_equal(Image.open("y.png"), expected)


@pytest.mark.parametrize("flags", ["standard --percentiles 2,98", "imagenet --normalize-over YX"])
def test_an_option_without_effect_is_refused(refused, flags):
    refused(f"run same a.png --normalize {flags} -o y.npy", "needs --normalize ")


def test_an_input_that_is_no_picture():
    x, gain, y = Value("x", (None, 1, None, None)), Value("gain", (1,)), Value()
    net = planer.Net.from_graph(Graph([x, gain], [Node.of(planer.Mul(), [x, gain], [y])], y))
    assert_matches(planer.predict(net, "a.png", np.uint8([2]), channels="red"), 2 * UNIT[:, :1])
    found = planer.predict(net, "a.png", [2.0], channels="red", normalize="minmax")
    assert_matches(found, 2 * minmax(UNIT[:, :1]))


def test_rows_of_bytes_keep_their_values():
    rows = np.uint8([[1, 2, 3]])
    assert planer.predict(shaped(planer.Identity(), shape=(None, 3)), rows).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--apply argmax", "over one channel"),
        ("--mean 1,2,3", "3 values, for 1 channel"),
        ("--channels DAPI,GFP", "takes 1 channel(s), not 2"),
    ],
)
def test_convert_checks_a_recipe_against_the_channels(refused, flags, message):
    shaped(planer.Identity(), shape=(None, 1, None, None)).save("grey")
    refused(f"convert grey {flags} -o m.planer", message)


@pytest.mark.parametrize("options", [{"out": np.zeros(3)}, {"series": "0"}])
def test_predicts_own_arguments(same, options):
    with pytest.raises(planer.InputError, match=f"{min(options)} must be"):
        planer.predict(same, "a.png", **options)


def test_the_best_classes_of_which_output():
    net = planer.Net().load_json([("r", "relu", None)], [("x", ["r"], "y")], outputs=["y", "x"])
    with pytest.raises(planer.InputError, match="`select`"):
        planer.predict(net, np.ones((1, 4), np.float32), top=2)


def test_an_array_needs_no_image_library():
    script = """
import sys, numpy, planer
net = planer.read_net("same")
assert planer.predict(net, numpy.full((4, 4), 255, "uint8"), resize=4, mean=0.25).mean() == 0.75
assert not {"PIL", "tifffile", "zarr"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
