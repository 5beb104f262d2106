"""What exporters spell out becomes one layer, and what only looks like it does not."""

import numpy as np
import onnx
import pytest

import planer
from support.accuracy import assert_matches
from support.models.onnx_models import assert_as_runtime, make_model, noise, open_model, runtime

X = {"x": noise(2, 4, 5, 6) * 3}
CONSTANTS = {
    **{"zero": 0.0, "half": 0.5, "one": [1.0], "two": 2.0, "three": 3.0, "six": 6.0, "eps": 0.01},
    **{"root": np.sqrt(2), "inverse": np.sqrt(0.5), "cubic": 0.044715, "k": np.sqrt(2 / np.pi)},
    **{"row": noise(6), "other": noise(6, seed=1), "matrix": noise(6, 6), "last": [-1]},
    **{"w": noise(4, 4, 1, 1), "channel": noise(1, 4, 1, 1), "deep": np.ones((1,) * 5)},
}
ERF = "d = Div(x, root) e = Erf(d) g = Add(e, one) "
CENTRED = "m = ReduceMean<axes = [%d]>(x) c = Sub(x, m) q = Pow(c, two) "
NORMALISED = CENTRED + "v = ReduceMean<axes = [%d]>(q) a = Add(v, eps) s = Sqrt(a) n = Div(c, s) "
SHIFTED = "m = ReduceMax<axes = [%d]>(x) c = Sub(x, m) e = Exp(c) s = ReduceSum(e, last) "
RELU6 = "a = Add(x, three) c = Clip(a, zero, %s) p = Mul(x, c) y = Div(p, six)"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("s = Sigmoid(x) y = Mul(s, x)", "silu"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "mish"),
        (ERF + "p = Mul(x, g) y = Mul(p, half)", "gelu"),
        (ERF + "p = Mul(half, g) y = Mul(x, p)", "gelu"),
        ("d = Mul(x, inverse) e = Erf(d) g = Add(one, e) p = Mul(x, half) y = Mul(p, g)", "gelu"),
        (
            "c = Pow(x, three) d = Mul(cubic, c) a = Add(x, d) i = Mul(k, a) t = Tanh(i) "
            "g = Add(t, one) p = Mul(half, g) y = Mul(x, p)",
            "gelu",
        ),
        ("h = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, h)", "hardswish"),
        (RELU6 % "six", "hardswish"),
        ("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six)", "hardsigmoid"),
        ("e = Exp(x) a = Add(e, one) s = Log(a) t = Tanh(s) y = Mul(t, x)", "mish"),
        (
            "c = Mul(x, cubic) q = Mul(c, x) a = Add(q, one) s = Mul(x, k) i = Mul(s, a) "
            "t = Tanh(i) g = Add(t, one) p = Mul(x, half) y = Mul(p, g)",
            "gelu",
        ),
        (NORMALISED % (-1, -1) + "y = Identity(n)", "layernorm"),
        (SHIFTED % -1 + "y = Div(e, s)", "softmax"),
        (SHIFTED % -1 + "l = Log(s) y = Sub(c, l)", "logsoftmax"),
        ("p = MatMul(x, matrix) y = Add(row, p)", "dense"),
        ("c = Conv(x, w) y = Add(c, channel)", "conv"),
        ("c = ConvTranspose(x, w) y = Add(c, channel)", "convtranspose2d"),
    ],
)
def test_becomes_one_layer(body, kind):
    assert assert_as_runtime(body, X, CONSTANTS, opset=13) == [kind]


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(x) r = Relu(x) y = Mul(s, r)",
        "s = Sigmoid(x) p = Mul(s, x) y = Add(p, s)",
        ERF + "p = Mul(x, g) y = Mul(p, two)",
        "d = Div(x, root) e = Erf(d) g = Add(e, deep) p = Mul(x, g) y = Mul(p, half)",
        "h = HardSigmoid(x) y = Mul(x, h)",
        RELU6 % "three",
        NORMALISED % (1, 1) + "p = Mul(n, channel) y = Add(p, channel)",
        NORMALISED % (3, 2) + "y = Identity(n)",
        NORMALISED % (3, 3) + "p = Mul(n, channel) y = Add(p, row)",
        SHIFTED % 2 + "y = Div(e, s)",
        "p = MatMul(x, matrix) y = Add(p, channel)",
        "p = MatMul(x, matrix) y = Add(p, deep)",
        "c = Conv(x, w) y = Add(c, row)",
    ],
)
def test_a_near_miss_keeps_its_own_meaning(body):
    assert len(assert_as_runtime(body, X, CONSTANTS, opset=13)) > 1


@pytest.mark.parametrize("width", [1, len(CONSTANTS["row"])])
@pytest.mark.parametrize("stated", [False, True])
def test_a_layer_norm_whose_gain_may_widen_its_input(width, stated):
    inputs = {"x": X["x"][..., :width]}
    body = NORMALISED % (3, -1) + "p = Mul(n, row) y = Add(p, other)"
    model = make_model(body, inputs, CONSTANTS, opset=13)
    if stated:
        model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = width
    session = open_model(model)
    assert_matches(session.run(None, inputs), runtime(model).run(None, inputs))
    kinds = [layer.name for layer in session.net.layers.values()]
    assert kinds == (["layernorm"] if stated and width > 1 else ["expand", "layernorm"])


def test_a_hard_swish_of_integers_keeps_its_rounding():
    whole = {name: np.array(n, np.int64) for name, n in {"zero": 0, "three": 3, "six": 6}.items()}
    assert len(assert_as_runtime(RELU6 % "six", {"x": np.arange(-5, 6)}, whole, opset=13)) > 1


@pytest.mark.parametrize(
    ("rule", "gate"),
    [("spelled_silu", "Sigmoid"), ("spelled_hardswish", "HardSigmoid<alpha = 0.16666667>")],
)
def test_a_rule_can_be_turned_off(rule, gate, tmp_path):
    onnx.save(make_model(f"s = {gate}(x) y = Mul(s, x)", X), tmp_path / "gated.onnx")
    assert len(planer.read_net(tmp_path / "gated.onnx").layers) == 1
    net = planer.read_net(tmp_path / "gated.onnx", disable=[f"basic.{rule}"])
    assert [layer.name for layer in net.layers.values()] == [gate.split("<")[0].lower(), "mul"]
