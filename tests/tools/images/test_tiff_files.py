"""TIFF files as microscopes, scanners and ImageJ write them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import planer as p
from planer_tools._images import is_image, open_image
from planer_tools._images.file_types import tiff_reading
from support.accuracy import assert_matches
from support.imaging import COLOUR, GREY, VOLUME, levels, seen, stages, through
from support.models.tiling_models import chain, noise

STORED = stages(scale=1)
pytestmark = pytest.mark.usefixtures("in_tmp_path")


def stains(*shape, axes="CYX", names=("DAPI", "GFP", "488"), kind="ome"):
    x = noise(*shape)
    if kind == "ome":
        metadata = {"axes": axes, "Channel": {"Name": list(names)}}
    else:
        metadata = {"axes": axes, "Labels": list(names) * (x[..., 0, 0].size // len(names))}
    tifffile.imwrite("a.tif", x, photometric="minisblack", metadata=metadata, **{kind: True})
    return x


def test_time_points_are_separate_volumes():
    net, x = chain(p.Conv3d(2, 1, 3, 1)), stains(3, 5, 2, 8, 9, axes="TZCYX", names="ab")
    result = through(net, "a.tif")
    assert_matches(result.pixels, net(x.swapaxes(1, 2)))
    assert (result.axes, result.stack) == ("NCZYX", {"T": 3})


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_channels_by_name_or_number(kind):
    x = stains(4, 3, 6, 7, axes="ZCYX", kind=kind)
    for wanted, position in ("GFP", 1), ("dapi", 0), ("488", 2), ("2", 2), (1, 1):
        np.testing.assert_array_equal(seen("a.tif", channels=[wanted]), x[:, [position]])
    np.testing.assert_array_equal(seen("a.tif", COLOUR, channels=[2, 0, 2]), x[:, [2, 0, 2]])
    with pytest.raises(p.InputError, match="no channel 'RFP': it has 0 'DAPI', 1 'GFP', 2 '488'"):
        seen("a.tif", channels=["RFP"])
    with pytest.raises(p.InputError, match="3 channel.*takes 1: pick with `channels.*DAPI"):
        seen("a.tif")


@pytest.mark.parametrize(
    ("shape", "options", "model", "axes", "expected"),
    [
        ((3, 6, 7), {"photometric": "minisblack"}, COLOUR, "CYX", (1, 3, 6, 7)),
        ((3, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}, GREY, "ZYX", (3, 1, 6, 7)),
        ((4, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}, GREY, "ZYX", (4, 1, 6, 7)),
        ((2, 5, 6, 7), {}, VOLUME, "TZYX", (2, 1, 5, 6, 7)),
        ((5, 6, 7), {"imagej": True, "metadata": {"axes": "TYX"}}, VOLUME, "zyx", (1, 1, 5, 6, 7)),
    ],
)
def test_axes_settle_an_ambiguous_file(shape, options, model, axes, expected):
    tifffile.imwrite("a.tif", x := noise(*shape), **options)
    with pytest.raises(p.InputError, match="axes[=`]"):
        seen("a.tif", model)
    np.testing.assert_array_equal(seen("a.tif", model, axes=axes), x.reshape(expected))


@pytest.mark.parametrize(("axes", "cause"), [("YX", r"\(5, 6, 7\) \(QYX\)"), ("ZZX", "different")])
def test_axes_that_do_not_fit(axes, cause):
    tifffile.imwrite("a.tif", noise(5, 6, 7))
    with pytest.raises(p.InputError, match=cause):
        seen("a.tif", axes=axes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"compression": "zlib"},
        {"description": "ImageJ=1.53t\n", "metadata": None},
    ],
)
def test_a_stack_written_a_slice_at_a_time(options):
    for plane in (x := noise(5, 6, 7)):
        tifffile.imwrite("a.tif", plane, append="force", **options)
    np.testing.assert_array_equal(seen("a.tif")[:, 0], x)
    np.testing.assert_array_equal(seen("a.tif", VOLUME)[0, 0], x)


def test_appended_volumes_are_time_points():
    for volume in (x := noise(2, 5, 6, 7)):
        tifffile.imwrite("a.tif", volume, append=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(seen("a.tif", VOLUME)[:, 0], x)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("position", [0, 2, 5])
@pytest.mark.parametrize("size", [(3, 4), (10, 12), (90, 90)])
def test_previews_and_overviews_are_left_out(metadata, position, size):
    def write(is_marked):
        with tifffile.TiffWriter("a.tif") as file:
            for plane in [*x[:position], noise(*size), *x[position:]]:
                file.write(plane, metadata=metadata, subfiletype=is_marked and plane.shape == size)

    x = noise(5, 20, 24)
    write(is_marked=True)
    np.testing.assert_array_equal(seen("a.tif")[:, 0], x)
    write(is_marked=False)
    with pytest.warns(UserWarning, match="taken as an overview"):
        np.testing.assert_array_equal(seen("a.tif")[:, 0], x)


def described(kind, old, new):
    stains(3, 2, 6, 7, axes="ZCYX", names=["DAPI", "GFP"], kind=kind)
    tifffile.tiffcomment("a.tif", tifffile.tiffcomment("a.tif").replace(old, new))
    return open_image("a.tif")


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("ome", "DAPI", "R&D", "cannot be used"),
        ("ome", "</OME>", "", "cannot be used"),
        ("ome", 'SizeZ="3"', 'SizeZ="2"', "names only 4 of its 6 pages"),
        ("imagej", "slices=3", "slices=2", "names only 4 of its 6 pages"),
    ],
)
def test_a_description_that_does_not_fit_is_not_passed_over(kind, old, new, message):
    with pytest.raises(p.InputError, match=f"{message}.*`axes"):
        described(kind, old, new)
    pages = noise(3, 2, 6, 7).reshape(6, 6, 7)
    np.testing.assert_array_equal(open_image("a.tif", axes="ZYX"), pages)


def test_a_description_of_more_planes_than_there_are():
    with pytest.raises(p.InputError, match="cut off"):
        described("imagej", "slices=3", "slices=4")


def test_a_step_with_a_decimal_comma():
    assert described("ome", "SizeZ", 'PhysicalSizeZ="1,5" SizeZ').calibration["Z"].step == 1.5
    assert described("imagej", "slices", "spacing=1,5\nslices").calibration["Z"].step == 1.5


def test_a_pyramid_is_read_at_full_size():
    x = noise(32, 32)
    with tifffile.TiffWriter("a.tif", ome=True) as file:
        file.write(x, subifds=1, tile=(16, 16))
        file.write(x[::2, ::2], subfiletype=1, tile=(16, 16))
        file.write(levels(40, 40, 3, dtype=np.uint8), metadata={"Name": "label"})
    np.testing.assert_array_equal(seen("a.tif")[0, 0], x)


def test_images_of_different_sizes_need_a_choice():
    with tifffile.TiffWriter("a.tif", ome=True) as file:
        for side in 8, 9:
            file.write(noise(side, side), metadata={"PhysicalSizeX": side})
    with pytest.raises(p.InputError, match=r"\(0: 8x8, 1: 9x9\): pick one with `series"):
        seen("a.tif")
    assert open_image("a.tif", series=1).calibration["X"].step == 9


def test_the_places_of_an_ome_file_are_not_one_volume():
    with tifffile.TiffWriter("a.tif", ome=True) as file:
        for plane in noise(2, 8, 8):
            file.write(plane)
    with pytest.raises(p.InputError, match="have no Z: name them with `axes"):
        seen("a.tif", VOLUME)
    assert seen("a.tif", VOLUME, axes="ZYX").shape == (1, 1, 2, 8, 8)


@pytest.mark.parametrize("bits", [4, 12, 14])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_packed_samples_reach_white(bits, photometric):
    x = np.linspace(0, 2**bits - 1, 48).astype(np.uint16).reshape(6, 8)
    packed = np.packbits((x[..., None] >> np.arange(bits)[::-1] & 1).reshape(6, -1), axis=1)
    tifffile.imwrite("a.tif", packed, metadata=None, photometric=photometric)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(8)
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
    expected = x / x.max() if photometric == "minisblack" else 1 - x / x.max()
    np.testing.assert_allclose(seen("a.tif")[0, 0], expected, atol=1e-6)


def test_a_palette_with_alpha():
    import PIL.Image

    picture = PIL.Image.fromarray(levels(6, 7, 3, dtype=np.uint8)).convert("P").convert("PA")
    picture.putalpha(PIL.Image.fromarray(levels(6, 7, dtype=np.uint8)))
    picture.save("a.tif")
    expected = np.transpose(picture.convert("RGBA"), (2, 0, 1))
    np.testing.assert_array_equal(seen("a.tif", (None, 4, None, None), STORED)[0], expected)
    np.testing.assert_array_equal(seen("a.tif", COLOUR, STORED)[0], expected[:3])


def test_imagejs_lookup_table_is_only_for_display():
    x, green = levels(6, 7, dtype=np.uint8), np.outer([0, 257, 0], range(256)).astype(np.uint16)
    tifffile.imwrite("a.tif", x, imagej=True, colormap=green)
    np.testing.assert_array_equal(seen("a.tif", GREY, STORED)[0, 0], x)


def test_imagejs_8_bit_colour_is_looked_up():
    x, palette = levels(6, 7, dtype=np.uint8), levels(3, 256)
    tifffile.imwrite("a.tif", x, imagej=True, colormap=palette)
    np.testing.assert_array_equal(seen("a.tif", COLOUR, STORED)[0], palette[:, x] >> 8)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"bigtiff": True},
        {"metadata": None, "compression": "zlib"},
        {"metadata": None, "tile": (16, 16)},
        {"append": True},
    ],
    ids=str,
)
def test_a_cut_off_file_is_an_error_wherever_it_ends(options):
    x = noise(5, 12, 14)
    for part in x if "append" in options else [x]:
        tifffile.imwrite("a.tif", part, **options)
    whole, refused = Path("a.tif").read_bytes(), 0
    for length in range(4, len(whole), 61):
        Path("cut.tif").write_bytes(whole[:length])
        try:
            pixels = np.asarray(open_image("cut.tif"))
        except p.InputError:
            refused += 1
        else:  # it lost only padding, or a closing description
            np.testing.assert_array_equal(pixels, x)
    assert refused > 0.8 * len(whole) / 61


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"compression": "zlib", "tile": (16, 16)}])
def test_large_files_are_read_in_parts(monkeypatch, options):
    if "compression" in options:
        pytest.importorskip("zarr")
    monkeypatch.setattr(tiff_reading, "_READ_AT_ONCE", 0)
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", None)
    tifffile.imwrite("a.tif", x := levels(5, 40, 50), **options)
    np.testing.assert_array_equal(seen("a.tif", GREY, STORED, sizing={"tile": 16})[:, 0], x)


@pytest.mark.parametrize("suffix", ["jfif", "gif", "pgm", "webp", "BTF"])
def test_further_formats(suffix):
    import PIL.Image

    picture = PIL.Image.fromarray(levels(6, 7, dtype=np.uint8))
    picture.save(path := Path(f"a.{suffix}"), {"BTF": "TIFF"}.get(suffix))
    assert is_image(path) and not is_image(Path("a.txt"))
    with PIL.Image.open(path) as saved:
        expected = np.transpose(saved.convert("RGB"), (2, 0, 1))
        np.testing.assert_array_equal(seen(path, COLOUR, STORED)[0], expected)
        np.testing.assert_array_equal(seen(saved, COLOUR, STORED)[0], expected)


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_every_frame_of_an_animation(suffix):
    import PIL.Image

    first, *rest = map(PIL.Image.fromarray, x := levels(4, 6, 7, dtype=np.uint8))
    first.save(f"a.{suffix}", save_all=True, append_images=rest)
    np.testing.assert_allclose(seen(f"a.{suffix}", GREY, STORED)[:, 0], x, atol=1e-3)


def test_an_animation_that_ends_between_two_frames():
    import PIL.Image

    first, second = map(PIL.Image.fromarray, levels(2, 6, 7, dtype=np.uint8))
    first.save("a.gif", save_all=True, append_images=[second])
    Path("a.gif").write_bytes(Path("a.gif").read_bytes()[:-1])
    with pytest.raises(p.InputError, match="cut off"):
        open_image("a.gif")
