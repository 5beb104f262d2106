"""Halos, windows and space axes, against padding the whole picture as bioimageio.core does."""

import numpy as np
import onnx
import pytest
import torch
import yaml

import planer
from support.accuracy import assert_matches

FREE = {"min": 8, "step": 4}
RANDOM = np.random.default_rng(0)


@pytest.fixture
def package(tmp_path):
    """Reads a model that averages five pixels each way, with zeros beyond its input."""

    def read(sizes, stride=1, **more):
        sides = ",".join(name if size is FREE else str(size) for name, size in sizes.items())
        rank, unknown = len(sizes), ",?" * len(sizes)
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[n,1,{sides}] x) => (float[n,1{unknown}] y) {{
                y = Conv<pads={[2] * 2 * rank}, strides={[stride] * rank}>(x, weight) }}""")
        weight = np.full((1, 1, *[5] * rank), 5**-rank, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
        onnx.save(model, tmp_path / "weights.onnx")
        first = [{"type": "batch"}, {"type": "channel", "channel_names": ["stain"]}]
        taken = [{"type": "space", "id": name, "size": size} for name, size in sizes.items()]
        given = [
            {"type": "space", "id": name, "size": {"tensor_id": "raw", "axis_id": name}}
            | {"halo": 2 // stride, "scale": stride}
            for name in sizes
        ]
        description = {
            "format_version": "0.5.12",
            "inputs": [{"id": "raw", "axes": first + taken, **more}],
            "outputs": [{"id": "mean", "axes": first + given}],
            "weights": {"onnx": {"source": "weights.onnx"}},
        }
        (tmp_path / "bioimageio.yaml").write_text(yaml.safe_dump(description))
        planer.read_net(tmp_path / "bioimageio.yaml").save(tmp_path / "saved.planer")
        return planer.read_net(tmp_path / "saved.planer")

    return read


def averaged(x, mode="symmetric", stride=1, **options):
    padded = np.pad(x, [(0, 0), (0, 0), *[(2, 2)] * (x.ndim - 2)], mode, **options)
    pool = getattr(torch.nn.functional, f"avg_pool{x.ndim - 2}d")
    return pool(torch.tensor(padded), 5, stride).numpy()


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("sides", [(16, 16), (3, 21), (37, 30)])
@pytest.mark.parametrize("size", [FREE, 12], ids=["free", "fixed"])
def test_the_halo_is_padded_at_the_border_and_dropped_between_windows(package, size, sides, stride):
    x = RANDOM.random((2, 1, *sides), np.float32)
    net = package({"y": size, "x": size}, stride)
    assert_matches(planer.predict(net, x), averaged(x, stride=stride))


def test_tiles_take_the_halo_as_their_margin(package):
    x = RANDOM.random((1, 1, 37, 30), np.float32)
    assert_matches(planer.predict(package({"y": FREE, "x": FREE}), x, tile=8), averaged(x))


@pytest.mark.parametrize("mode", ["edge", "reflect"])
def test_a_package_may_state_its_padding(package, mode):
    x = RANDOM.random((1, 1, 9, 16), np.float32)
    net = package({"y": FREE, "x": FREE}, pad={"mode": mode})
    assert_matches(planer.predict(net, x), averaged(x, mode))


@pytest.mark.parametrize("pad", [{"mode": "constant"}, {"mode": "constant", "value": 3}])
def test_a_constant_is_prepared_like_the_picture(package, pad):
    x = RANDOM.random((1, 1, 9, 16), np.float32)
    steps = [{"id": "scale_linear", "kwargs": {"gain": 2, "offset": 1}}]
    net = package({"y": FREE, "x": FREE}, pad=pad, preprocessing=steps)
    expected = averaged(x, "constant", constant_values=pad.get("value", 0)) * 2 + 1
    assert_matches(planer.predict(net, x), expected)


@pytest.mark.parametrize("depth", [2, 8, 19])
def test_a_fixed_depth_beside_free_sides_takes_any_stack(package, depth):
    x = RANDOM.random((1, 1, depth, 9, 16), np.float32)
    assert_matches(planer.predict(package({"z": 8, "y": FREE, "x": FREE}), x), averaged(x))


@pytest.mark.parametrize(
    ("names", "axes"),
    [(["h", "w"], "NCYX"), (["depth", "y", "x"], "NCZYX"), (["x", "col"], "NCXY")],
)
def test_space_axes_may_have_any_name(package, names, axes):
    net = package(dict.fromkeys(names, FREE))
    x = RANDOM.random((1, 1, *range(7, 7 + len(names))), np.float32)
    assert_matches(planer.predict(net, x), averaged(x))
    assert net.meta["recipe"]["inputs"][0]["axes"] == axes
