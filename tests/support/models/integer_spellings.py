"""The ways in which quantised ONNX files spell a product, each with sums too large for float32."""

import numpy as np

from support.models.onnx_models import make_model, noise

CONV = "<pads = [1, 1, 1, 1]>"
DYNAMIC = "q, s, z = DynamicQuantizeLinear(x)  both = Mul(s, ws) "
STATIC = "q = QuantizeLinear(x, xs, xz) "
FLOATS = "d = DequantizeLinear(q, xs, xz)  f = DequantizeLinear(w, ws, wz) "
ROUNDED = " r = QuantizeLinear(p, ys, yz)  y = DequantizeLinear(r, ys, yz)"
GRIDS = "xs, xz, w, ws, wz, ys, yz"
SPELLINGS = {
    "qdq_conv": f"{STATIC} {FLOATS} p = Conv{CONV}(d, f, bias) {ROUNDED}",
    "qdq_matmul": f"{STATIC} {FLOATS} p = MatMul(d, f) {ROUNDED}",
    "qlinear_conv": f"{STATIC} r = QLinearConv{CONV}(q, {GRIDS}) y = DequantizeLinear(r, ys, yz)",
    "qlinear_matmul": f"{STATIC} r = QLinearMatMul(q, {GRIDS}) y = DequantizeLinear(r, ys, yz)",
    "sums_matmul": f"{STATIC} y = MatMulInteger(q, w, xz, wz)",
    "dynamic_matmul": f"""{DYNAMIC} i = MatMulInteger(q, w, z, wz)  f = Cast<to = 1>(i)
        m = Mul(f, both)  y = Add(m, bias)""",
    "dynamic_conv": f"""{DYNAMIC} i = ConvInteger{CONV}(q, w, z, wz)  f = Cast<to = 1>(i)
        m = Mul(f, both)  y = Relu(m)""",
    # Older quantisers round the bias to the scale of each call, which they work out twice.
    "whole_bias_conv": f"""{DYNAMIC} i = ConvInteger{CONV}(q, w, z, wz)  again = Mul(s, ws)
        exact = Div(bias, again)  low = Floor(exact)  whole = Cast<to = 6>(low)
        shape = Constant<value = int64[4] {{1, -1, 1, 1}}>()  column = Reshape(whole, shape)
        sum = Add(i, column)  f = Cast<to = 1>(sum)  y = Mul(f, both)""",
}


def spelled(name):
    """The model and its inputs."""
    is_conv = name.endswith("conv")
    inputs = {"x": noise(1, 130, 4, 5) if is_conv else noise(2, 3, 1200)}
    weight = np.where(noise(*(3, 130, 3, 3) if is_conv else (1200, 3)) > -1.5, 255, 0)
    constants = {"w": weight.astype(np.uint8), "wz": np.uint8(100), "ws": 2**-12, "bias": noise(3)}
    constants |= {"xs": 2**-5, "xz": np.uint8(120), "ys": 2**-5, "yz": np.uint8(130)}
    used = {key: value for key, value in constants.items() if key in SPELLINGS[name]}
    return make_model(SPELLINGS[name], inputs, used), inputs
