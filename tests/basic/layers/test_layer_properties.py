"""Layers with many arguments, on drawn arguments, against PyTorch and ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

import planer_layers_basic as basic
from support.accuracy import assert_matches
from support.footprints import check_footprint
from support.layer_cases import noise

thorough = settings(max_examples=150)
ranks = st.integers(1, 3)


def lists(data, elements, count):
    return data.draw(st.lists(elements, min_size=count, max_size=count))


def check(layer, x, reference):
    try:
        expected = reference(torch.tensor(x))
    except (RuntimeError, ValueError):
        reject()
    assert_matches(layer(x), expected)
    shape = layer.output_shape(x.shape)
    assert shape == ([y.shape for y in expected] if isinstance(shape, list) else expected.shape)
    check_footprint(layer, [x], -1)


@thorough
@given(st.data(), ranks, st.booleans(), st.booleans(), st.booleans())
def test_pools(data, rank, ceil, maximum, option):
    x = noise(1, 2, *lists(data, st.integers(3, 11), rank)).round()
    kernel, stride, dilation = (lists(data, st.integers(1, most), rank) for most in (4, 3, 2))
    padding = [data.draw(st.integers(0, size // 2)) for size in kernel]
    if maximum:
        layer = basic.Maxpool(
            kernel, stride, padding, dilation, ceil, "spatial" if option else None
        )
        arguments = kernel, stride, padding, dilation, ceil, option
    else:
        layer = basic.Avgpool(kernel, stride, padding, 1, ceil, option)
        arguments = kernel, stride, padding, ceil, option
    pool = getattr(F, f"{'max' if maximum else 'avg'}_pool{rank}d")
    check(layer, x, lambda x: pool(x, *arguments))


_MODES = [
    *[(rank, mode, {}) for rank in (1, 2, 3) for mode in ("nearest", "nearest-exact", "area")],
    *[
        (rank, mode, {"align_corners": corners})
        for rank, mode in [(1, "linear"), (2, "bilinear"), (3, "trilinear"), (2, "bicubic")]
        for corners in (False, True)
    ],
    *[
        (2, mode, {"antialias": True, "align_corners": corners})
        for mode in ("bilinear", "bicubic")
        for corners in (False, True)
    ],
    (2, "lanczos", {"antialias": True}),
]
scales = st.sampled_from([0.25, 1 / 3, 0.5, 0.7, 1, 1.05, 1.5, 2, 2.05, 2.3, 3, 7])


@pytest.mark.parametrize(("rank", "mode", "options"), _MODES, ids=str)
@settings(max_examples=25)
@given(data=st.data(), by_size=st.booleans(), recompute=st.booleans())
def test_interpolate(rank, mode, options, data, by_size, recompute):
    x = noise(1, 2, *lists(data, st.integers(1, 36 // rank), rank))
    if by_size:
        ours = theirs = {"size": lists(data, st.integers(1, 30), rank)}
    else:
        scale = lists(data, scales, rank)
        ours = {"scale": scale, "recompute_scale": recompute}
        theirs = {"scale_factor": scale, "recompute_scale_factor": recompute}
    layer = basic.UpSample(mode=mode, **ours, **options)
    shape = layer.output_shape(x.shape)
    # PyTorch's antialiasing repeats the first row of a result that is one pixel wide.
    assume(0 not in shape and (shape[-1] > 1 or not options.get("antialias")))
    check(layer, x, lambda x: F.interpolate(x, mode=mode, **theirs, **options))
    y = x
    for axis, (indices, weights) in enumerate(layer._taps(x.shape), 2):
        y = np.moveaxis((np.moveaxis(y, axis, -1)[..., indices] * weights).sum(-1), -1, axis)
    assert_matches(y, layer(x))


def onnx_runtime(op, x, constants, outputs=1, **attributes):
    """One node, whose further inputs are `constants`; None leaves one out."""
    names = ["" if value is None else f"c{k}" for k, value in enumerate(constants)]
    results = [f"y{k}" for k in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, ["x", *names], results, **attributes)],
        op,
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(v, n) for v, n in zip(constants, names, strict=True) if n],
    )
    opsets = [onnx.helper.make_opsetid("", 22)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = (
        1,
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    )
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


@thorough
@given(
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.booleans(),
)
def test_onnx_resize(data, mode, coordinates, rounding, by_size):
    x = noise(1, 2, *lists(data, st.integers(4, 20), 2))
    if by_size:
        size = [1, 2, *lists(data, st.integers(1, 30), 2)]
        ours, constants = {"size": size}, [None, None, np.array(size)]
    else:
        scale = np.float32([1, 1, *lists(data, scales, 2)])
        ours, constants = {"scale": scale.tolist()}, [None, scale]
    layer = basic.UpSample(mode=mode, coordinates=coordinates, rounding=rounding, **ours)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    assert_matches(layer(x), onnx_runtime("Resize", x, constants, mode=mode, **attributes)[0])
    check_footprint(layer, [x], -1)


@pytest.mark.parametrize("padding", ["same_upper", "same_lower"])
@pytest.mark.parametrize("order", [0, 1])
def test_onnx_max_pool(padding, order):
    x, numbering = noise(2, 3, 7, 8), ["global", "global_column_major"][order]
    attributes = {"kernel_shape": [2, 3], "strides": [2, 2], "storage_order": order}
    expected = onnx_runtime("MaxPool", x, [], 2, auto_pad=padding.upper(), **attributes)
    assert_matches(basic.Maxpool([2, 3], 2, padding, indices=numbering)(x), expected)


@thorough
@given(st.data(), ranks, st.sampled_from(["constant", "reflect", "replicate", "circular"]))
def test_pad(data, rank, mode):
    x = noise(1, 2, *lists(data, st.integers(5, 7), rank))
    amounts = [lists(data, st.integers(-2, 3), 2) for _ in range(rank)]
    flat = [amount for pair in reversed(amounts) for amount in pair]
    check(basic.Pad(amounts, mode), x, lambda x: F.pad(x, flat, mode))


bounds = st.none() | st.integers(-8, 8)
slices = st.tuples(bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2])).map(list)


@thorough
@given(st.lists(st.integers(-3, 2) | st.none() | slices, max_size=3), st.integers(0, 4))
def test_index(index, ellipsis):
    index = [*index[:ellipsis], "...", *index[ellipsis:]] if ellipsis < 4 else index
    key = tuple(slice(*e) if isinstance(e, list) else ... if e == "..." else e for e in index)
    x, layer = noise(3, 4, 6), basic.Index(index)
    assert_matches(layer(x), x[key], 0)
    assert layer.output_shape(x.shape) == x[key].shape
    for axis in -1, -2, -3:
        check_footprint(layer, [x], axis)
    values, expected = noise(*x[key].shape, seed=1), x.copy()
    expected[key] = values
    assert_matches(basic.SetIndex(index)(x, values), expected, 0)


def test_promotion_is_pytorchs():
    types = "bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"
    arrays = [np.ones(shape, dtype) for dtype in types for shape in ((), (2,))]
    for a, b in itertools.product(arrays, repeat=2):
        assert_matches(basic.Mul()(a, b), torch.tensor(a) * torch.tensor(b))
        assert_matches(basic.Div()(a, b), torch.tensor(a) / torch.tensor(b))
