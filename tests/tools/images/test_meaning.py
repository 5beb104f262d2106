"""Sets of files, animations, opacity, palettes and scales mean what their owners think."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import planer
from planer_core import Graph, Node, Value
from planer_tools._images import open_image
from planer_tools._images.file_types import tiff_reading
from support.imaging import COLOUR, GREY, levels, seen

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("is_large", [False, True])
def test_an_ome_set_with_a_file_for_each_position(monkeypatch, compression, is_large):
    monkeypatch.setattr(tiff_reading, "_READ_AT_ONCE", 0 if is_large else 1 << 20)
    stacks = levels(3, 2, 8, 9)
    images = "".join(
        f'<Image ID="Image:{k}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="9" SizeY="8" '
        f'PhysicalSizeZ="{k + 1}" SizeC="1" SizeZ="1" SizeT="2"><Channel SamplesPerPixel="1"/>'
        '<TiffData PlaneCount="2">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData></Pixels></Image>'
        for k in range(3)
    )
    for k, stack in enumerate(stacks):
        schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        xml = f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="urn:uuid:{k}">{images}</OME>'
        xml = xml.replace("</OME>", " " * 999 * k + "</OME>")  # so that offsets differ
        options = {"metadata": None, "description": xml, "compression": compression}
        tifffile.imwrite(f"{k}.ome.tif", stack, **options)
    for k in 0, 2:
        np.testing.assert_array_equal(open_image(f"{k}.ome.tif"), stacks)
    Path("0.ome.tif").unlink()
    for series in None, 0:
        with pytest.raises(planer.InputError, match=r"lacks files.*0.ome.tif.*\[1, 2\]"):
            open_image("2.ome.tif", series=series)
    last = open_image("1.ome.tif", series=2)
    np.testing.assert_array_equal(last, stacks[2])
    assert last.calibration["Z"].step == 3


@pytest.mark.parametrize("other", [{"PhysicalSizeX": 2}, {"Channel": {"Name": ["GFP"]}}])
def test_scenes_that_differ_are_not_one_stack(other):
    usual = {"PhysicalSizeX": 1, "Channel": {"Name": ["DAPI"]}}
    with tifffile.TiffWriter("a.ome.tif") as file:
        for metadata in usual, usual | other:
            file.write(levels(8, 9), metadata=metadata)
    with pytest.raises(planer.InputError, match="scenes differ.*`series"):
        open_image("a.ome.tif")


@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
def test_the_frames_of_a_png_of_16_bits(samples):
    imagecodecs = pytest.importorskip("imagecodecs")
    frames = levels(5, 8, 9, *samples)
    with open("a.png", "wb") as file:
        file.write(imagecodecs.apng_encode(frames))
    np.testing.assert_array_equal(open_image("a.png"), frames)


@pytest.mark.parametrize("suffix", ["avif", "webp", "png"])
def test_the_frames_of_an_animation(suffix):
    if suffix == "avif":
        pytest.importorskip("PIL._avif")
    frames = [Image.new("RGB", (16, 16), (v, v, v)) for v in (50, 0, 102, 255)]
    first, *rest = frames[suffix != "png" :]  # a PNG may have a still that is no frame
    first.save(f"a.{suffix}", save_all=True, append_images=rest, default_image=True)
    assert seen(f"a.{suffix}", COLOUR).mean((1, 2, 3)) == pytest.approx([0, 0.4, 1], abs=0.02)


def test_premultiplied_alpha():
    stored = np.full((8, 8, 4), [50, 20, 10, 51], np.uint8)
    tifffile.imwrite("a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    with Image.open("a.tif") as picture:
        np.testing.assert_allclose(seen("a.tif", COLOUR), seen(picture, COLOUR), atol=0.01)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("ink", "ground"), [("black", "white"), ("red", "white"), ("white", 0)])
def test_a_drawing_on_a_transparent_ground(suffix, ink, ground):
    drawing, alpha = Image.new("RGBA", (16, 16), ink), np.zeros((16, 16), np.uint8)
    alpha[3:13, 6:9] = 100, 255, 255
    drawing.putalpha(Image.fromarray(alpha))
    drawing.save(f"a.{suffix}")
    expected = Image.new("RGB", (16, 16), ground)
    expected.paste(drawing, mask=drawing)
    np.testing.assert_allclose(seen(f"a.{suffix}", COLOUR), seen(expected, COLOUR), atol=0.005)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32"])
def test_a_palette_gives_labels_to_a_model_of_integers(suffix, dtype):
    labels = np.arange(64, dtype=np.uint8).reshape(8, 8) % 4
    picture = Image.fromarray(labels)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    picture.save(f"a.{suffix}")
    x, y = Value("x", GREY, dtype), Value("y")
    net = planer.Net.from_graph(Graph([x], [Node.of(planer.Identity(), [x], [y])], y))
    expected = np.asarray(picture.convert("L")) / 255 if dtype == "float32" else labels
    for source in f"a.{suffix}", picture:
        np.testing.assert_allclose(planer.predict(net, source)[0, 0], expected, atol=0.003)


def test_imagej_leaves_out_a_spacing_of_one():
    fields = {"axes": "ZYX", "unit": "micron"}
    tifffile.imwrite("a.tif", levels(5, 8, 9), imagej=True, resolution=(2, 2), metadata=fields)
    assert open_image("a.tif").calibration["Z"] == (1, "micron", 0)


SPACE = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
STEPS = [{"type": "scale", "scale": [2, 0.25]}, {"type": "translation", "translation": [0, 3]}]
SYSTEMS = [{"name": "other", "axes": []}, {"name": "world", "axes": SPACE}]


def ngff(changes, **fields):
    group = pytest.importorskip("zarr", "3").open_group("a.zarr", mode="w")
    group.create_array("0", data=levels(8, 9))
    group.create_array("steps", data=np.array([2, 0.25]))
    level = {"path": "0", "coordinateTransformations": changes}
    group.attrs["ome"] = {"multiscales": [{"datasets": [level], **fields}]}
    return open_image("a.zarr")


def test_the_spellings_of_an_ngff_scale():
    stored = ngff([{"type": "scale", "path": "steps"}, STEPS[1]], axes=SPACE)
    assert stored.calibration["X"] == (0.25, "micrometer", 3)
    for output in "world", {"name": "world"}:
        sequence = {"type": "sequence", "output": output, "transformations": STEPS}
        assert ngff([sequence], coordinateSystems=SYSTEMS).calibration == stored.calibration
    with pytest.raises(planer.InputError, match="'affine' is no scale"):
        ngff([{"type": "affine", "affine": [[2, 1, 0], [0, 2, 0]]}], axes=SPACE)
