"""Each quantised op against ONNX Runtime: exactly, or within one step where it rounds a float."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import planer
from support.accuracy import assert_matches
from support.models.onnx_models import (
    assert_as_runtime,
    attributes,
    make_model,
    needs_recent_runtime,
    noise,
    open_model,
    runtime,
)

MS = "com.microsoft"
SCALES = {"xs": 0.05, "ws": 0.02, "ys": 0.4}
BYTES = st.sampled_from([np.uint8, np.int8])


def levels(*shape, dtype=np.uint8, seed=0, bits=8):
    """Any values of the type, or of its lowest bits."""
    low = 0 if np.dtype(dtype).kind == "u" else -(1 << bits - 1)
    return np.random.default_rng([seed, *shape]).integers(low, low + (1 << bits), shape, dtype)


def weight_levels(*shape, dtype=np.int8):
    # Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which full bytes can overflow.
    return levels(*shape, dtype=dtype, seed=1, bits=7)


def check(body, inputs, constants, limit=0, **options):
    assert_as_runtime(body, inputs, constants, limit, domains=[MS], **options)


def results(model, inputs):
    return open_model(model).run(None, inputs), runtime(model).run(None, inputs)


@given(
    st.sampled_from([np.uint8, np.int8, np.uint16, np.int16]),
    st.sampled_from([((), {}), ((5,), {"axis": -2}), ((2, 5, 2), {"axis": 2, "block_size": 4})]),
)
def test_quantize_and_dequantize(dtype, layout):
    shape, given = layout[0], attributes(**layout[1])
    x = np.round(noise(2, 5, 7) * 40) / 2  # with these scales, many values are ties
    x.flat[:4] = np.inf, -np.inf, 1e9, -1e9
    constants = {"s": 2.0 ** -levels(*shape, bits=2).astype("f"), "z": levels(*shape, dtype=dtype)}
    body = f"q = QuantizeLinear{given}(x, s, z) y = DequantizeLinear{given}(q, s, z)"
    check(body, {"x": x}, constants, opset=21, outputs="q, y")


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("blocks", [False, True])
def test_four_bit_tensors(code, blocks):
    shape, given = ((3, 5), "<axis = 0, block_size = 4>") if blocks else ((5,), "")
    body = f"w = DequantizeLinear{given}(q, s, z) m = MatMul(x, w) "
    body += "r = QuantizeLinear(m, t, o) y = DequantizeLinear(r, t, o)"
    inputs = {"x": noise(4, 9)}
    model = make_model(body, inputs, {"s": noise(*shape), "t": 1.7}, opset=21, outputs="w, y")
    dtype = np.int8 if code == TensorProto.INT4 else np.uint8
    for name, sizes in ("q", (9, 5)), ("z", shape), ("o", ()):
        values = levels(*sizes, dtype=dtype, bits=4).ravel().tolist()
        model.graph.initializer.append(helper.make_tensor(name, code, sizes, values))
    assert_matches(*results(model, inputs), 0)


@pytest.mark.parametrize(
    "x",
    [noise(3, 50), abs(noise(9)), -abs(noise(9)), np.zeros(4, "f"), np.zeros(0, "f"), noise()],
    ids=["any", "positive", "negative", "zeros", "empty", "scalar"],
)
def test_dynamic_quantize(x):
    check("y, s, z = DynamicQuantizeLinear(x)", {"x": np.asarray(x)}, {}, outputs="y, s, z")


@given(BYTES, st.booleans(), st.booleans(), st.sampled_from([(7, 20), (2, 3, 20), (20,)]))
def test_matrix_products(dtype, by_column, stored, shape):
    weights = {"w": weight_levels(20, 6, dtype=dtype), "xz": np.uint8(100), "yz": np.uint8(90)}
    weights["wz"] = weight_levels(*[6] * by_column, dtype=dtype)
    inputs, scales = {"x": levels(*shape)}, {**SCALES, "ws": abs(noise(*[6] * by_column)) / 40}
    if not stored:
        inputs["w"] = weights.pop("w")
    body = "i = MatMulInteger(x, w, xz, wz) y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)"
    check(body, inputs, weights | scales, outputs="i, y")


@given(
    BYTES,
    st.booleans(),
    st.sampled_from([{}, {"pads": [1, 2, 0, 1], "strides": [2, 1]}, {"auto_pad": "SAME_UPPER"}]),
    st.sampled_from([1, 2, 4]),
)
@needs_recent_runtime
def test_convolutions(dtype, by_filter, window, group):
    constants = {"w": weight_levels(8, 4 // group, 3, 3, dtype=dtype), "wz": dtype(3)}
    constants |= {"xz": np.uint8(100), "yz": np.uint8(90), "b": np.int32(noise(8) * 999)}
    constants |= {**SCALES, "ws": abs(noise(*[8] * by_filter)) / 40}
    given = attributes(group=group, **window)
    body = f"i = ConvInteger{given}(x, w, xz, wz) "
    body += f"y = QLinearConv{given}(x, xs, xz, w, ws, wz, ys, yz, b)"
    check(body, {"x": levels(2, 4, 6, 7)}, constants, outputs="i, y")


@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        ("MatMulInteger", (20, 3001), (3001, 5)),
        ("ConvInteger<pads = [1, 1, 1, 1]>", (1, 300, 9, 9), (8, 300, 3, 3)),
        ("ConvInteger<group = 2>", (1, 600, 4, 4), (2, 300, 3, 3)),
        ("ConvInteger<pads = [1, 1, 1, 1]>", (1, 32, 56, 56), (32, 32, 3, 3)),  # suits Winograd
    ],
)
def test_sums_beyond_float32_are_exact(op, x, w):
    inputs, weights = {"x": levels(*x) | 129}, {"w": levels(*w, seed=1) | 1}
    check(f"y = {op}(x, w)", inputs, weights)
    check(f"i = {op}(x, w) y = Cast<to = 1>(i)", inputs, weights)


def test_the_lowest_bias_keeps_its_sign():
    constants = {**SCALES, "w": np.ones((2, 1, 1, 1), np.int8), "wz": np.int8(0), "z": np.uint8(0)}
    constants["b"] = np.int32([-(2**31), 2**30])
    check("y = QLinearConv(x, xs, z, w, ws, wz, ys, z, b)", {"x": levels(1, 1, 3, 3)}, constants)


@given(st.sets(st.sampled_from(["transA", "transB", "bias", "float", "by column"])))
def test_qgemm(present):
    columns = [6] * ("by column" in present)
    constants = {**SCALES, "ws": abs(noise(*columns)) / 40, "wz": np.zeros(columns, np.int8)}
    constants |= {"w": weight_levels(6, 6), "xz": np.uint8(100), "yz": np.uint8(90)}
    constants["c"] = np.int32(noise(6) * 999)
    given = attributes(alpha=0.7, transA=int("transA" in present), transB=int("transB" in present))
    rest = ("c" if "bias" in present else '""') + ", ys, yz" * ("float" not in present)
    check(f"y = {MS}.QGemm{given}(x, xs, xz, w, ws, wz, {rest})", {"x": levels(6, 6)}, constants)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "op",
    [
        "QLinearAdd(x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearAdd(x, xs, xz, w, ws, wz, ys)",
        "QLinearMul(x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearSigmoid(x, xs, xz, unit, yz)",
        "QLinearLeakyRelu<alpha = 0.2>(x, xs, xz, ys, yz)",
        "QLinearSoftmax<opset = 13, axis = 2>(x, xs, xz, unit, yz)",
        "QLinearSoftmax<opset = 11, axis = 3>(x, xs, xz, unit, yz)",
        "QLinearGlobalAveragePool(x, xs, xz, ws, yz)",
        "QLinearGlobalAveragePool<channels_last = 1>(x, xs, xz, ws, yz)",
        "QLinearAveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1]>(x, xs, xz, xs, yz)",
        "QLinearAveragePool<kernel_shape = [2, 2], channels_last = 1>(x, xs, xz, xs, yz)",
        "QLinearConcat<axis = 1>(ys, yz, x, xs, xz, x, ws, wz)",
        "QLinearWhere(mask, x, xs, xz, w, ws, wz, ys, yz)",
        "QLinearConv<channels_last = 1>(x, xs, xz, k, ws, kz, ys, yz)",
    ],
)
@needs_recent_runtime
def test_float_ops_between_quantizers(op, dtype):
    inputs = {"x": levels(2, 3, 4, 5, dtype=dtype), "mask": noise(4, 5) > 0}
    constants = {**SCALES, "unit": 1 / 256, "w": levels(3, 1, 5, dtype=dtype)}
    constants |= {"k": weight_levels(2, 5, 2, 2), "kz": np.int8(0)}
    constants |= {"xz": dtype(70), "wz": dtype(9), "yz": dtype(30)}
    (ours,), (theirs,) = results(
        make_model(f"y = {MS}.{op}", inputs, constants, domains=[MS]), inputs
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert len(np.unique(theirs)) > 3 and np.abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize(
    "body",
    [
        f"y = {MS}.DynamicQuantizeMatMul(x, w, ws, wz, b)",
        f"q, s, z = DynamicQuantizeLinear(x) y = {MS}.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
        "q, s, z = DynamicQuantizeLinear(x) "
        f'y = {MS}.QAttention<num_heads = 2>(q, w, b, s, ws, "", z, wz)',
        f"q = {MS}.QuantizeLinear(x, xs, wide) y = {MS}.DequantizeLinear(q, xs, wide)",
    ],
)
def test_ops_with_float_results(body):
    constants = {"w": weight_levels(8, 24), "ws": abs(noise(24)) / 99, "b": noise(24)}
    constants |= {"wz": weight_levels(24) // 8, "xs": 0.001, "wide": np.int16(5)}
    check(body, {"x": noise(2, 5, 8)}, constants, 1e-5)


@given(
    st.sampled_from([2, 4, 8]),
    st.sampled_from([16, 40, 96]),
    st.sampled_from(["none", "packed", "float"]),
)
@needs_recent_runtime
def test_matmul_n_bits(bits, depth, zeros):
    blocks, zeros = -(-depth // 16), "packed" if zeros == "float" and bits != 4 else zeros
    constants = {"w": levels(5, blocks, 2 * bits), "s": noise(5, blocks), "b": noise(5)}
    constants["z"] = noise(5, blocks) + 8 if zeros == "float" else levels(5, -(-blocks * bits // 8))
    given = attributes(K=depth, N=5, bits=bits, block_size=16)
    rest = "" if zeros == "none" else ', z, "", b'
    check(f"y = {MS}.MatMulNBits{given}(x, w, s{rest})", {"x": noise(2, 3, depth)}, constants, 1e-5)


@pytest.mark.parametrize("zeros", ["", ", z"])
@pytest.mark.parametrize("code", [TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4])
@needs_recent_runtime
def test_gather_block_quantized(code, zeros):
    inputs, constants = {"ids": np.array([[3, 0], [4, 3]])}, {"s": noise(5, 3)}
    body = f"y = {MS}.GatherBlockQuantized<block_size = 16>(w, ids, s{zeros})"
    model = make_model(body, inputs, constants, opset=21, domains=[MS])
    for name, width in ("w", 48), ("z", 3):
        if code == TensorProto.UINT8:
            tensor = onnx.numpy_helper.from_array(levels(5, -(-width // 2)), name)
        else:
            values = levels(5, width, bits=3).ravel().tolist()
            tensor = helper.make_tensor(name, code, (5, width), values)
        model.graph.initializer.append(tensor)
    assert_matches(*results(model, inputs), 1e-6)


@given(st.sampled_from(["forward", "reverse", "bidirectional"]), st.booleans())
def test_dynamic_lstm(direction, by_gate):
    sides = 1 + (direction == "bidirectional")
    grid = (sides, 20)[: 1 + by_gate]
    constants = {"w": weight_levels(sides, 4, 20), "r": weight_levels(sides, 5, 20)}
    constants |= {"b": noise(sides, 40), "s": abs(noise(*grid)) / 99, "z": np.zeros(grid, np.int8)}
    given = attributes(hidden_size=5, direction=direction)
    body = f'y, h, c = {MS}.DynamicQuantizeLSTM{given}(x, w, r, b, "", "", "", "", s, z, s, z)'
    check(body, {"x": noise(6, 3, 4)}, constants, 1e-5, outputs="y, h, c")


def test_quantized_embedding_with_its_norm():
    inputs = {"ids": np.int32([[3, 0, 6], [1, 2, 0]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    tables = {"words": (7, 8), "places": (4, 8), "kinds": (2, 8), "gain": (8,), "shift": (8,)}
    constants = {name: levels(*shape, seed=len(name)) for name, shape in tables.items()}
    constants |= {"s": 0.02, "t": 0.05, "z": np.uint8(120), "o": np.uint8(90)}
    listed = f"ids, mask, {', '.join(tables)}, mask, s, t, s, t, s, z, o, o, z, z"
    body = f"y, n = {MS}.QEmbedLayerNormalization({listed})"
    check(body, inputs, constants, 1e-5, outputs="y, n")


def test_reordered_blocks():
    constants = {"w": levels(5, 2, 8), "s": noise(5, 2), "order": np.int32([0, 1] * 16)}
    body = f'y = {MS}.MatMulNBits<K = 32, N = 5, block_size = 16>(x, w, s, "", order)'
    check(body, {"x": noise(2, 32)}, constants, 1e-5)
    constants["order"][0] = 1
    with pytest.raises(planer.UnsupportedError, match="g_idx"):
        open_model(make_model(body, {"x": noise(2, 32)}, constants, domains=[MS]))


@given(BYTES, st.sampled_from(["z", "other"]))
def test_values_that_stay_floats_between_two_ops_keep_their_steps(dtype, zero):
    constants = {**SCALES, "z": dtype(20), "other": dtype(3), "w": weight_levels(8, 4, 3, 3)}
    constants |= {"wz": np.int8(0), "b": np.int32(noise(8) * 999)}
    body = f"q = QuantizeLinear(x, xs, z) d = DequantizeLinear(q, ws, {zero}) "
    body += f"c = QLinearConv(q, xs, {zero}, w, ws, wz, xs, z, b) y = DequantizeLinear(c, ys, z)"
    check(body, {"x": noise(2, 4, 16, 17) * 4}, constants, outputs="d, y")
