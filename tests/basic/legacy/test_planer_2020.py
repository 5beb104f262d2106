"""The pairs that the original Planer saved in 2020."""

import io
import json
import runpy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from planer import PlanerError, read_net
from support.accuracy import NETWORK, assert_matches
from support.model_files import FIXTURES, edit

SHAPES = [(4, 1, 3, 3), (4,), (4,), (4,), (4,), (4,), (4, 4, 1, 1), (4,), (3, 8), (3,)]
WEIGHTS = [np.random.default_rng(n).normal(size=s).astype("f4") for n, s in enumerate(SHAPES)]
WEIGHTS[5] = WEIGHTS[5] ** 2 + 0.5  # the variances
VECTOR = np.concatenate([weight.ravel() for weight in WEIGHTS])
IMAGE = np.random.default_rng(0).normal(size=(2, 2, 16, 24)).astype("f4")


@pytest.fixture
def graph(tmp_path):
    """A graph of our own in the 2020 format, with every kind of layer."""
    (tmp_path / "old.json").write_bytes((FIXTURES / "planer_2020.json").read_bytes())
    np.save(tmp_path / "old.npy", VECTOR)
    return tmp_path / "old.json"


def in_pytorch():
    kernel, bias, scale, shift, mean, variance, *mix, matrix, offset = map(torch.tensor, WEIGHTS)
    a = F.conv2d(torch.tensor(IMAGE), kernel, bias, stride=2, padding=2, dilation=2, groups=2)
    a = F.leaky_relu(F.batch_norm(a, mean, variance, scale, shift), 0.2)
    b = F.interpolate(F.max_pool2d(a, 3, 2, 1), scale_factor=2, mode="bilinear")
    c = F.interpolate(F.avg_pool2d(F.avg_pool2d(a, 3, 1, 1), 2), scale_factor=2)
    d = torch.cat([F.conv2d(F.conv2d(b, *mix).relu(), *mix) * 0.25 + a, c], 1)
    return F.linear(d.mean((2, 3)), matrix, offset).softmax(-1), F.max_pool2d(d, 4).sigmoid()


def test_every_kind_matches_pytorch(graph):
    expected = in_pytorch()
    assert_matches(read_net(graph)(IMAGE), expected)
    as_edited = graph.read_text().replace("\n", "\r\n").encode("utf-16")
    weights = io.BytesIO(graph.with_suffix(".npy").read_bytes())
    assert_matches(read_net(as_edited, weights)(IMAGE), expected)
    read_net(graph).save(graph)
    assert json.loads(graph.read_bytes())["format"] == 1
    assert_matches(read_net(graph)(IMAGE), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ESRGAN", "craft", "hed", "mobile", "resnet18", "unet", "yolov3"])
def test_the_originals_graphs(name, outside_data, tmp_path):
    folder = outside_data / "planer_2020"
    path = runpy.run_path(str(folder / "make_weights.py"))["write_model"](name, tmp_path)
    with np.load(folder / f"{name}.expected.npz") as data:
        x, expected = data["x"], [data[f"y{n}"].astype("f4") for n in range(len(data) - 1)]
    for _ in "as it was", "as format 1":
        net = read_net(path)
        assert_matches(net(x), expected if len(expected) > 1 else expected[0], NETWORK)
        if "format" not in json.loads(path.with_suffix(".json").read_bytes()):
            net.save(path)
    path.with_suffix(".npy").unlink()  # up to 250 MB, in a folder that pytest keeps


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes() + b"more"), "altered"),
        (lambda path: np.save(path, VECTOR[1:]), "another model"),
        (lambda path: np.save(path, np.tile(VECTOR, 2)), "another model"),
        (lambda path: np.save(path, VECTOR.astype(object)), "array of object"),
        (lambda path: np.save(path, VECTOR.astype("i4")), "array of int32"),
    ],
)
def test_wrong_weights(graph, damage, cause):
    damage(graph.with_suffix(".npy"))
    with pytest.raises(PlanerError, match=rf"old\.npy: .*{cause}"):
        read_net(graph)


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (["layers", 0, 1], "convv", "did you mean 'conv'"),
        (["layers", 0, 2], [2, 4, 3, 2], "per_group, out, kernel, groups, stride, dilation"),
        (["layers", 0, 2], [10**5, 10**5, 3, 1, 1, 1], "another model"),
        (["layers", 1, 0], "conv_0", "duplicate layer name"),
        (["flow", 1, 0], "ghost", "'ghost' is undefined"),
        (["flow", 1, 1], ["ghost"], "undefined layer 'ghost'"),
        (["flow"], [], "not a list of rows"),
    ],
)
def test_wrong_graph(graph, keys, value, cause):
    edit(graph, keys, value)
    with pytest.raises(PlanerError, match=rf"old\.json: .*{cause}"):
        read_net(graph)
