"""Commands replace only what was named, or what Planer wrote, and never a part of a source."""

import os
from pathlib import Path

import numpy as np
import pytest

import planer
from support.models.small_nets import chain

X = np.arange(8, dtype=np.float32)[None]


@pytest.fixture
def net(cli):
    np.save("x.npy", X)
    made = chain(("d", "dense", (8, 8)))
    made.save("net.planer")
    return made


@pytest.mark.parametrize("taken", ["out.json", "out.npy"])
def test_a_pair_spares_files_that_are_no_model(refused, net, taken):
    Path(taken).write_text('["cat", "dog"]')
    refused("convert net.planer -o out", f"would replace {taken}")
    with pytest.raises(planer.ModelError, match=f"would replace {taken}"):
        net.save("out")


def test_a_named_graph_and_an_older_model_are_replaced_but_not_data_beside_them(cli, refused, net):
    Path("out.json").write_text("[]")
    cli("convert net.planer -o out.json")
    cli("convert net.planer -o out --float16")
    assert np.load("out.npy").dtype == np.float16
    np.save("out.npy", X[0])
    refused("convert net.planer -o out.json", "would replace out.npy")


@pytest.mark.parametrize(
    ("command", "data"),
    [
        ("convert model.onnx", "model.npy"),
        ("convert model.onnx -o model.planer", "model.planer"),
        ("run model.onnx x.npy -o model.npy", "model.npy"),
        ("show model.onnx -o model.svg", "model.svg"),
    ],
)
def test_external_data_is_spared_even_when_named(refused, net, command, data):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]>'
        "g (float[n, 8] x) => (float[n, 1] y) { y = MatMul(x, weight) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(X.T, "weight"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location=data, size_threshold=0)
    refused(command, "would overwrite the input")


def test_the_other_file_of_a_picture_is_spared(refused, cli):
    tifffile = pytest.importorskip("tifffile")
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    for z in range(2):
        text = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" SizeX="8" '
            'DimensionOrder="XYZCT" SizeY="8" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{z}.ome.tif", np.full((8, 8), z, "u1"), description=text, metadata=None)
    chain(("c", "conv", (1, 1, 3, 1))).save("conv")
    refused("run conv 0.ome.tif -o 1.ome.tif", "would overwrite the input")


def test_a_folder_of_results_takes_a_second_run_but_keeps_an_edit(cli, refused, net):
    for _ in range(2):
        cli("run net.planer x.npy -o results")
    assert os.listdir("results") == ["x.npy"]
    np.save("results/x.npy", np.load("results/x.npy") + 1)
    refused("run net.planer x.npy -o results", "would replace results/x.npy")
    cli("run net.planer x.npy -o results/x.npy")
    np.testing.assert_allclose(np.load("results/x.npy"), net(X), 1e-5)


def test_a_zarr_result_that_was_painted_on_is_kept(cli, refused):
    zarr = pytest.importorskip("zarr")
    chain(("c", "conv", (1, 1, 3, 1))).save("conv")
    np.save("x.npy", np.ones((8, 8), np.float32))
    for _ in range(2):
        cli("run conv x.npy -o results --format zarr")
    zarr.open_array("results/x.zarr/0", mode="r+")[..., 0] = 7
    refused("run conv x.npy -o results --format zarr", "would replace results/x.zarr/0")


def test_the_file_of_one_of_several_outputs_is_not_named(cli, refused, net):
    both = planer.Net().load_json([("r", "relu", None)], [("x", ["r"], "y")]).graph
    both.outputs = both.outputs, both.inputs[0]
    planer.Net.from_graph(both).save("both")
    for _ in range(2):
        planer.predict(planer.read_net("both"), "x.npy", out="y.npy")
    np.save("y.1.npy", X + 1)
    refused("run both x.npy -o y.npy", "would replace y.1.npy")
    with pytest.raises(planer.InputError, match="would replace y.1.npy"):
        planer.predict(planer.read_net("both"), "x.npy", out="y.npy")


@pytest.mark.parametrize("suffix", ["h5", "HDF5", "webm", "jp2", "7z", "tar.gz"])
@pytest.mark.parametrize("rest", ["", "--format npz"])
def test_an_unknown_suffix_is_not_taken_for_a_folder(cli, refused, net, suffix, rest):
    refused(f"run net.planer x.npy -o result.{suffix} {rest}", "cannot write .")
    cli(f"run net.planer x.npy -o result.{suffix}/ {rest}")
    assert len(os.listdir(f"result.{suffix}")) == 1
