"""bioimage.io packages, against PyTorch and the steps as the specification defines them."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
import torch
import yaml

import planer
from support import torchscript
from support.accuracy import NETWORK, assert_matches

FIXTURES = Path(__file__).with_name("fixtures")
NEW, OLD = "v0_5.bioimageio.yaml", "v0_4.bioimageio.yaml"
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 4000, (1, 2, 12, 16)).astype(np.uint16)
WEIGHT = RANDOM.standard_normal((2, 2, 3, 3), np.float32)
each_format = pytest.mark.parametrize("name", [NEW, OLD])


def network(x):
    return torch.conv2d(torch.tensor(x).float(), torch.tensor(WEIGHT), padding=1).numpy()


def per_channel(*values):
    return np.float32(values)[:, None, None]


def expected(x, halo=1):
    low, high = np.percentile(x, [5, 95], (2, 3), keepdims=True)
    prepared = ((x - low) / (high - low + 0.01)).clip(0, 1) * per_channel(2, 3) - 1
    rims = [(halo, halo + -(side + 2 * halo) % 4) for side in x.shape[2:]]
    y = network(np.pad(prepared, [(0, 0), (0, 0), *rims], "symmetric"))
    y = y[..., halo : halo + x.shape[2], halo : halo + x.shape[3]]
    return 1 / (1 + np.exp(-y))


def write_weights(shape="n,2,h,w", body="y = Conv<pads=[1,1,1,1]>(x, weight)"):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
    onnx.save(model, "weights.onnx")


@pytest.fixture(autouse=True)
def package(cli):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    write_weights()
    np.save("x.npy", X)
    np.save("y.npy", expected(X, halo=0))  # as bioimage.io tests a model


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def zipped(name, folder=""):
    with zipfile.ZipFile("package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(name, f"{folder}rdf.yaml")
        for member in "weights.onnx", "x.npy", "y.npy":
            archive.write(member, folder + member)
    return "package.zip"


@each_format
@pytest.mark.parametrize("pack", [str, zipped, lambda name: zipped(name, "by hand/")])
def test_a_package_converts_and_runs_on_any_size(cli, name, pack):
    assert_matches(planer.predict(planer.read_net(pack(name)), "x.npy"), expected(X))
    cli(f"convert {pack(name)} -o m.planer")
    odd = X[..., :9, :14]
    tifffile.imwrite("odd.tif", odd[0], imagej=True, metadata={"axes": "CYX"})
    cli("run m.planer odd.tif -o found.npy")
    assert_matches(np.load("found.npy"), expected(odd))
    net = planer.read_net("m.planer")
    assert_matches(net(X), network(X))
    assert net.meta["recipe"]["description"] == "Two stains: A filter for tests"


def test_channels_keep_their_names(cli):
    names = {"axes": "CYX", "Channel": {"Name": ["NO", "DAPI"]}}
    tifffile.imwrite("in.ome.tif", X[0, ::-1], metadata=names)
    cli(f"run {NEW} in.ome.tif -o found.ome.tif")
    with tifffile.TiffFile("found.ome.tif") as file:
        assert_matches(file.asarray(), expected(X)[0])
        assert 'Name="nucleus"' in file.ome_metadata


@each_format
def test_weights_of_one_size_get_a_window(name):
    write_weights("1,2,12,16")
    net, larger = planer.read_net(name), np.tile(X, (3, 2))[..., :31, :]
    assert_matches(planer.predict(net, X), expected(X, halo=0))
    assert_matches(planer.predict(net, larger), expected(larger))


def test_channels_last(cli):
    write_weights("n,h,w,2", "y = Neg(x)")
    for old, new in [("bcyx", "byxc"), ("1, 2, 8, 8", "1, 8, 8, 2"), ("0, 0, 4, 4", "0, 4, 4, 0")]:
        edit(OLD, old, new)
    edit(OLD, "halo: [0, 0, 1, 1]", "halo: [0, 1, 1, 0]")
    x = np.moveaxis(X, 1, -1)
    low, high = np.percentile(x, [5, 95], (1, 2), keepdims=True)
    prepared = ((x - low) / (high - low + 0.01)).clip(0, 1) * [2, 3] - 1
    np.save("x.npy", x)
    np.save("y.npy", np.float32(1 / (1 + np.exp(prepared))))
    cli(f"convert {OLD} -o m")
    assert_matches(planer.predict(planer.read_net("m"), x), np.load("y.npy"))


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 1e-6)


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize(
    ("name", "step", "options", "reference"),
    [
        (NEW, "zero_mean_unit_variance", {"axes": ["x", "y"]}, lambda x: standardized(x, (2, 3))),
        (NEW, "zero_mean_unit_variance", {}, lambda x: standardized(x, None)),
        (NEW, "scale_range", {}, lambda x: (x - x.min()) / np.ptp(x)),
        (
            NEW,
            "fixed_zero_mean_unit_variance",
            {"axis": "channel", "mean": [1, 2], "std": [3, 4]},
            lambda x: (x - per_channel(1, 2)) / per_channel(3, 4),
        ),
        (NEW, "binarize", {"axis": "c", "threshold": [0, 1]}, lambda x: x > per_channel(0, 1)),
        (NEW, "clip", {"max": 0}, lambda x: x.clip(None, 0)),
        (NEW, "softmax", {}, lambda x: torch.tensor(x).softmax(1).numpy()),
        (
            OLD,
            "zero_mean_unit_variance",
            {"mode": "per_sample", "axes": "cyx"},
            lambda x: standardized(x, (1, 2, 3)),
        ),
        (
            OLD,
            "zero_mean_unit_variance",
            {"axes": "xy", "mean": 1, "std": 2},
            lambda x: (x - 1) / 2,
        ),
        (OLD, "binarize", {"threshold": 0.5}, lambda x: x > 0.5),
    ],
)
def test_steps(side, name, step, options, reference):
    description = yaml.safe_load(Path(name).read_text())
    keys = {"inputs": "preprocessing", "outputs": "postprocessing"}
    for each, key in keys.items():
        steps = [{"id" if name == NEW else "name": step, "kwargs": options}]
        description[each][0][key] = steps if each == side else []
    output = description["outputs"][0]
    for each in [output] if name == OLD else output["axes"]:
        each.pop("halo", None)
    Path(name).write_text(yaml.safe_dump(description))
    x = np.random.default_rng(1).standard_normal((2, 2, 8, 8), np.float32)
    x[1] += 1
    y = network(reference(x)) if side == "inputs" else reference(network(x))
    assert_matches(planer.predict(planer.read_net(name), x), y.astype(np.float32))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_weights_only_convert(cli, refused):
    conv = torch.nn.Conv2d(2, 2, 3, padding=1, bias=False)
    conv.weight.data = torch.tensor(WEIGHT)
    torchscript.trace(conv, torch.zeros(X.shape)).save("weights.torchscript")
    edit(NEW, "onnx: {source: weights.onnx", "torchscript: {source: weights.torchscript")
    refused(f"run {NEW} x.npy -o found.npy", "planer convert")
    cli(f"convert {NEW} -o m")
    assert_matches(planer.predict(planer.read_net("m"), X), expected(X))


def test_an_address_is_looked_for_in_the_package(refused):
    digest = hashlib.sha256(Path("weights.onnx").read_bytes()).hexdigest()
    address = "https://example.invalid/files/weights.onnx"
    edit(NEW, "source: weights.onnx", f"source: '{address}/content', sha256: {digest}")
    assert_matches(planer.predict(planer.read_net(NEW), X), expected(X))
    Path("weights.onnx").unlink()
    refused(f"convert {NEW} -o m", f"downloads nothing, so add it from {address}")


def test_a_package_may_state_its_own_tolerance(cli, refused):
    np.save("y.npy", expected(X, halo=0) + 0.01)
    refused(f"convert {NEW} -o m", "100.00% of its values differ, by up to 0.01")
    stated = "{bioimageio: {reproducibility_tolerance: [{absolute_tolerance: 2e-2}]}}"
    edit(NEW, "license:", f"config: {stated}\nlicense:")
    cli(f"convert {NEW} -o m")


def test_absent_test_tensors_are_mentioned(cli):
    Path("y.npy").unlink()
    assert "was not checked: the package lacks y.npy" in cli(f"convert {OLD} -o m").err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_percentile: 95", "max_percentile: 90", "is not the package's test output"),
        ("id: sigmoid", "id: stardist_postprocessing", "step stardist_postprocessing"),
        ("eps: 1e-2", "reference_tensor: mask", "another tensor"),
        ("axis: channel", "axis: y", "another axis"),
        ("min: 0,", "min_percentile: 1,", "percentiles"),
        ("offset: -1", "ofset: -1", "scale_linear of raw takes no 'ofset'"),
        ("id: sigmoid", "{id: sigmoid, kwargs: {gain: 2}}", "takes no 'gain'"),
        ("clip, kwargs", "clip, kwarg", "takes no 'kwarg'"),
        ("eps: 1e-2", "mode: per_sampel", "must be one of fixed"),
        ("axes: [y, x]", "axes: [y, x, chanel]", "axis 'chanel'"),
        ("postprocessing:", "post_processing:", "write 'postprocessing'"),
        ("id: y, halo", "id: y, hallo", "write 'halo'"),
        ("0.5.4", "0.3.6", "formats 0.4 and 0.5"),
        ("type: model", "type: dataset", "another kind of resource"),
        ("source: weights.onnx", "source: ../weights.onnx", "outside the package"),
        ("opset_version: 17", "sha256: 0123", "SHA-256"),
        ("  onnx:", "  keras_hdf5:", "its weights are keras_hdf5"),
        ("outputs:", "results:", "lacks the field 'outputs'"),
        ("gain: [2, 3]", "gain: much", "wrong form"),
        ("name: Two stains", "name: !!python/name:os.getcwd ''", "not valid YAML"),
        ("format_version", "version", "no installed reader"),
        ("license:", f"# {'x' * 300_000}\nlicense:", "256,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(refused, old, new, message):
    edit(NEW, old, new)
    refused(f"convert {NEW} -o m", message)


def test_damaged_zips(refused):
    Path("cut.zip").write_bytes(Path(zipped(NEW)).read_bytes()[:-50])
    refused("inspect cut.zip", "damaged or cut off")
    Path("weights.onnx").write_bytes(bytes(65_000_000))
    with pytest.raises(planer.ModelError, match="would grow over 100 times"):
        planer.read_net(zipped(NEW))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bioimageio.yaml", "v0_4_9.bioimageio.yaml"])
def test_the_nuclei_model(outside_data, name):
    folder = outside_data / "bioimageio" / "nuclei"
    found = planer.predict(planer.read_net(folder / name), folder / "test_input.npy")
    assert_matches(found, np.load(folder / "test_output.npy"), NETWORK)
