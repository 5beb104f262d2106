"""Results keep their axes and calibration, as tifffile and Zarr read them."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

import planer as p
from planer_tools._images import Port, is_image, open_image, write_npz
from support.accuracy import assert_matches
from support.imaging import COLOUR, levels, seen, stages, through, unchanged
from support.models.tiling_models import chain, noise

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(2, 3, 2, 12, 16)
SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 300, "TimeIncrement": 1.5}


def ome_tiff():
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite("a.ome.tif", X, metadata=metadata | SIZES)
    return "a.ome.tif"


def ome_zarr(version):
    zarr = pytest.importorskip("zarr", "3")
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("s0", data=X.swapaxes(1, 2), chunks=(1, 1, 2, 5, 7))
    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    axes = [{"name": "t", "type": "time", "unit": "second"}, {"name": "c", "type": "channel"}]
    changes = [
        {"type": "scale", "scale": [1, 1, 0.3, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 0, 0, 10, 20]},
    ]
    multiscale = {
        "axes": axes + space,
        "datasets": [{"path": "s0", "coordinateTransformations": changes}],
        "coordinateTransformations": [{"type": "scale", "scale": [1.5, 1, 1, 1, 1]}],
    }
    fields = {
        "multiscales": [multiscale],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    group.attrs.update(fields if version == "0.4" else {"ome": {"version": version, **fields}})
    return "a.zarr"


def ome_pixels(path):
    with tifffile.TiffFile(path) as file:
        return ElementTree.fromstring(file.ome_metadata).find("{*}Image/{*}Pixels")


@pytest.mark.parametrize("sizing", [{}, {"tile": 8}, {"window": 8, "overlap": 4}], ids=str)
def test_one_channel_of_an_ome_tiff_comes_back_with_its_meaning(sizing):
    net, named = chain(p.UpSample(2), p.Conv2d(1, 3, 1, 1)), Port(channels=["a & b", "核", "c"])
    through(net, ome_tiff(), (), named, channels=["GFP"], out="y.ome.tif", sizing=sizing)
    with tifffile.TiffFile("y.ome.tif") as file:
        assert file.series[0].axes == "TZCYX" and file.pages[0].samplesperpixel == 1
        assert_matches(
            file.asarray(), net(X[:, :, 1].reshape(6, 1, 12, 16)).reshape(2, 3, 3, 24, 32)
        )
    pixels = ome_pixels("y.ome.tif")
    assert [float(pixels.get(key)) for key in SIZES] == [0.125, 0.25, 300, 1.5]
    assert (pixels.get("PhysicalSizeXUnit"), pixels.get("PhysicalSizeZUnit")) == ("µm", "nm")
    assert [each.get("Name") for each in pixels.findall("{*}Channel")] == named.channels


def test_a_hyperstack_for_imagej():
    net = chain(p.Conv3d(2, 3, 1, 1), p.Maxpool([1, 2, 2]))
    through(net, ome_tiff(), (), Port(channels=list("abc")), out="y.tif")
    with tifffile.TiffFile("y.tif") as file:
        assert file.series[0].axes == "TZCYX" and file.pages[0].resolution == (2, 1)
        assert_matches(file.asarray(), net(X.swapaxes(1, 2)).swapaxes(1, 2))
        expected = {"unit": "um", "zunit": "nm", "spacing": 300, "finterval": 1.5, "tunit": "s"}
        assert file.imagej_metadata.items() >= expected.items()
    through(unchanged(), "y.tif", channels="c", out="z.ome.tif")
    assert [float(ome_pixels("z.ome.tif").get(key)) for key in SIZES] == [0.5, 1, 300, 1.5]


@pytest.mark.parametrize("unit", ["Micrometres", "microns", "micron", "\\u00B5m"])
def test_imagejs_units(unit):
    tifffile.imwrite("a.tif", X[0, 0, 0], imagej=True, resolution=(4, 4), metadata={"unit": unit})
    through(unchanged(), "a.tif", out="y.ome.tif")
    assert ome_pixels("y.ome.tif").get("PhysicalSizeXUnit") == "µm"


@pytest.mark.parametrize(
    ("layer", "before", "step", "origin"),
    [
        (p.Conv2d(1, 1, 5, 1, padding=0), (), 0.25, 20.5),
        (p.Avgpool(2), (), 0.5, 20.125),
        (p.UpSample(size=[24, 32]), (), 0.125, 19.9375),
        (p.Identity(), stages(resize=6), 0.5, 20.125),
        (p.Identity(), stages(crop=8), 0.25, 21),
    ],
    ids=repr,
)
def test_calibration_follows_the_output(layer, before, step, origin):
    result = through(chain(layer), ome_zarr("0.4"), before, channels=0)
    assert result.calibration["X"] == (step, "micrometer", origin)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_in_and_out(version):
    zarr = pytest.importorskip("zarr", "3")
    net = chain(p.Conv2d(1, 2, 3, 1))
    for _ in range(2):
        through(net, ome_zarr(version), channels="GFP", out="y.zarr", sizing={"tile": 8})
    assert is_image(Path("y.zarr")) and sorted(os.listdir()) == ["a.zarr", "y.zarr"]
    group = zarr.open_group("y.zarr", mode="r")
    assert (
        group.metadata.zarr_format
        == group["0"].metadata.zarr_format
        == {"0.4": 2, "0.5": 3}[version]
    )
    (multiscale,) = (group.attrs if version == "0.4" else group.attrs["ome"])["multiscales"]
    assert [axis["name"] for axis in multiscale["axes"]] == list("tczyx")
    assert [axis.get("unit") for axis in multiscale["axes"]] == [
        "second",
        None,
        *["micrometer"] * 3,
    ]
    scale, translation = multiscale["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == [1.5, 1, 0.3, 0.5, 0.25] and translation["translation"][3:] == [10, 20]
    expected = net(X[:, :, 1].reshape(6, 1, 12, 16)).reshape(2, 3, 2, 12, 16).swapaxes(1, 2)
    assert_matches(group["0"][:], expected)


@pytest.mark.parametrize("scale", [[2], [1, 1, 1, None, 1], [1, 1, 1, "n/a", 1], [np.nan] * 5])
def test_a_zarr_scale_that_is_no_number_for_each_axis(scale):
    zarr = pytest.importorskip("zarr", "3")
    group = zarr.open_group(path := ome_zarr("0.4"))
    [multiscale] = group.attrs["multiscales"]
    multiscale["coordinateTransformations"] = [{"type": "scale", "scale": scale}]
    group.attrs["multiscales"] = [multiscale]
    with pytest.raises(p.InputError, match="its scale must be a number for each"):
        open_image(path)


def test_zarr_folders_that_are_not_images_or_not_ours():
    zarr = pytest.importorskip("zarr", "3")
    with pytest.raises(p.FileError, match="not a result of Planer's"):
        through(unchanged(), ome_tiff(), channels=0, out=ome_zarr("0.4"))
    assert os.path.isdir("a.zarr/s0")
    zarr.open_group("empty.zarr", mode="w")
    with pytest.raises(p.InputError, match="no OME-Zarr image"):
        open_image("empty.zarr")
    Path("a.zarr/s0/0.0.0.0.0").write_bytes(b"cut")
    with pytest.raises(p.InputError, match="damaged"):
        seen("a.zarr", channels=0)


def test_the_image_that_bioformats2raw_wraps():
    zarr = pytest.importorskip("zarr", "3")
    zarr.open_group("raw.zarr", mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    shutil.move(ome_zarr("0.4"), "raw.zarr/0")
    assert open_image("raw.zarr").channels == ("DAPI", "GFP")


def test_the_scenes_of_an_ome_file_keep_their_calibration():
    with tifffile.TiffWriter("a.ome.tif") as file:
        for scene in X[:, :, 0]:
            file.write(scene, metadata={"axes": "ZYX"} | SIZES)
    through(unchanged(), "a.ome.tif", out="y.tif")
    result = open_image("y.tif")
    assert (result.axes, result.calibration["X"]) == ("RZYX", (0.25, "µm", 0))
    np.testing.assert_array_equal(result, X[:, :, 0])


def test_a_pixel_size_that_imagej_cannot_hold_is_written_as_ome():
    metres = {f"PhysicalSize{a}{key}": v for a in "XY" for key, v in (("", 2e-10), ("Unit", "m"))}
    tifffile.imwrite("a.ome.tif", X[0, 0, 0], metadata=metres)
    through(unchanged(), "a.ome.tif", out="y.tif")
    assert open_image("y.tif").calibration["X"] == (2e-10, "m", 0)


def test_calibration_is_not_lost_without_a_word():
    tifffile.imwrite("a.tif", X[0, :, 0], imagej=True, metadata={"axes": "ZYX", "spacing": 2})
    with pytest.warns(UserWarning, match="step of 2 along Z is left out"):
        through(unchanged(), "a.tif", out="y.ome.tif")
    with pytest.warns(UserWarning, match="lacks its units"):
        through(unchanged(), ome_tiff(), out="y.tif", axes="FGCYX", channels=0)


def test_three_bytes_are_rgb_unless_they_are_stains():
    x = levels(3, 6, 7, dtype=np.uint8)
    for axes, written in (None, "YXS"), ("CYX", "CYX"):
        through(unchanged(COLOUR), x, (), stages(cast="uint8"), out="y.tif", axes=axes)
        assert open_image("y.tif").axes == written


def test_only_bytes_from_a_colour_picture_are_rgb():
    import PIL.Image

    PIL.Image.fromarray(x := levels(6, 7, 3, dtype=np.uint8)).save("a.png")
    for after, axes, pixels in ((), "CYX", x.transpose(2, 0, 1)), (stages(cast="uint8"), "YXS", x):
        through(unchanged(COLOUR), "a.png", stages(scale=1), after, out="y.tif")
        with tifffile.TiffFile("y.tif") as file:
            assert file.series[0].axes == axes and file.is_imagej
            np.testing.assert_array_equal(file.asarray(), pixels)


@pytest.mark.parametrize(("top", "dtype"), [(200, "uint8"), (300, "uint16"), (70_000, "uint32")])
def test_labels_get_the_narrowest_type(top, dtype):
    x = np.zeros((1, 1, 20, 20), np.float32)
    x[..., -1, -1] = top
    through(unchanged(), x, (), stages(cast="int64"), out="y.tif", sizing={"tile": 8})
    y = tifffile.imread("y.tif")
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, x[0, 0])
    assert os.listdir() == ["y.tif"]


def test_a_mask():
    import PIL.Image

    through(unchanged(), X[0, 0, 0], (), stages(threshold=0), out="y.tif")
    through(unchanged(), X[0, 0, 0], (), stages(threshold=0), out="y.png")
    np.testing.assert_array_equal(tifffile.imread("y.tif"), (X[0, 0, 0] > 0) * 255)
    with PIL.Image.open("y.png") as picture:
        np.testing.assert_array_equal(picture, (X[0, 0, 0] > 0) * 255)


@pytest.mark.parametrize("suffix", ["npy", "tif", "ome.tif", "zarr", "png"])
def test_the_old_file_stays_until_the_new_one_is_complete(suffix):
    def interrupt(done, total):
        raise KeyboardInterrupt

    def write(x, progress=None):
        through(unchanged(), x, out=f"y.{suffix}", sizing={"tile": 8}, progress=progress)

    write(np.zeros((12, 16)))
    with pytest.raises(KeyboardInterrupt):
        write(np.ones((12, 16)), interrupt)
    assert os.listdir() == [f"y.{suffix}"] and not np.asarray(open_image(f"y.{suffix}")).any()


@pytest.mark.parametrize("name", ["y.npy", "y.tif"])
def test_a_full_disk_is_found_before_the_work(monkeypatch, name):
    def usage(folder):
        assert os.path.isdir(folder) and not os.listdir(folder)
        return real(folder)._replace(free=100)

    real = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(p.FileError, match="needs 768 bytes, and the disk has 100 free"):
        through(unchanged(), X[0, 0, 0], out=name)


def test_an_npz_file_takes_any_name():
    write_npz(Path("y.npz"), {"file": X, "allow_pickle": X[0]})
    with np.load("y.npz") as saved:
        assert_matches(dict(saved), {"file": X, "allow_pickle": X[0]})


def test_a_drawing_that_fails_leaves_the_old_one(monkeypatch):
    def half(path, content):
        path.write_text("half")
        raise OSError("disk full")

    Path("net.svg").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(p.FileError, match=r"net\.svg was not written: disk full"):
        chain(p.ReLU()).show("net.svg")
    assert os.listdir() == ["net.svg"] and Path("net.svg").read_text() == "old"


def test_a_zarr_result_is_not_replaced_by_a_run_on_its_own_array(cli, refused):
    unchanged().save("same")
    through(unchanged(), X[0, 0, 0], out="y.zarr")
    refused("run same y.zarr/0 -o y.zarr", "would overwrite")
