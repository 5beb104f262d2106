"""What `planer run` feeds a net, seen through a net that changes nothing."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import planer
from planer_core import Graph, Node, Value

RANDOM = np.random.default_rng(0)
RGBA16 = RANDOM.integers(0, 65536, (6, 9, 4), np.uint16)
RGBA = (RGBA16 >> 8).astype(np.uint8)
RGB, GREY = RGBA[..., :3], RGBA[..., 0]


@pytest.fixture
def seen(cli):
    def run(arguments, shape=(None, None, None, None), dtype="float32"):
        x, y = Value("x", shape, dtype), Value("y")
        planer.Net.from_graph(Graph([x], [Node.of(planer.Identity(), [x], [y])], y)).save("same")
        cli(f"run same {arguments} -o seen.npy")
        return np.load("seen.npy")

    return run


def same(actual, pixels, top=255):
    expected = np.moveaxis(np.atleast_3d(pixels), -1, 0)[None] / top
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=2e-7 * max(1, expected.max()))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for mode in ("1", "L", "LA", "P", "RGB", "RGBA") for suffix in ("png", "tif")]
    + [("L", "jpg"), ("RGB", "JPEG"), ("CMYK", "jpg"), ("CMYK", "tif")],
)
def test_every_mode_gives_pillows_colours(seen, mode, suffix):
    Image.fromarray(RGBA if "A" in mode else RGB).convert(mode).save(f"a.{suffix}")
    same(seen(f"a.{suffix}", (None, 3, None, None)), Image.open(f"a.{suffix}").convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_are_kept(seen, channels, suffix):
    import cv2

    pixels = RGBA16[..., :channels]
    as_opencv = pixels if channels == 1 else pixels[..., [2, 1, 0, 3][:channels]]
    cv2.imwrite(
        f"a.{suffix}", as_opencv, [cv2.IMWRITE_TIFF_COMPRESSION, 1][: 2 * (suffix == "tif")]
    )
    same(seen(f"a.{suffix}", (None, channels, None, None)), pixels, 65535)


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(seen, orientation, kind):
    if kind == "lzw":
        pytest.importorskip("imagecodecs")
    picture = Image.fromarray(RGB)
    exif = picture.getexif()
    exif[274] = orientation
    name = "a.tif" if kind == "lzw" else f"a.{kind}"
    picture.save(name, exif=exif, compression="tiff_lzw" if kind == "lzw" else None)
    same(seen(name), ImageOps.exif_transpose(Image.open(name) if kind == "jpg" else picture))


def test_tiff_variants(seen):
    floats = RANDOM.normal(0, 50, (6, 9)).astype(np.float32)
    tifffile.imwrite("a.tif", floats, byteorder=">")
    same(seen("a.tif"), floats, 1)
    tifffile.imwrite("a.tif", np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig="separate")
    same(seen("a.tif"), RGB)
    tifffile.imwrite("a.tif", GREY, photometric="miniswhite")
    same(seen("a.tif"), 255 - GREY)


def test_a_compressed_tiff(seen):
    pytest.importorskip("imagecodecs")
    Image.fromarray(RGBA16[..., 0]).save("a.tif", compression="tiff_lzw")
    same(seen("a.tif"), RGBA16[..., 0], 65535)


def test_a_stack_is_a_batch_or_a_volume(seen):
    stack = RANDOM.integers(0, 256, (5, 2, 6, 9), np.uint8)
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(seen("a.tif --scale 1"), stack)
    volume = seen("a.tif --scale 1", (None, 2, None, None, None))
    np.testing.assert_array_equal(volume, stack.swapaxes(0, 1)[None])


def test_channels_follow_the_model(seen):
    Image.fromarray(RGBA).save("a.png")
    same(seen("a.png", (None, 4, None, None)), RGBA)
    same(seen("a.png --bgr"), RGB[..., ::-1])
    same(seen("a.png", (None, 3, None, None), "uint8"), RGB, 1)
    grey = seen("a.png", (None, 1, None, None))[0, 0]
    np.testing.assert_allclose(grey * 255, Image.fromarray(RGB).convert("L"), atol=0.51)


def test_a_model_of_one_size_asks_for_resizing(seen, refused):
    Image.fromarray(RGB).save("a.png")
    assert seen("a.png --resize 4x5", (1, 3, 4, 5)).shape == (1, 3, 4, 5)
    refused("run same a.png -o y.npy", "add --resize 4x5")


def test_resizing_and_normalising_are_torchvisions(seen):
    import torch
    from torchvision.transforms import functional as vision

    pixels = RANDOM.integers(0, 256, (45, 70, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    x = vision.to_tensor(pixels)
    cropped = vision.center_crop(vision.resize(x, 32), 28)
    expected = vision.normalize(cropped, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ours = seen("a.png --resize 32 --crop 28 --normalize imagenet")
    torch.testing.assert_close(torch.tensor(ours[0]), expected, atol=1e-4, rtol=0)
    ours = seen("a.png --resize 50x20 --scale 2/255 --mean -1,0,1 --std 4")
    expected = vision.normalize(vision.resize(x, (50, 20)) * 2, (-1, 0, 1), 4)
    torch.testing.assert_close(torch.tensor(ours[0]), expected, atol=1e-4, rtol=0)


def test_normalising_by_own_statistics(seen):
    Image.fromarray(RGB).save("a.png")
    x = seen("a.png --normalize standard")[0]
    np.testing.assert_allclose([x.mean((1, 2)), x.std((1, 2))], [[0] * 3, [1] * 3], atol=1e-5)
    for method, limits in ("minmax", (0, 100)), ("percentile", (1, 99.8)):
        x = seen(f"a.png --normalize {method}")[0]
        np.testing.assert_allclose(np.percentile(x, limits, (1, 2)), [[0] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize("stored", [RGB, np.moveaxis(RGB, -1, 0), np.moveaxis(RGB, -1, 0)[None]])
def test_arrays_keep_their_values_and_gain_missing_axes(seen, stored):
    np.save("a.npy", stored)
    same(seen("a.npy", (None, 3, None, None)), RGB, 1)
