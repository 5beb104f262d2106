"""NIfTI, against nibabel."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import planer as p
from planer_tools import Image
from planer_tools.testing import check_format
from support.accuracy import assert_matches
from support.models.tiling_models import chain, noise

nibabel = pytest.importorskip("nibabel")

OBLIQUE = np.array([[0, -0.6, 1.8, 90], [-0.8, 0, 0, 12], [0, 0.45, 2.4, -7], [0, 0, 0, 1]])


def scan(path, values, slope=None, kind=None, endian=None):
    kind = kind or nibabel.Nifti1Image
    volume = kind(values, OBLIQUE, kind.header_class(endianness=endian), dtype=values.dtype)
    volume.set_sform(OBLIQUE, "mni")
    volume.set_qform(OBLIQUE + np.eye(4, k=3), "scanner")
    volume.header.set_xyzt_units("mm", "sec")
    volume.header["descrip"] = "a name"
    if slope:
        volume.header.set_slope_inter(slope, -1024)
    volume.to_filename(path)
    return values if values.dtype.names else nibabel.load(path).get_fdata(dtype=np.float32)


def convolution(inputs, outputs, kind=p.Conv3d, stride=1):
    net = chain(kind(inputs, outputs, 3, stride))
    net.save("net")
    return net


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("a.nii", "uint8", {}),
        ("a.nii.gz", "uint16", {"slope": 0.5}),
        ("A.NII.GZ", "int16", {"endian": ">"}),
        ("a.nii", "int16", {"slope": 2, "endian": ">", "kind": nibabel.Nifti2Image}),
    ],
)
def test_a_model_gets_what_nibabel_gives_and_the_result_keeps_its_place(cli, name, dtype, options):
    x = scan(name, (abs(noise(5, 6, 7)) * 50).astype(dtype), **options)
    expected = convolution(1, 3)(x[None, None])[0]
    cli(f"run net {name} -o scores.nii.gz")
    cli(f"run net {name} --apply argmax -o labels.nii")
    scores, labels = nibabel.load("scores.nii.gz"), nibabel.load("labels.nii")
    assert_matches(np.asarray(scores.dataobj), np.moveaxis(expected, 0, -1))
    assert_matches(np.asarray(labels.dataobj), expected.argmax(0).astype(np.uint8))
    for header in scores.header, labels.header:
        assert (header["sform_code"], header["qform_code"], header["descrip"]) == (4, 1, b"")
        np.testing.assert_allclose(header.get_sform(), OBLIQUE, atol=1e-5)
        np.testing.assert_allclose(header.get_qform(), OBLIQUE + np.eye(4, k=3), atol=1e-5)
        assert header.get_zooms()[:3] == pytest.approx((0.8, 0.75, 3))


def test_a_model_may_ask_for_the_order_of_itk(cli):
    x = scan("a.nii", noise(5, 6, 7))
    expected = convolution(1, 1)(x.T[None, None])[0, 0].T
    cli("run net a.nii --model-axes NCZYX -o y.nii")
    assert_matches(np.asarray(nibabel.load("y.nii").dataobj), expected)


def test_a_fourth_axis_is_time_or_the_models_channels(cli):
    x = np.moveaxis(scan("a.nii", noise(5, 6, 7, 3)), 3, 0)
    for net, expected in (convolution(1, 1), x[:, None]), (convolution(3, 1), x[None]):
        p.predict(net, "a.nii", out="y.nii")
        found = np.asarray(nibabel.load("y.nii").dataobj)
        assert_matches(found, np.moveaxis(net(expected)[:, 0], 0, 3).squeeze())


def test_a_plane_model_runs_on_each_slice_and_its_stride_moves_the_affine(cli):
    x = scan("a.nii", noise(8, 6, 3))
    expected = convolution(1, 1, p.Conv2d, stride=2)(np.moveaxis(x, 2, 0)[:, None])
    cli("run net a.nii -o y.nii")
    result = nibabel.load("y.nii")
    assert_matches(np.asarray(result.dataobj), np.moveaxis(expected[:, 0], 0, 2))
    np.testing.assert_allclose(result.affine @ [1, 2, 2, 1], OBLIQUE @ [2.5, 4.5, 2, 1], atol=1e-5)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("axes", ["YX", "ZYX", "TZYX", "CZYX", "TZCYX"])
def test_an_image_survives_and_half_a_file_is_refused(tmp_path, name, axes):
    scales = {"X": (0.2, "um"), "Y": (0.3, "um"), "Z": (2, "um"), "T": (0.5, "s")}
    pixels = noise(*(2, 3, 4, 20, 30)[-len(axes) :])
    check_format(tmp_path / name, Image(pixels, axes, {a: scales[a] for a in axes if a != "C"}))


def test_other_units_are_converted(tmp_path):
    scales = {"X": (200, "nm"), "Y": (0.3, "um"), "Z": (0.002, "mm")}
    p.write_image(tmp_path / "a.nii", noise(2, 3, 4), axes="ZYX", calibration=scales)
    header = nibabel.load(tmp_path / "a.nii").header
    assert header.get_zooms() == pytest.approx((0.2, 0.3, 2))
    assert header.get_xyzt_units()[0] == "micron"


def test_colour_is_read_and_other_files_are_refused(cli, refused):
    colours = np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3)
    scan("rgb.nii", colours.view([(name, "u1") for name in "RGB"])[..., 0])
    np.testing.assert_equal(p.read_image("rgb.nii").to_array("XYZS"), colours)
    convolution(1, 1)
    Path("text.nii").write_text("no volume")
    refused("run net text.nii -o y.nii", "cannot be read")


def test_a_compressed_file_with_a_flipped_bit_is_refused(refused):
    scan("a.nii", noise(9, 8, 7))
    packed = bytearray(gzip.compress(Path("a.nii").read_bytes(), compresslevel=0))
    packed[-60] ^= 4
    Path("a.nii.gz").write_bytes(packed)
    convolution(1, 1)
    refused("run net a.nii.gz -o y.nii", "CRC check failed")
