"""Ops against ONNX Runtime, in the opsets and with the arguments that the node tests leave out."""

import itertools
import platform

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.models.onnx_models import (
    assert_as_runtime,
    attributes,
    make_model,
    needs_recent_runtime,
    noise,
    open_model,
    runtime,
)

X = {"x": noise(2, 4, 5, 6)}
INTEGERS = {"x": np.array([[-7, 7, -8], [9, 0, 5]]), "z": np.array([2, -2, 3])}
C = {"s": noise(4) + 2, "b": noise(4, seed=1), "m": noise(4, seed=2), "v": noise(4) ** 2 + 0.5}

BY_OPSET = [
    *(
        (opset, f"y = {op}{axis}(x)", {})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 2>", "<axis = -1>", "<axis = 0>")
        for opset in (11, 13)
    ),
    (9, "y = Clip<min = -0.5>(x)", {}),
    (11, 'y = Clip(x, "", high)', {"high": 0.25}),
    (9, "y = Pad<pads = [0, 0, 1, -1, 0, 1, 2, 0], value = 3.0>(x)", {}),
    (9, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect">(x)', {}),
    (9, "y = Slice<starts = [1, -4], ends = [3, 1000], axes = [1, 3]>(x)", {}),
    (9, "y = Slice<starts = [1], ends = [2]>(x)", {}),
    (9, "y, i = TopK<k = 2, axis = 1>(x)", {}),
    (9, "y, z = Split<split = [1, 3], axis = 1>(x)", {}),
    (11, "z, y = Split<axis = -1>(x)", {}),
    (18, "z, y = Split<axis = 2, num_outputs = 2>(x)", {}),
    (9, "u = Unsqueeze<axes = [0, 3]>(x) y = Squeeze<axes = [3]>(u)", {}),
    (9, "y = ReduceSum<axes = [1, 3], keepdims = 0>(x)", {}),
    (13, "y = ReduceMean<axes = [-1, -2]>(x)", {}),
    (13, "y = ReduceMax(x)", {}),
    (9, "y = Dropout<ratio = 0.3>(x)", {}),
    (7, "y = BatchNormalization<epsilon = 0.1>(x, s, b, m, v)", C),
    (9, "y = BatchNormalization(x, s, b, m, v)", C),
    (9, "y = Flatten<axis = 3>(x)", {}),
    (9, "y = PRelu(x, slope)", {"slope": noise(4, 1, 1)}),
    (9, "y = PRelu(x, slope)", {"slope": noise(6)}),
    (9, "y = PRelu(x, slope)", {"slope": [0.3]}),
    (9, "y = DepthToSpace<blocksize = 2>(x)", {}),
    (9, "y = Scatter<axis = 3>(x, i, u)", {"i": [[[[4, 0]]]], "u": noise(1, 1, 1, 2)}),
    (9, "y = MeanVarianceNormalization(x)", {}),
    (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)', {}),
    (9, "y = Upsample(x, k)", {"k": [1, 1, 2.5, 3]}),
    (10, "y = Resize(x, k)", {"k": [1, 1, 0.6, 1.7]}),
    (10, 'y = Resize<mode = "linear">(x, k)', {"k": [1, 1, 0.6, 1.7]}),
    (11, "y = Resize(x, e, e, k)", {"e": np.zeros(0), "k": [2, 4, 7, 3]}),
    (21, "y = GroupNormalization<num_groups = 2>(x, s, b)", C),
    (17, "y = LayerNormalization<axis = 2>(x, w)", {"w": noise(6)}),
    (17, "y = LayerNormalization<axis = 2>(x, w, w)", {"w": noise(5, 6)}),
    (13, "y = LRN<size = 3, alpha = 0.5>(x)", {}),
    (
        13,
        "p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) s = Shape(x) "
        "y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s)",
        {},
    ),
    (13, "s = SplitToSequence<axis = 2, keepdims = 0>(x) y = SequenceAt(s, i)", {"i": -2}),
    (13, "s = SplitToSequence<axis = -1>(x, n) y = SequenceAt(s, i)", {"n": 4, "i": -1}),
    (13, "s = SplitToSequence<axis = 1>(x, n) y = SequenceAt(s, i)", {"n": [1, 3], "i": 1}),
]


@pytest.mark.parametrize(("opset", "body", "constants"), BY_OPSET)
@needs_recent_runtime
def test_each_op_means_what_it_meant_in_its_opset(opset, body, constants):
    assert_as_runtime(body, X, constants, opset=opset)


def test_group_norm_had_one_scale_for_each_group():
    # ONNX Runtime has dropped the first version, so it gets the same weights in the second.
    body, per_group = (
        "y = GroupNormalization<num_groups = 2>(x, s, b)",
        {"s": [2.0, 3], "b": [1.0, 0]},
    )
    per_channel = {name: np.repeat(values, 2) for name, values in per_group.items()}
    ours = open_model(make_model(body, X, per_group, 18)).run(None, X)
    assert_matches(ours, runtime(make_model(body, X, per_channel, 21)).run(None, X))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "body",
    [
        "y = Div(x, z)",
        "y = Mod(x, z)",
        "y = Mod<fmod = 1>(x, z)",
        "y = ReduceMean<axes = [1]>(x)",
        "y = ReduceProd<axes = [0]>(x)",
        "y = ReduceL1(x)",
        "a = Abs(z) y = Pow(x, a)",
        "y = MatMul(x, z)",
        "k = Constant<value_int = 1>() y = CumSum(x, k)",
    ],
)
def test_integers_keep_their_type_and_rounding(body, dtype):
    assert_as_runtime(body, {name: array.astype(dtype) for name, array in INTEGERS.items()})


