"""Large weights that are quantised in blocks give ONNX Runtime's results, and are never widened."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import planer
from planer_layers_basic.engines import Blocks
from planer_layers_basic.graphs import with_blocks_kept
from support.accuracy import assert_matches
from support.engines import in_c, on_each_engine
from support.models.onnx_models import attributes, make_model, needs_recent_runtime, noise, runtime

MS, ROWS = "com.microsoft", 450


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def check(body, inputs, constants, nibbles=(), stays_narrow=True):
    model = make_model(body, inputs, constants, opset=21, domains=[MS])
    model.graph.initializer.extend(nibbles)
    (expected,) = runtime(model).run(None, inputs)
    net = planer.read_net(model.SerializeToString())
    for found in on_each_engine(lambda: net(*inputs.values())):
        assert_matches(found, expected, 1e-5)
    held = [vars(node.layer).get("weight") for node in with_blocks_kept(net.graph).nodes]
    assert (Blocks in map(type, held)) == stays_narrow


def four_bits(name, code, *shape):
    data = octets(-(-int(np.prod(shape)) // 2)).tobytes()
    return helper.make_tensor(name, code, shape, data, raw=True)


@needs_recent_runtime
@pytest.mark.parametrize(
    ("bits", "size", "depth", "zeros", "rows"),
    [
        (4, 32, 96, "none", 1),
        (4, 32, 96, "packed", 30),
        (4, 16, 75, "float", 3),
        (4, 128, 300, "packed", 1),
        (8, 32, 80, "packed", 2),
        (8, 64, 128, "none", 30),
        (2, 32, 96, "none", 2),
    ],
)
def test_products(bits, size, depth, zeros, rows):
    blocks = -(-depth // size)
    constants = {"w": octets(ROWS, blocks, size * bits // 8), "s": noise(ROWS * blocks)}
    packed = octets(ROWS, -(-blocks * bits // 8))
    constants |= {"z": noise(ROWS, blocks) + 8 if zeros == "float" else packed, "b": noise(ROWS)}
    given = attributes(K=depth, N=ROWS, bits=bits, block_size=size)
    rest = "" if zeros == "none" else ', z, "", b'
    check(f"y = {MS}.MatMulNBits{given}(x, w, s{rest})", {"x": noise(1, rows, depth)}, constants)


@needs_recent_runtime
@pytest.mark.parametrize("rows", [1, 2, 19])
@pytest.mark.parametrize(("size", "depth", "rest"), [(32, 96, ""), (128, 300, ', z, "", b')])
def test_an_input_is_rounded_where_the_file_allows_it(size, depth, rest, rows):
    blocks = -(-depth // size)
    constants = {"w": octets(ROWS, blocks, size // 2), "s": noise(ROWS * blocks), "b": noise(ROWS)}
    constants["z"] = octets(ROWS, -(-blocks // 2))
    given = attributes(K=depth, N=ROWS, block_size=size, accuracy_level=4)
    check(f"y = {MS}.MatMulNBits{given}(x, w, s{rest})", {"x": noise(1, rows, depth)}, constants)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("rows", [1, 14])
@pytest.mark.parametrize("value", [0, np.inf, np.nan, 1e-30, 1e30])
def test_the_engines_agree_on_extreme_values(level, rows, value):
    x = np.zeros((rows, 96), np.float32)
    x[0, 40] = value
    given = attributes(K=96, N=ROWS, block_size=32, accuracy_level=level)
    constants = {"w": octets(ROWS, 3, 16), "s": noise(ROWS * 3)}
    model = make_model(f"y = {MS}.MatMulNBits{given}(x, w, s)", {"x": x}, constants, domains=[MS])
    plain, *others = on_each_engine(planer.read_net(model.SerializeToString()), x)
    for found in others:
        np.testing.assert_allclose(found, plain, 1e-4, 1e-6 * value if np.isfinite(value) else 0)


def test_four_bit_weights_stay_small_in_memory():
    pytest.importorskip("planer_native")
    constants = {"w": octets(1024, 32, 16), "s": noise(1024 * 32)}
    body = f"y = {MS}.MatMulNBits<K = 1024, N = 1024, block_size = 32, accuracy_level = 4>(x, w, s)"
    content = make_model(body, {"x": (x := noise(1, 1024))}, constants, domains=[MS])
    content = content.SerializeToString()
    with in_c():
        planer.read_net(content)(x)  # so that imports are not counted
        tracemalloc.start()
        (net := planer.read_net(content))(x)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert net and held < 2.5 * len(content)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "size"), [(128, 64), (96, 64), (75, 16)])
def test_bitsandbytes(kind, depth, size):
    count = ROWS * depth
    constants = {"w": octets(count // 2), "s": abs(noise(-(-count // size)))}
    given = attributes(K=depth, N=ROWS, block_size=size, quant_type=kind)
    body = f"y = {MS}.MatMulBnb4{given}(x, w, s)"
    check(body, {"x": noise(2, depth)}, constants, stays_narrow=depth % 16 == 0)


@needs_recent_runtime
@pytest.mark.parametrize("features", [96, 88])
@pytest.mark.parametrize("code", [TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4])
def test_tables(code, features):
    if code == TensorProto.UINT8:
        tensors = [onnx.numpy_helper.from_array(octets(ROWS, features // 2), "w")]
    else:
        tensors = [four_bits("w", code, ROWS, features), four_bits("z", code, ROWS, 3)]
    body = f"y = {MS}.GatherBlockQuantized<block_size = 32>(w, ids, s{', z' * len(tensors[1:])})"
    check(body, {"ids": np.array([[3, 0], [ROWS - 1, 3]])}, {"s": noise(ROWS, 3)}, tensors)


@needs_recent_runtime
@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4])
def test_a_matrix_that_onnx_dequantises_in_blocks(code):
    body = "d = DequantizeLinear<axis = 0, block_size = 32>(w, s, z) y = MatMul(x, d)"
    tensors = [four_bits("w", code, 90, ROWS), four_bits("z", code, 3, ROWS)]
    check(body, {"x": noise(2, 90)}, {"s": noise(3, ROWS)}, tensors)


def test_a_table_that_is_stored_twice_is_held_once():
    table, ids = noise(ROWS, 96), np.array([[3, 0]])
    body = "rows = Gather(table, ids) y = MatMul(rows, head)"
    model = make_model(body, {"ids": ids}, {"table": table, "head": table.T.copy()})
    net = planer.read_net(model.SerializeToString())
    assert_matches(net(ids), table[ids] @ table.T)
    assert np.shares_memory(*(layer.weight for layer in net.layers.values()))


def test_quantising_may_state_its_precision():
    x, body = noise(40), "y = QuantizeLinear<precision = 1>(x, s, z)"
    model = make_model(body, {"x": x}, {"s": np.float32(0.37), "z": np.int8(3)}, opset=23)
    found = planer.read_net(model.SerializeToString())(x)
    np.testing.assert_array_equal(found, np.rint(x / np.float32(0.37)) + 3)
