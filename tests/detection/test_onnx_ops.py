"""ONNX's detection ops against ONNX Runtime and ONNX's evaluator, beyond ONNX's own few cases."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from planer import read_net
from support.accuracy import assert_matches


def check(folder, op, feeds, constants, opset=19, peer=onnxruntime.InferenceSession, **attributes):
    """One node, whose inputs are the feeds and constants in the order of their names."""
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
    result = helper.np_dtype_to_tensor_dtype(np.dtype("i8" if op == "NonMaxSuppression" else "f4"))
    graph = helper.make_graph(
        [helper.make_node(op, sorted(feeds | constants), ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info("y", result, None)],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    read_net(folder / "m.onnx").save(folder / "m")
    (expected,) = peer(model.SerializeToString()).run(None, feeds)
    assert_matches(read_net(folder / "m")(*feeds.values()), expected)


@given(
    st.integers(1, 300),
    st.sampled_from([0, 2, 150, 2**63 - 1]),
    st.sampled_from([0, 0.3, 0.5, 0.6]),
    st.sampled_from([None, 0.1, 0.5, -np.inf]),
    st.booleans(),
)
def test_non_max_suppression(tmp_path, count, limit, overlap, floor, centered):
    rng = np.random.default_rng(count)
    boxes = rng.integers(0, 12, (2, count, 4)).astype(np.float32)
    scores = rng.integers(0, 11, (2, 3, count)).astype(np.float32) / np.float32(10)
    constants = {"c": np.int64([limit]), "d": np.float32(overlap)}
    constants |= {} if floor is None else {"e": np.float32([floor])}
    feeds = {"a": boxes, "b": scores}
    check(tmp_path, "NonMaxSuppression", feeds, constants, center_point_box=int(centered))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(tmp_path, mode, samples, opset):
    rng = np.random.default_rng(0)
    corner = rng.uniform(-6, 16, (20, 2))
    regions = np.hstack([corner, corner + rng.uniform(0.1, 14, (20, 2))]).astype(np.float32)
    feeds = {
        "a": rng.standard_normal((2, 3, 7, 9), np.float32),
        "b": regions,
        "c": np.arange(20) % 2,
    }
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": samples, "mode": mode}
    check(tmp_path, "RoiAlign", feeds, {}, opset, spatial_scale=0.5, **options)


def test_deformable_convolution_with_uneven_padding(tmp_path):
    def noise(*shape):
        return np.random.default_rng(shape).standard_normal(shape, np.float32)

    feeds = {"a": noise(1, 4, 5, 6), "c": noise(1, 16, 3, 6), "e": noise(1, 8, 3, 6)}
    constants = {"b": noise(2, 2, 2, 2), "d": noise(2)}
    options = {"pads": [0, 2, 1, 0], "strides": [2, 1], "dilations": [1, 2], "offset_group": 2}
    check(tmp_path, "DeformConv", feeds, constants, peer=ReferenceEvaluator, group=2, **options)