def ints(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@st.composite
def windows(draw):
    """An input, and the attributes of a window over it."""
    axes = draw(st.integers(1, 3))
    kernel = draw(ints(1, 3, axes))
    window = {"kernel_shape": kernel, "strides": draw(ints(1, 3, axes))}
    auto_pad = draw(st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        window["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    if "SAME" not in auto_pad:  # ONNX Runtime has no dilated SAME padding
        window["dilations"] = draw(ints(1, 2, axes))
    return noise(2, 4, *draw(ints(5, 8, axes))), {**window, "auto_pad": auto_pad}


@given(windows(), st.sampled_from([1, 2, 4]))
def test_conv(window, group):
    x, given = window
    constants = {"w": noise(8, 4 // group, *given["kernel_shape"]), "b": noise(8)}
    assert_as_runtime(f"y = Conv{attributes(**given, group=group)}(x, w, b)", {"x": x}, constants)


@given(windows(), st.sampled_from([1, 2]), st.sampled_from([None, "padding", "shape"]), st.data())
def test_conv_transpose(window, group, extra, data):
    x, given = window
    if extra == "padding":
        given["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in given["strides"]]
    elif extra == "shape":
        given.pop("pads", None)
        steps = zip(x.shape[2:], given["strides"], strict=True)
        given["output_shape"] = [(n - 1) * s + data.draw(st.integers(-1, 1)) for n, s in steps]
    constants = {"w": noise(4, 3, *given["kernel_shape"]), "b": noise(3 * group)}
    body = f"y = ConvTranspose{attributes(**given, group=group)}(x, w, b)"
    assert_as_runtime(body, {"x": x}, constants)


@given(windows(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), ints(0, 1, 2))
def test_pools(window, op, flags):
    x, given = window
    if given["auto_pad"].startswith("SAME"):  # ONNX Runtime's padding can be negative otherwise
        given["strides"] = list(map(min, given["strides"], given["kernel_shape"]))
    given["ceil_mode"] = flags[0]
    if op == "AveragePool":
        given["count_include_pad"] = flags[1]
        assume(not all(flags) or max(given.get("dilations", [1])) == 1)
    assert_as_runtime(f"y = {op}{attributes(**given)}(x)", {"x": x}, opset=22)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_an_axis_just_shorter_than_the_window_is_pooled(op):
    body = f"y = {op}<kernel_shape = [3, 2], strides = [2, 2]>(x)"
    assert_as_runtime(body, {"x": noise(1, 3, 2, 1) - 5})


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    ints(2, 13, 2)
    | st.lists(st.sampled_from([0.5, 0.6, 1.0, 1.5, 2.0, 3.0]), min_size=2, max_size=2),
)
def test_resize(mode, coordinates, rounding, target):
    given = attributes(mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding)
    by_size = isinstance(target[0], int)
    body = f'y = Resize{given}(x, "", "", k)' if by_size else f'y = Resize{given}(x, "", k)'
    assert_as_runtime(body, X, {"k": [2, 4, *target] if by_size else [1, 1, *target]})


@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@needs_recent_runtime
def test_nearest_resize_breaks_ties_alike(coordinates, rounding):
    given = attributes(coordinate_transformation_mode=coordinates, nearest_mode=rounding)
    body = f's = Shape(like) y = Resize{given}(x, "", "", s)'
    model = make_model(body, {"x": noise(1), "like": noise(1)}, opset=19)
    ours, theirs = open_model(model), runtime(model)
    for size, wanted in itertools.product((6, 14, 20, 26, 33), (9, 13, 17, 22, 26, 34, 49)):
        inputs = {"x": noise(size), "like": noise(wanted)}
        assert_matches(ours.run(None, inputs), theirs.run(None, inputs), 0)


@given(ints(-9, 9, 2), ints(-9, 9, 2), ints(0, 3, 2), st.permutations([-1, 2, 0]), st.booleans())
def test_slice(starts, ends, steps, axes, at_run_time):
    bounds = {"s": starts, "e": ends, "a": axes[:2], "k": [(-2, -1, 1, 3)[i] for i in steps]}
    bounds = {name: np.array(values) for name, values in bounds.items()}
    arguments = ({**X, **bounds}, {}) if at_run_time else (X, bounds)
    assert_as_runtime("y = Slice(x, s, e, a, k)", *arguments)


@given(
    st.sampled_from([("RNN", 1), ("GRU", 3), ("LSTM", 4)]),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.sets(st.sampled_from(["b", "n", "h", "c", "p", "clip", "reset", "coupled"])),
)
@needs_recent_runtime
def test_recurrent(kind, direction, extras):
    (op, gates), count = kind, 1 + (direction == "bidirectional")
    constants = {
        "w": noise(count, gates * 5, 4),
        "r": noise(count, gates * 5, 5) / 2,
        "b": noise(count, gates * 10),
        "n": np.int32([6, 0, 4]),
        "h": noise(count, 3, 5),
        "c": noise(count, 3, 5, seed=1),
        "p": noise(count, 15),
    }
    given = {"hidden_size": 5, "direction": direction}
    if "clip" in extras:
        given["clip"] = 0.8
    if "reset" in extras and op == "GRU":
        given["linear_before_reset"] = 1
    if "coupled" in extras and op == "LSTM":
        given["input_forget"] = 1
    optional = [name if name in extras else '""' for name in ("bnhcp" if op == "LSTM" else "bnh")]
    outputs = "y, last, cell" if op == "LSTM" else "y, last"
    body = f"{outputs} = {op}{attributes(**given)}(x, w, r, {', '.join(optional)})"
    assert_as_runtime(body, {"x": noise(6, 3, 4)}, constants, outputs=outputs)


def test_an_empty_sequence_ends_with_a_state_of_zero():
    constants = {"w": noise(1, 20, 4), "r": noise(1, 20, 5), "h": noise(1, 3, 5)}
    body = 'y, last = LSTM<hidden_size = 5>(x, w, r, "", "", h, h)'
    assert_as_runtime(body, {"x": noise(0, 3, 4)}, constants, outputs="y, last")


@pytest.mark.parametrize(
    ("op", "gates", "functions", "alphas", "betas"),
    [
        ("LSTM", 4, "HardSigmoid Tanh Tanh", [0.2], [0.5]),
        ("LSTM", 4, "HardSigmoid Elu LeakyRelu", [], []),
        (
            "LSTM",
            4,
            "Sigmoid ScaledTanh Softsign HardSigmoid Tanh Affine",
            [2.0, 0.3, 0.5],
            [0.7, 0.4, 0.1],
        ),
        ("GRU", 3, "HardSigmoid Softplus", [0.3], [0.4]),
        ("GRU", 3, "Sigmoid ThresholdedRelu HardSigmoid Tanh", [0.3, 0.1], [0.4]),
        ("RNN", 1, "LeakyRelu Elu", [0.3, 0.6], [0.0, 0.0]),
    ],
)
def test_recurrent_activations(op, gates, functions, alphas, betas):
    count = len(functions.split()) // {"LSTM": 3, "GRU": 2, "RNN": 1}[op]
    given = {"activations": functions.split(), "activation_alpha": alphas, "activation_beta": betas}
    given |= {"hidden_size": 5, "direction": "bidirectional" if count == 2 else "forward"}
    body = f"y = {op}{attributes(**{name: v for name, v in given.items() if v})}(x, w, r)"
    constants = {"w": noise(count, gates * 5, 4), "r": noise(count, gates * 5, 5) / 4}
    assert_as_runtime(body, {"x": noise(6, 3, 4)}, constants)


@given(ints(0, 1, 2), st.sampled_from([(), (1,), (5,), (1, 5), (3, 1), (3, 5)]), st.booleans())
def test_gemm(transposed, bias_shape, scaled):
    given = attributes(
        transA=transposed[0], transB=transposed[1], alpha=1.0 + scaled, beta=1.0 - scaled / 2
    )
    x, w = noise(3, 4), noise(4, 5)
    inputs = {"x": np.ascontiguousarray(x.T) if transposed[0] else x}
    constants = {"w": w.T if transposed[1] else w, "b": noise(*bias_shape)}
    kinds = assert_as_runtime(f"y = Gemm{given}(x, w, b)", inputs, constants)
    assert ("dense" in kinds) == (bias_shape[:1] != (3,))


@pytest.mark.parametrize("shape", [(4, 1), (2, 2), (1, 2, 2)])
def test_index_tuples_whose_length_only_the_call_shows(shape):
    body = "i = Reshape(flat, shape) g = GatherND(x, i) n = Neg(g) y = ScatterND(x, i, n)"
    inputs = {**X, "flat": np.array([1, -1, 0, 1]), "shape": np.array(shape)}
    assert_as_runtime(body, inputs, outputs="g, y")


def test_a_shared_matrix_is_held_once():
    body, inputs = "a = MatMul(x, w) b = MatMul(a, w) y = Add(b, c)", {"x": noise(3, 4)}
    net = open_model(make_model(body, inputs, {"w": noise(4, 4), "c": noise(4)})).net
    first, second = net.layers.values()
    assert first.weight is second.weight


def test_half_precision_keeps_its_types():
    constants = {"w": noise(3, 4, 3, 3).astype(np.float16)}
    body = "c = Conv(x, w) y = Softmax<axis = 1>(c)"
    assert_as_runtime(body, {"x": X["x"].astype(np.float16)}, constants, limit=5e-3)


def test_a_cast_to_half_rounds():
    x = np.float32([1.0001, 70000, -3.14159])
    session = open_model(make_model("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", {"x": x}))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], [1, np.inf, -3.140625])


@pytest.mark.skipif(
    platform.machine().lower() in ("aarch64", "arm64"),
    reason="on Arm, ONNX Runtime has kernels for float16, which round at every step",
)
@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to = 10>(x) m = Mul(h, two) y = Cast<to = 7>(m)",
        "f = Cast<to = 1>(x) h = Cast<to = 10>(f) m = Div(h, two) r = Ceil(m) y = Cast<to = 7>(r)",
        "h = Cast<to = 10>(x) y = Cast<to = 7>(h)",
        "h = Cast<to = 10>(x) c = Concat<axis = 0>(h, two) m = Add(c, c) y = Cast<to = 7>(m)",
    ],
)
def test_sizes_cast_to_half_round_only_where_they_do_in_onnx_runtime(body):
    assert_as_runtime(body, {"x": np.array([3, 2049, 4101])}, {"two": np.float16([2])})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_sign_of_a_nan_is_a_nan(dtype):
    assert_as_runtime("y = Sign(x)", {"x": np.array([np.nan, -np.inf, 0, 2], dtype)})


def test_double_precision_products_stay_double():
    inputs = {"x": noise(3, 4).astype(np.float64) / 3, "w": noise(4, 2).astype(np.float64) / 3}
    assert_as_runtime("y = Gemm(x, w)", inputs, limit=1e-14)


@pytest.mark.parametrize("axes", [[], [1, -1]])
def test_axes_that_turn_out_empty_stand_for_all(axes):
    assert_as_runtime("y = ReduceSum(x, axes)", {**X, "axes": np.array(axes, np.int64)})


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv(x, w)",
        "y = ConvTranspose(x, w)",
        "y = BatchNormalization(x, s, s, s, s)",
        "y = InstanceNormalization(x, s, s)",
        "y = LayerNormalization(x, s)",
        "y = LSTM<hidden_size = 1>(x, r, h)",
    ],
)
def test_double_precision_keeps_its_type_where_weights_are_single(body):
    single = {"x": noise(2, 4, 4), "w": noise(4, 4, 1), "s": noise(4) ** 2}
    single |= {"r": noise(1, 4, 4), "h": noise(1, 4, 1)}
    double = {name: array.astype(np.float64) for name, array in single.items()}
    (expected,) = runtime(make_model(body, single)).run(None, single)
    ours = open_model(make_model(body, double)).run(None, double)
    assert_matches(ours, [expected.astype(np.float64)])


