"""Small networks, quantised by ONNX Runtime's own tools in each of their forms."""

from functools import partial

import onnx
import pytest

import planer
from stand_in.onnx_files import LARGEST_SIZE, distance, dynamically, four_bits, statically
from support.fusion import fused_graph
from support.models.onnx_models import make_model, needs_recent_runtime, noise, runtime

PICTURE, TOKENS = {"x": noise(1, 3, 24, 24)}, {"x": noise(2, 9, 64)}
CNN = """
    a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  r = Relu(a)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    c = Conv<pads = [1, 1, 1, 1]>(p, wide)  l = LeakyRelu(c)  sum = Add(l, p)
    d = Conv<pads = [1, 1, 1, 1], group = 64>(sum, depthwise)  s = Sigmoid(d)  gated = Mul(s, sum)
    joined = Concat<axis = 1>(gated, p)  mean = GlobalAveragePool(joined)  flat = Flatten(mean)
    y = Gemm<transB = 1>(flat, last, last_bias)
"""
CNN_WEIGHTS = {
    "first": noise(64, 3, 3, 3) / 5,
    "bias": noise(64),
    "wide": noise(64, 64, 3, 3) / 24,
    "depthwise": noise(64, 1, 3, 3) / 3,
    "last": noise(300, 128) / 11,
    "last_bias": noise(300),
}
TRANSFORMER = """
    q = MatMul(x, queries)  t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, t)  w = Softmax(s)
    mixed = MatMul(w, x)  n = LayerNormalization(mixed, gain)  h = MatMul(n, up)  b = Add(h, bias)
    r = Relu(b)  y = MatMul(r, down)
"""
TRANSFORMER_WEIGHTS = {
    "queries": noise(64, 64) / 64,
    "gain": noise(64),
    "up": noise(64, 768) / 8,
    "bias": noise(768),
    "down": noise(768, 64) / 28,
}
LSTM_WEIGHTS = {"w": noise(1, 512, 64) / 8, "r": noise(1, 512, 128) / 11}
NETWORKS = {
    "cnn": (CNN, PICTURE, CNN_WEIGHTS),
    "transformer": (TRANSFORMER, TOKENS, TRANSFORMER_WEIGHTS),
    "lstm": ("y = LSTM<hidden_size = 128>(x, w, r)", TOKENS, LSTM_WEIGHTS),
}


@pytest.mark.parametrize(
    ("network", "form"),
    [
        *((name, form) for name in ("cnn", "transformer") for form in ("QDQ", "QOperator")),
        *((name, "dynamic") for name in NETWORKS),
        ("transformer", "4 bits"),
    ],
)
@needs_recent_runtime
def test_is_close_and_stays_small(network, form, tmp_path):
    body, inputs, weights = NETWORKS[network]
    original, path, saved = (tmp_path / name for name in ("float.onnx", "q.onnx", "q.planer"))
    model = onnx.shape_inference.infer_shapes(make_model(body, inputs, weights, opset=21))
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{position}"
    onnx.save(model, original)
    quantize = {"dynamic": dynamically, "4 bits": four_bits}.get(form)
    (quantize or partial(statically, form, samples=[inputs]))(original, path)
    assert path.stat().st_size < 0.35 * original.stat().st_size

    session, theirs = planer.InferenceSession(path), runtime(path).run(None, inputs)
    ours = session.run(None, inputs)
    assert distance(ours, theirs) <= distance(theirs, runtime(original).run(None, inputs))
    fused = [node.op for node in fused_graph(session.net, inputs["x"].shape).nodes]
    assert fused.count("integerconv") == body.count("Conv") and fused.count("matmul") <= 2
    assert "quantize" not in fused
    session.net.save(saved)
    assert saved.stat().st_size <= LARGEST_SIZE * path.stat().st_size
    assert distance(planer.InferenceSession(saved).run(None, inputs), ours) == 0
