"""Seeded random ONNX models, made of the groups of ops that fusion and the kernels look for."""

import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTHS = (1, 3, 8, 15, 16, 17, 32, 33, 64)
SIZES = (1, 2, 3, 5, 7, 8, 13, 16, 23, 32, 41)
ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Gelu", "Elu", "Mish", "Abs")
KERNELS = ([1, 1], [3, 3], [3, 3], [5, 5], [1, 7], [2, 2], [4, 3])


class Map(NamedTuple):
    """A value of the model. Those on one `grid` differ in their channels alone."""

    name: str
    channels: int
    grid: str = "x"


def model_of(nodes, constants, inputs, outputs, opset=20):
    """`inputs` maps names to shapes. Inputs and outputs are float32."""
    info, real = helper.make_tensor_value_info, TensorProto.FLOAT
    taken = [info(name, real, shape) for name, shape in inputs.items()]
    given = [info(name, real, None) for name in outputs]
    graph = helper.make_graph(nodes, "random", taken, given, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


class NodeWriter:
    """Collects nodes and their constants, and makes seeded choices."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.nodes, self.constants, self.count = [], [], 0

    def op(self, kind, *inputs, results=1, **attributes):
        """Inputs are names or constants. Returns the result's name, or a list of several."""
        name, self.count = f"{kind}{self.count}", self.count + 1
        reads = [x if isinstance(x, str) else f"{name}_{n}" for n, x in enumerate(inputs)]
        for x, read in zip(inputs, reads, strict=True):
            if not isinstance(x, str):
                self.constants.append(numpy_helper.from_array(np.asarray(x), read))
        writes = [f"{name}.{n}" for n in range(results)] if results > 1 else [name]
        self.nodes.append(helper.make_node(kind, reads, writes, name, **attributes))
        return writes if results > 1 else name

    def either_order(self, kind, first, second):
        return self.op(kind, *[first, second][:: self.pick((1, -1))])

    def noise(self, *shape, fan=1):
        return np.asarray(self.rng.standard_normal(shape) / fan**0.5, np.float32)


class RandomModel(NodeWriter):
    """Applies steps to the latest values. A subclass says which steps, and on what layout."""

    steps: tuple[str, ...]
    after_channels: tuple[int, ...]  # the shape of a vector over the channels ends in these

    def __init__(self, seed):
        super().__init__(seed)
        self.maps = [Map("x", self.pick(WIDTHS))]
        self.inner = []  # values within a step, which a fused layer must not swallow if returned

    def op(self, kind, *inputs, **attributes):
        self.inner.append(super().op(kind, *inputs, **attributes))
        return self.inner[-1]

    def twin(self, x):
        """An earlier value of the same shape, or x itself."""
        return self.pick([m for m in self.maps if m[1:] == x[1:]]).name

    def activated(self, v):
        op, pick = self.op, self.pick
        form = pick(("plain", "plain", "silu", "leaky", "clip", "erf", "swish"))
        if form == "silu":
            return self.either_order("Mul", v, op("Sigmoid", v))
        if form == "leaky":
            return op("LeakyRelu", v, alpha=pick((0.1, 0.0, 1.5, -0.5)))
        if form == "clip":
            return op("Clip", v, -abs(self.noise()), abs(self.noise()) + np.float32(1))
        if form == "erf":
            gate = op("Add", op("Erf", op("Div", v, np.float32(2**0.5))), np.float32(1))
            return op("Mul", op("Mul", v, gate), np.float32(0.5))
        if form == "swish":
            gate = op("Clip", op("Add", v, np.float32(3)), np.float32(0), np.float32(6))
            return op("Div", op("Mul", v, gate), np.float32(6))
        return op(pick(ACTIVATIONS), v)

    def dense(self, v, features, out):
        v = self.op("MatMul", v, self.noise(features, out, fan=features))
        return self.either_order("Add", v, self.noise(out)) if self.pick((0, 1, 1)) else v

    def layer_norm(self, v, features):
        op, gain, bias = self.op, self.noise(features), self.noise(features)
        form = self.pick(("op", "op", "spelled", "root mean square"))
        if form == "op":
            return op("LayerNormalization", v, *[gain, bias][: self.pick((1, 2, 2))], epsilon=0.1)
        if form == "spelled":
            v = op("Sub", v, op("ReduceMean", v, [-1]))
        energy = op("ReduceMean", op("Pow", v, np.float32(2)), [-1])
        v = op("Mul", op("Div", v, op("Sqrt", op("Add", energy, np.float32(0.1)))), gain)
        return op("Add", v, bias) if form == "spelled" else v

    def act(self, x):
        return x._replace(name=self.activated(x.name))

    def sum(self, x):
        kind = self.pick(("Add", "Add", "Add", "Mul", "Sub"))
        return x._replace(name=self.either_order(kind, x.name, self.twin(x)))

    def scale(self, x):
        vector = (x.channels, *self.after_channels)
        factor = self.noise(*self.pick([(), (1,), vector, (1, *vector)]))
        kind = self.pick(("Add", "Add", "Mul", "Mul", "Sub"))
        return x._replace(name=self.either_order(kind, x.name, factor))

    def run(self, x):
        """Several elementwise steps, whose values later steps may read again."""
        for _ in range(self.pick((2, 3, 5))):
            x = self.pick((self.act, self.sum, self.scale, self.extreme, self.quotient))(x)
            self.maps += [x] * self.pick((0, 1))
        return x

    def extreme(self, x):
        other = self.pick((self.twin(x), self.noise()))
        return x._replace(name=self.either_order(self.pick(("Max", "Min")), x.name, other))

    def quotient(self, x):
        divisor = self.op("Add", self.op("Abs", self.twin(x)), np.float32(1))
        return x._replace(name=self.op("Div", self.op("Neg", x.name), divisor))

    def model(self):
        pick = self.pick
        for _ in range(pick((2, 4, 8, 12, 20))):
            step = getattr(self, pick(self.steps))
            self.maps.append(step(pick(self.maps[-1:] * 12 + self.maps[-4:])))
        names = [self.maps[-1].name, *(pick(["x", *self.inner]) for _ in range(pick((0, 1, 3))))]
        return model_of(self.nodes, self.constants, {"x": self.shape(*"nhw")}, dict.fromkeys(names))

    def any_shape(self):
        return self.shape(self.pick((1, 2, 3)), self.pick(SIZES), self.pick(SIZES))


class Pictures(RandomModel):
    """Convolutional networks on (batch, channels, height, width)."""

    steps = (
        *("conv", "conv", "conv", "conv", "block", "norm", "norm", "act", "act", "sum", "sum"),
        *("scale", "run", "gate", "concat", "dense_block", "pool", "resize", "slice", "tokens"),
        "softmax",
    )
    after_channels = (1, 1)

    def shape(self, batch, height, width):
        return batch, self.maps[0].channels, height, width

    def conv(self, x, out=0, side=0):
        """Any convolution, or with `out` and `side` one that keeps the grid."""
        pick, c = self.pick, x.channels
        groups = 1 if out else pick([1, 1, c, pick([g for g in range(1, c + 1) if c % g == 0])])
        out = out or (pick((c, *WIDTHS)) if groups == 1 else groups * pick((1, 1, 2, 3)))
        kernel = [side] * 2 if side else pick(KERNELS)
        strides = [1, 1] if side else pick([[1, 1]] * 5 + [[2, 2], [2, 2], [1, 2], [3, 3]])
        dilations = [1, 1] if side else pick([[1, 1]] * 4 + [[2, 2], [3, 1]])
        reaches = [d * (k - 1) for k, d in zip(kernel, dilations, strict=True)]
        pads = [(reach + end) // 2 for end in (0, 1) for reach in reaches]
        kind = "Conv" if side or len(x.grid) > 40 else pick(["Conv"] * 6 + ["ConvTranspose"])
        shape = (out, c // groups) if kind == "Conv" else (c, out // groups)
        weights = self.noise(*shape, *kernel, fan=c // groups * np.prod(kernel)), self.noise(out)
        window = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads}
        y = self.op(kind, x.name, *weights[: pick((1, 2))], **window)
        return Map(y, out, x.grid if strides == [1, 1] else f"{x.grid}{kind}{strides}")

    def norm(self, x):
        weights = [self.noise(x.channels) for _ in range(3)]
        if self.pick((0, 0, 0, 1)):
            name = self.op("InstanceNormalization", x.name, *weights[:2], epsilon=0.1)
        else:
            variance = abs(self.noise(x.channels)) + 0.5
            name = self.op("BatchNormalization", x.name, *weights, variance)
        return x._replace(name=name)

    def block(self, x):
        y = self.act(self.norm(self.conv(x, self.pick(WIDTHS), self.pick((1, 3)))))
        y = self.norm(self.conv(y, x.channels, self.pick((1, 3))))
        return self.act(x._replace(name=self.either_order("Add", y.name, x.name)))

    def gate(self, x):
        pooled = Map(self.op("GlobalAveragePool", self.twin(x)), x.channels, "1")
        if self.pick((0, 1)):
            pooled = self.act(self.conv(pooled, self.pick(WIDTHS), 1))
        gate = self.op(self.pick(("Sigmoid", "HardSigmoid")), self.conv(pooled, x.channels, 1).name)
        return x._replace(name=self.either_order(self.pick(("Mul", "Mul", "Add")), x.name, gate))

    def joined(self, parts):
        name = self.op("Concat", *(part.name for part in parts), axis=self.pick((1, -3)))
        return Map(name, sum(part.channels for part in parts), parts[0].grid)

    def concat(self, x):
        peers = [m for m in self.maps if m.grid == x.grid]
        others = [self.pick(peers) for _ in range(self.pick((1, 2)))]
        return self.joined([x, *others]) if x.channels < 100 else x

    def dense_block(self, x):
        parts = [x]
        for _ in range(self.pick((2, 4)) if x.channels < 100 else 0):
            y = self.conv(self.joined(parts), self.pick(WIDTHS), 3)
            parts.append(y._replace(name=self.op("LeakyRelu", y.name, alpha=0.2)))
        self.maps += parts
        return parts[-1]

    def pool(self, x):
        side, stride = self.pick((2, 3, 5)), self.pick((1, 2))
        window = {"kernel_shape": [side] * 2, "pads": [(side - 1) // 2] * 2 + [side // 2] * 2}
        y = self.op(self.pick(("MaxPool", "AveragePool")), x.name, strides=[stride] * 2, **window)
        return Map(y, x.channels, x.grid + "Conv[2, 2]" * (stride - 1))

    def resize(self, x):
        if len(x.grid) >= 30:
            return x
        scales = np.float32([1, 1, 2, self.pick((1, 2))])
        y = self.op("Resize", x.name, "", scales, mode=self.pick(("nearest", "linear", "cubic")))
        return Map(y, x.channels, f"{x.grid}Resize{scales}")

    def slice(self, x):
        axis, step = self.pick((1, 1, 2, 3)), self.pick((1, 2))
        start = self.pick((0, x.channels // 2)) if axis == 1 else 0
        y = self.op("Slice", x.name, [start], [2**31], [axis], [step])
        if axis == 1:
            return Map(y, len(range(start, x.channels, step)), x.grid)
        return Map(y, x.channels, f"{x.grid}/{axis}{step}")

    def tokens(self, x):
        v, out = self.op("Transpose", x.name, perm=[0, 2, 3, 1]), self.pick((x.channels, *WIDTHS))
        v = self.dense(self.layer_norm(v, x.channels) if self.pick((0, 1)) else v, x.channels, out)
        v = self.op("Mul", v, self.noise(out)) if self.pick((0, 1)) else v
        return Map(self.op("Transpose", v, perm=[0, 3, 1, 2]), out, x.grid)

    def softmax(self, x):
        return x._replace(name=self.op("Softmax", x.name, axis=self.pick((1, 2, -1))))


class Sequences(RandomModel):
    """Transformers on (batch, length, channels)."""

    steps = ("attention", "attention", "mixer", "gate", "project", "norm", "norm", "sum", "run")
    after_channels = ()

    def shape(self, batch, length, width):
        return batch, length, self.maps[0].channels

    def project(self, x):
        out = self.pick((x.channels, *WIDTHS))
        return Map(self.dense(x.name, x.channels, out), out)

    def norm(self, x):
        return x._replace(name=self.layer_norm(x.name, x.channels))

    def residual(self, x, v, features):
        y = self.dense(v, features, x.channels)
        return x._replace(name=self.either_order("Add", y, x.name) if self.pick((0, 1, 1)) else y)

    def mixer(self, x):
        width = self.pick(WIDTHS)
        return self.residual(x, self.activated(self.dense(x.name, x.channels, width)), width)

    def gate(self, x):
        width = self.pick(WIDTHS)
        gate, value = (self.dense(x.name, x.channels, width) for _ in range(2))
        return self.residual(x, self.either_order("Mul", self.activated(gate), value), width)

    def attention(self, x):
        op, pick = self.op, self.pick
        heads, size = pick((1, 2, 3)), pick((1, 4, 15, 16))

        def projected(source, order):
            v = self.dense(op("Tanh", source), x.channels, heads * size)
            return op("Transpose", op("Reshape", v, [0, 0, heads, size]), perm=order)

        memory = pick((x.name, self.twin(x)))
        queries, values = projected(x.name, [0, 2, 1, 3]), projected(memory, [0, 2, 1, 3])
        keys, root = projected(memory, [0, 2, 3, 1]), np.float32(size**-0.25)
        scaled = pick(("scores", "scores", "divided", "queries", "both", "none"))
        if scaled in ("queries", "both"):
            queries = op("Mul", queries, root)
            keys = op("Mul", keys, root) if scaled == "both" else keys
        scores = op("MatMul", queries, keys)
        if scaled in ("scores", "divided"):
            scores = op("Mul" if scaled == "scores" else "Div", scores, pick((root, -root)))
        weights = op("Softmax", self.masked(scores, heads), axis=pick((-1, -1, -1, 3, 2)))
        y = op("Transpose", op("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.residual(x, op("Reshape", y, [0, 0, -1]), heads * size)

    def masked(self, scores, heads):
        op, form = self.op, self.pick(("none", "padding", "bias", "causal", "where"))
        count = len(self.inner)
        if form == "padding":  # a bias for each sample and key
            first = op("Slice", "x", [0], [1], [2])
            return op("Add", scores, op("Reshape", first, [0, 1, 1, -1]))
        if form in ("none", "bias"):
            return scores if form == "none" else op("Add", scores, self.noise(heads, 1, 1))
        square = op("Slice", op("Shape", scores), [2], [4])
        never = np.float32(self.pick((-np.inf, -1e4)))
        if form == "causal":
            scores = op("Add", scores, op("Trilu", op("Expand", never, square), 1))
        else:
            scores = op("Where", op("Trilu", op("Expand", True, square), upper=0), scores, never)
        del self.inner[count:]  # sizes and masks are not of the outputs' type
        return scores