@pytest.mark.parametrize("lambd", [-5.0, 0.0, 2.0])
def test_shrink(lambd):
    x = np.float32([-7, -2, 0, 3, 8, np.nan])
    assert_as_runtime(f"y = Shrink{attributes(lambd=lambd, bias=1.5)}(x)", {"x": x})


def test_batch_norm_of_a_vector():
    one_channel = {name: array[:1] for name, array in C.items()}
    assert_as_runtime("y = BatchNormalization(x, s, b, m, v)", {"x": noise(10)}, one_channel)


@pytest.mark.parametrize(
    ("level", "dtype", "limit"), [(20000, "f4", 1e-5), (1e6, "f4", 1e-5), (900, "f2", 1e-3)]
)
@pytest.mark.parametrize("axes", [None, [1, -1]])
def test_mean_variance_normalisation_far_from_zero(level, dtype, limit, axes):
    x = (level + 10 * noise(2, 3, 40, 40)).astype(dtype)
    node = f"y = MeanVarianceNormalization{attributes(axes=axes) if axes else ''}(x)"
    wide, over = x.astype(np.float64), tuple(axes or (0, 2, 3))
    expected = (wide - wide.mean(over, keepdims=True)) / wide.std(over, keepdims=True)
    session = open_model(make_model(node, {"x": x}, opset=19))
    for found in on_each_engine(session.run, None, {"x": x}):
        assert_matches(found, [expected.astype(dtype)], limit)
