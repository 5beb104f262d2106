"""The public reader and writer, and formats that others add."""

import json
import subprocess
import sys
import wave
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image as Pillow

import planer
from planer_core.testing import check_format, isolated_registry
from planer_core.tools import registry
from planer_tools import Format, Image, Scale
from planer_tools._cli import main
from support.imaging import VOLUME, levels, unchanged

pytestmark = pytest.mark.usefixtures("in_tmp_path")
STEPS = {
    "Z": Scale(2.0, "micrometer"),
    "Y": Scale(0.5, "micrometer"),
    "X": Scale(0.25, "micrometer"),
}
STACK = Image(levels(3, 2, 8, 9), "ZCYX", STEPS, ("DAPI", "GFP"))


def read_volume(path):
    fields = json.loads(path.read_text())
    steps = {axis: Scale(*scale) for axis, scale in fields["steps"].items()}
    return Image(np.float32(fields["values"]), "XYZ", steps, metadata={"frame": fields["frame"]})


def write_volume(path, image):
    assert path.name.endswith(".vol.json")
    fields = {"steps": image.calibration, "frame": image.metadata.get("frame")}
    path.write_text(json.dumps({"values": image.to_array("XYZ").tolist(), **fields}))


@pytest.fixture
def add():
    with isolated_registry():
        yield lambda suffix, *parts: planer.register_plugin(
            suffix, Format(*parts), group="planer.formats"
        )


@pytest.mark.parametrize(
    ("suffix", "unit"), [("ome.tif", "µm"), ("tif", "um"), ("zarr", "micrometer")]
)
def test_a_stack_keeps_its_meaning(suffix, unit):
    steps = {axis: Scale(scale.step, unit) for axis, scale in STEPS.items()}
    check_format(f"a.{suffix}", replace(STACK, calibration=steps))
    image = planer.read_image(f"a.{suffix}", channels="GFP")
    assert type(image.pixels) is np.ndarray and image.channels == ("GFP",)
    np.testing.assert_array_equal(image.to_array("XZY"), STACK.pixels[:, 1].transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", ["png", "tif", "ome.tif"])
@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 3), (8, 9, 4)])
def test_a_bare_array_is_a_picture(suffix, shape):
    planer.write_image(f"a.{suffix}", pixels := levels(*shape, dtype=np.uint8))
    np.testing.assert_array_equal(Pillow.open(f"a.{suffix}"), pixels)
    check_format(f"a.{suffix}", Image(pixels, "YXS"[: len(shape)]))


@pytest.mark.parametrize(("suffix", "shape"), [("png", (8, 9)), ("tif", (8, 9, 3))])
def test_a_dark_picture_keeps_its_depth(suffix, shape):
    check_format(f"a.{suffix}", Image(levels(*shape) // 500, "YXS"[: len(shape)]))


def test_a_depth_is_kept_or_refused():
    planer.write_image("a.tif", Image(levels(8, 9) // 16, "YX", white=4095))
    assert planer.read_image("a.tif").white == 4095
    with pytest.raises(planer.InputError, match="depth.*`range`"):
        planer.write_image("a.png", levels(8, 9, 3) // 500)


def test_arguments_describe_an_array():
    planer.write_image(
        "a.tif", STACK.pixels, axes="ZCYX", calibration={"Z": (2, "um")}, channels=["a", "b"]
    )
    with tifffile.TiffFile("a.tif") as file:
        assert file.series[0].axes == "ZCYX" and file.imagej_metadata["spacing"] == 2
        assert file.imagej_metadata["Labels"][:2] == ["a", "b"]
    for wrong in (
        {"axes": "YX"},
        {"channels": ["a"]},
        *({"calibration": c} for c in ({"T": 1}, {"X": "big"})),
    ):
        with pytest.raises(planer.InputError):
            planer.write_image("b.tif", STACK, **wrong)


def test_errors_name_arguments_or_flags(capsys):
    unchanged().save("net")
    planer.write_image("a.npy", np.zeros((8, 9)))
    assert main(["run", "net", "a.npy", "--axes", "ZYX", "-o", "b.npy"]) == 1
    assert "--axes ZYX does not fit" in capsys.readouterr().err
    with pytest.raises(planer.InputError, match=r"a\.npy: axes='ZYX' does not fit"):
        planer.read_image("a.npy", axes="ZYX")


def test_a_format_with_two_suffixes_goes_through_the_command(add, capsys):
    add("vol.json", read_volume, write_volume)
    scan = Image(np.float32(levels(8, 6, 4)), "XYZ", STEPS, metadata={"frame": "RAS"})
    check_format("scans/a.vol.json", scan)
    unchanged(VOLUME).save("net")
    assert main(["run", "net", "scans", "-o", "out", "--format", "vol.json"]) == 0
    assert planer.read_image("out/a.vol.json").metadata == {"frame": "RAS"}
    check_format("out/a.vol.json", scan)
    assert main(["plugins"]) == 0 and ".vol.json" in capsys.readouterr().out


def test_a_format_without_pictures(add):
    def read(path):
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)
            return Image(samples, "TC", {"T": (1 / file.getframerate(), "s")})

    def write(path, sound):
        with wave.open(str(path), "w") as file:
            file.setparams((2, 2, round(1 / sound.calibration["T"].step), 0, "NONE", ""))
            file.writeframes(sound.to_array("TC").tobytes())

    add("pcm", read, write)
    with pytest.raises(AssertionError, match="accepts a file that is cut off"):
        check_format("a.pcm", Image(levels(2, 101, dtype=np.int16), "CT", {"T": (1 / 8000, "s")}))


def test_a_failed_write_leaves_the_old_file(add):
    add("vol.json", read_volume, write_volume)
    Path("a.vol.json").write_text("old")
    with pytest.raises(planer.InputError, match="must have the axes XYZ"):
        planer.write_image("a.vol.json", STACK)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_the_check_notices_a_lost_calibration(add):
    add("vol.json", lambda path: replace(read_volume(path), calibration={}), write_volume)
    with pytest.raises(AssertionError, match="calibration"):
        check_format("a.vol.json", Image(np.ones((2, 3, 4), np.float32), "XYZ", STEPS))


def test_the_command_starts_without_any_format():
    code = (
        "import sys; from planer_tools._cli import main; main(['--version']); "
        "sys.exit('planer_tools._images.file_types.plugins' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_only_the_named_format_is_imported(add):
    add("vol.json", read_volume)
    [plugin] = registry().named("planer.formats", "vol.json")
    imports, plugin._manager = [], None
    plugin.fetch = lambda: imports.append(1) or Format(read_volume)
    unchanged().save("net")
    planer.write_image("a.png", np.zeros((8, 9)))
    assert main(["run", "net", "a.png", "-o", "b.tif"]) == 0 and not imports
    with pytest.raises(planer.InputError, match="cannot write"):
        planer.write_image("a.vol.json", STACK)


def test_a_suffix_without_a_format():
    Path("a.xyz").write_bytes(bytes(400))
    with pytest.raises(planer.InputError, match="no format is known"):
        planer.read_image("a.xyz")
