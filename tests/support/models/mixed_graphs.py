"""Seeded random ONNX graphs of any rank, aimed at views, layouts and plans that mix the engines."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from support.models.onnx_models import runtime
from support.models.random_graphs import NodeWriter, model_of

WIDTHS = (1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 33, 64, 65, 128)
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 16, 24, 31, 37)
UNARY = (
    *("Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Elu", "Abs", "Neg", "Identity", "Mish"),
    *("Softplus", "Erf", "Sin", "Cos", "Selu", "HardSigmoid"),
)
# The steps, by how likely each is.
_ODDS = {
    7: "conv",
    5: "binary",
    4: "unary concat",
    3: "permute slice norm",
    2: "reshape split pad dense attention reduce pool foreign",
    1: "expand matmul softmax resize shuffle pixels gate recurrent quantize branch loop roll",
}
STEPS = [step for odds, steps in _ODDS.items() for step in steps.split() * odds]
LARGEST, FLOAT, OPSET = 300_000, TensorProto.FLOAT, 21
REFUSALS = (
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.NotImplemented,
    runtime_errors.RuntimeException,
)
_MISFITS = AssertionError, IndexError, ValueError, *REFUSALS  # a step does not suit its value


def ints(*values):
    return np.array(values, np.int64)


class MixedGraph(NodeWriter):
    """A graph with `count` sets of inputs, each of its own size.

    Each step is tried in ONNX Runtime at all those sizes, and kept only if it works there.
    """

    def __init__(self, seed, count=3):
        super().__init__(seed)
        pick = self.pick
        rank, channels = pick((2, 3, 3, 4, 4, 4, 4, 5)), pick(WIDTHS)
        sizes = (SIZES[:9] if rank == 5 else SIZES + (64, 97, 200) * (rank < 4))[pick((0, 0, 3)) :]
        shapes = [
            (pick((1, 1, 2, 3)), channels, *self.random.choices(sizes, k=rank - 2))
            for _ in range(count)
        ]
        self.inputs = {
            name: ["n", channels, *"dhw"[: rank - 2]] for name in "xz"[: pick((1, 1, 2))]
        }
        self.values = {name: [self.noise(*shape) for shape in shapes] for name in self.inputs}
        for _ in range(pick((3, 6, 10, 16, 24))):
            self.attempt()
        read = {name for node in self.nodes for name in node.input}
        made = [name for name in self.values if name not in self.inputs]
        self.outputs = [name for name in made if name not in read or self.random.random() < 0.08]

    def model(self):
        return model_of(self.nodes, self.constants, self.inputs, self.outputs, OPSET)

    def arrays(self, names):
        """For each size, these values by their names, as ONNX Runtime has them."""
        by_size = zip(*(self.values[name] for name in names), strict=True)
        return [dict(zip(names, arrays, strict=True)) for arrays in by_size]

    def shapes(self, v):
        return [array.shape for array in self.values[v]]

    def fixed(self, v, axis):
        """The size of an axis, which must be the same for all the inputs."""
        (size,) = {shape[axis] for shape in self.shapes(v)}
        return size

    def least(self, v, axis):
        return min(shape[axis] for shape in self.shapes(v))

    def peer(self, v, but=None):
        """A value of the same shape, apart from the axis `but`."""

        def key(name):
            return [
                [n for a, n in enumerate(shape) if a != but] + [len(shape)]
                for shape in self.shapes(name)
            ]

        return self.pick([name for name in self.values if key(name) == key(v)])

    def attempt(self):
        for _ in range(8):
            nodes, constants, names = len(self.nodes), len(self.constants), list(self.values)
            v = self.pick(names[-1:] * 2 * len(names) + names)
            try:
                made = getattr(self, self.pick(STEPS))(v, len(self.shapes(v)[0]))
                made = [made] if isinstance(made, str) else made
                inputs = {name: [None] * len(self.shapes(name)[0]) for name in names}
                step = model_of(self.nodes[nodes:], self.constants[constants:], inputs, made, OPSET)
                session = runtime(step)
                results = [session.run(None, feed) for feed in self.arrays(names)]
            except _MISFITS:
                results = []
            arrays = [array for each in results for array in each]
            if arrays and all(
                0 < a.size <= LARGEST and 0 < a.ndim < 7 and abs(a).max() < 200 for a in arrays
            ):
                self.values.update(zip(made, zip(*results, strict=True), strict=True))
                return
            del self.nodes[nodes:], self.constants[constants:]

    def conv(self, v, rank):
        pick, c, n = self.pick, self.fixed(v, 1), rank - 2
        assert 0 < n < 4 and c < 300
        groups = pick([1, 1, 1, c, pick([g for g in range(1, c + 1) if c % g == 0])])
        out = pick((c, c, c, *WIDTHS)) if groups == 1 else groups * pick((1, 1, c // groups, 2, 3))
        k = pick([[1] * n, [3] * n, [3] * n, [pick((1, 2, 3, 4, 5, 7)[: 8 - n]) for _ in range(n)]])
        s = pick([[1] * n] * 4 + [[2] * n, [pick((1, 2, 3)) for _ in range(n)], k])
        d = pick([[1] * n] * 4 + [[2] * n, [pick((1, 2, 3)) for _ in range(n)]])
        pads = [(b * (a - 1) + end) // 2 for end in (0, 1) for a, b in zip(k, d, strict=True)]
        pads = pick([pads] * 4 + [[0] * 2 * n, [pick((0, 1, 2, 4)) for _ in pads]])
        kind = pick(["Conv"] * 5 + ["ConvTranspose"])
        shape = (out, c // groups) if kind == "Conv" else (c, out // groups)
        weights = [self.noise(*shape, *k, fan=c // groups * math.prod(k)), self.noise(out)]
        more = (
            {}
            if kind == "Conv"
            else {"output_padding": [self.random.randrange(a) * pick((0, 1)) for a in s]}
        )
        return self.op(
            kind,
            v,
            *weights[: pick((1, 2))],
            group=groups,
            strides=s,
            dilations=d,
            pads=pads,
            **more,
        )

    def constant_for(self, v):
        shapes = self.shapes(v)
        shape = [
            sizes[0] if len(set(sizes)) == 1 and self.pick((0, 1)) else 1
            for sizes in zip(*shapes, strict=True)
        ]
        return self.noise(*shape[self.random.randrange(len(shape) + 1) :])

    def unary(self, v, rank):
        pick, op = self.pick, self.op
        return pick(
            [lambda: op(pick(UNARY), v)] * 4
            + [
                lambda: op("Mul", v, op("Sigmoid", v)),
                lambda: op("LeakyRelu", v, alpha=pick((0.1, 0.0, 1.5, -0.5))),
                lambda: op("Clip", v, -abs(self.noise()), abs(self.noise()) + 1),
                lambda: op("PRelu", v, self.constant_for(v)),
                lambda: op(
                    pick(("Sqrt", "Log", "Reciprocal")), op("Add", op("Abs", v), np.float32(1))
                ),
                lambda: op("Exp", op("Tanh", v)),
                lambda: op("Pow", v, np.float32(2)),
            ]
        )()

    def binary(self, v, rank):
        pick, op = self.pick, self.op
        other = pick(
            [lambda: self.peer(v)] * 3
            + [
                lambda: self.constant_for(v),
                lambda: pick(list(self.values)),
                lambda: self.reduce(self.peer(v), rank, 1),
            ]
        )()
        if isinstance(other, str) and other in self.values:
            assert all(
                math.prod(np.broadcast_shapes(a, b)) <= LARGEST
                for a, b in zip(self.shapes(v), self.shapes(other), strict=True)
            )
        if pick(range(8)) == 0:
            return op("Div", v, op("Add", op("Abs", other), np.float32(0.5)))
        return self.either_order(pick(("Add", "Add", "Add", "Mul", "Sub", "Max", "Min")), v, other)

    def permute(self, v, rank):
        last, first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
        return self.op(
            "Transpose", v, perm=self.pick([last, first, self.random.sample(range(rank), rank)])
        )

    def slice(self, v, rank):
        pick, axis = self.pick, self.pick((1, self.random.randrange(rank)))
        n, big = self.least(v, axis), 1 << 30
        a, b = sorted(self.random.sample(range(n + 1), 2))
        if pick(range(6)) == 0:
            return self.op("Gather", v, np.int64(pick((a, -1))), axis=axis)
        start, end, step = pick(
            [
                (a, b, 1),
                (a, b, 1),
                (a, big, 1),
                (0, big, 2),
                (a, big, 3),
                (-1, -big, -1),
                (-1, -big, -2),
                (-b, big, 1),
            ]
        )
        return self.op("Slice", v, ints(start), ints(end), ints(axis), ints(step))

    def roll(self, v, rank):
        axis, shift = self.random.randrange(rank), self.pick((-2, -1, 1, 3))
        parts = [
            self.op("Slice", v, ints(a), ints(b), ints(axis))
            for a, b in ((shift, 1 << 30), (0, shift))
        ]
        return self.op("Concat", *parts, axis=axis)

    def concat(self, v, rank):
        axis = self.pick((1, 1, 1, self.random.randrange(rank)))
        parts = [v, *(self.peer(v, axis) for _ in range(self.pick((1, 1, 2, 3))))]
        self.random.shuffle(parts)
        return self.op("Concat", *parts, axis=axis - self.pick((0, rank)))

    def split(self, v, rank):
        axis = self.pick((1, 1, self.random.randrange(rank)))
        n = self.fixed(v, axis)
        cut = self.pick((n // 2, self.random.randrange(1, n)))
        return self.op("Split", v, ints(cut, n - cut), axis=axis, results=2)

    def reshape(self, v, rank):
        pick, op, axis = self.pick, self.op, self.random.randrange(rank)
        return pick(
            [
                lambda: op("Reshape", v, ints(*[0] * axis, -1)),
                lambda: op("Flatten", v, axis=axis),
                lambda: op("Unsqueeze", v, ints(axis)),
                lambda: op("Squeeze", v, ints(axis)),
                lambda: op("Reshape", v, ints(*[0] * axis, pick((2, 3, 4)), -1)),
                lambda: op("Reshape", v, op("Shape", pick(list(self.values)))),
                lambda: op("Reshape", v, ints(-1, self.fixed(v, axis))),
            ]
        )()

    def pad(self, v, rank):
        mode = self.pick(("constant", "constant", "reflect", "edge", "wrap"))
        amounts = (0, 0, 0, 1, 2, 3, -1) if mode == "constant" else (0, 0, 1, 2)
        first = self.pick((0, 1, 2, 2))
        pads = [self.pick(amounts) * (a >= first) for _ in range(2) for a in range(rank)]
        assert all(max(map(abs, pads[a::rank])) < self.least(v, a) for a in range(rank))
        return self.op("Pad", v, ints(*pads), *[self.noise()][: self.pick((0, 1))], mode=mode)

    def expand(self, v, rank):
        if self.pick((0, 1)):
            return self.op("Expand", self.reduce(v, rank, 1), self.op("Shape", v))
        axis = self.random.randrange(rank + 1)
        return self.op(
            "Expand",
            self.op("Unsqueeze", v, ints(axis)),
            ints(self.pick((2, 3, 8)), *[1] * (rank - axis)),
        )

    def dense(self, v, rank):
        c = self.fixed(v, -1)
        out = self.pick((c, *WIDTHS))
        assert c * out < LARGEST
        y = self.op("MatMul", v, self.noise(c, out, fan=c))
        return self.op("Add", y, self.noise(out)) if self.pick((0, 1)) else y

    def turned(self, v, rank):
        return self.op("Transpose", v, perm=[*range(rank - 2), rank - 1, rank - 2])

    def matmul(self, v, rank):
        assert all(math.prod(s) * max(s[-2:]) < 20 * LARGEST for s in self.shapes(v))
        if self.pick(range(4)) == 0:
            c = self.fixed(v, -2)
            return self.op("MatMul", self.noise(self.pick(WIDTHS), c, fan=c), v)
        pair = [self.op("Tanh", v), self.turned(self.peer(v), rank)][:: self.pick((1, -1))]
        return self.op("Mul", self.op("MatMul", *pair), np.float32(0.1))

    def attention(self, v, rank):
        pick, op = self.pick, self.op
        assert all(math.prod(s[:-1]) * s[-2] < 4 * LARGEST for s in self.shapes(v))
        k = self.peer(v, rank - 2)
        q, k, w, heads = v, k, self.peer(k), 0
        if rank == 3 and pick((0, 1)):
            c, heads, size = self.fixed(v, -1), pick((1, 2, 3)), pick((1, 5, 8, 16, 33))
            q, k, w = (op("MatMul", x, self.noise(c, heads * size, fan=c)) for x in (q, k, w))
            q, k, w = (
                op("Transpose", op("Reshape", x, ints(0, 0, heads, size)), perm=[0, 2, 1, 3])
                for x in (q, k, w)
            )
            rank = 4
        scores = op("MatMul", q, self.turned(k, rank))
        scores = op(*pick([("Mul", scores, np.float32(0.1)), ("Div", scores, np.float32(8))]))
        mask = pick(("none", "causal", "where", "keys", "queries"))
        if mask in ("causal", "where"):
            ones = op(
                "ConstantOfShape",
                op("Shape", scores, start=-2),
                value=numpy_helper.from_array(np.ones(1, "f")),
            )
            seen = op(
                "Cast",
                op("Trilu", ones, ints(pick((0, 0, 1))).reshape(()), upper=0),
                to=TensorProto.BOOL,
            )
            hidden = np.float32(pick((-np.inf, -1e9, -1e4)))
            scores = (
                op("Where", seen, scores, hidden)
                if mask == "where"
                else op("Add", scores, op("Where", seen, np.float32(0), hidden))
            )
        elif mask != "none":
            bias = op("ReduceMean", k if mask == "keys" else q, ints(-1))
            scores = op("Add", scores, self.turned(bias, rank) if mask == "keys" else bias)
        y = op("MatMul", op("Softmax", scores, axis=-1), w)
        return op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), ints(0, 0, -1)) if heads else y

    def norm(self, v, rank):
        kind, noise = self.pick(("batch", "batch", "layer", "instance", "group", "rms")), self.noise
        if kind in ("layer", "rms"):
            c = self.fixed(v, -1)
            if kind == "layer":
                return self.op("LayerNormalization", v, noise(c), noise(c), epsilon=0.01)
            mean = self.op("ReduceMean", self.op("Pow", v, np.float32(2)), ints(-1))
            return self.op(
                "Mul",
                self.op("Div", v, self.op("Sqrt", self.op("Add", mean, np.float32(0.01)))),
                noise(c),
            )
        c = self.fixed(v, 1)
        if kind == "batch":
            return self.op(
                "BatchNormalization", v, noise(c), noise(c), noise(c), abs(noise(c)) + 0.5
            )
        assert rank > 2
        if kind == "instance":
            return self.op("InstanceNormalization", v, noise(c), noise(c), epsilon=0.01)
        g = self.pick([g for g in range(1, c + 1) if c % g == 0])
        y = self.op(
            "InstanceNormalization",
            self.op("Reshape", v, ints(0, g, -1)),
            np.ones(g, "f"),
            np.zeros(g, "f"),
            epsilon=0.01,
        )
        return self.op(
            "Mul", self.op("Reshape", y, self.op("Shape", v)), noise(c, *[1] * (rank - 2))
        )

    def softmax(self, v, rank):
        return self.op(
            self.pick(("Softmax", "Softmax", "LogSoftmax")),
            v,
            axis=self.random.randrange(-rank, rank),
        )

    def reduce(self, v, rank, keep=None):
        axes = self.random.sample(range(rank), self.pick((1, 1, 2, rank - 1)) or 1)
        kind = self.pick(("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"))
        return self.op(kind, v, ints(*axes), keepdims=keep or self.pick((0, 1)))

    def pool(self, v, rank):
        pick, n = self.pick, rank - 2
        assert 0 < n < 4
        if pick(range(6)) == 0:
            return self.op(pick(("GlobalAveragePool", "GlobalMaxPool")), v)
        k, s = [pick((1, 2, 3, 3, 5)) for _ in range(n)], [pick((1, 1, 2, 3)) for _ in range(n)]
        pads = [pick((a // 2, a // 2, 0)) for _ in range(2) for a in k]
        assert all(self.least(v, i + 2) + sum(pads[i::n]) >= k[i] for i in range(n))
        more = pick([{}, {"count_include_pad": 0}, {"count_include_pad": 1}])
        return self.op(
            "AveragePool" if more else "MaxPool",
            v,
            kernel_shape=k,
            strides=s,
            pads=pads,
            ceil_mode=pick((0, 0, 1)),
            **more,
        )

    def resize(self, v, rank):
        assert 2 < rank < 6
        mode = self.pick(("nearest", "linear", "cubic"))
        scales = np.array([1, 1, *(self.pick((2, 2, 1, 0.5, 4)) for _ in range(rank - 2))], "f")
        assert any(scales != 1) and all(
            self.least(v, a) % 2 == 0 == sum(s[a] % 2 for s in self.shapes(v))
            for a in range(rank)
            if scales[a] < 1
        )
        how = self.pick(("asymmetric", "half_pixel", *["align_corners"] * (mode != "nearest")))
        return self.op(
            "Resize",
            v,
            "",
            scales,
            mode=mode,
            coordinate_transformation_mode=how,
            nearest_mode="floor",
        )

    def shuffle(self, v, rank):
        c = self.fixed(v, 1)
        g = self.pick([g for g in range(2, c) if c % g == 0])
        shape = self.op("Concat", ints(0, g, c // g), self.op("Shape", v, start=2), axis=0)
        y = self.op("Transpose", self.op("Reshape", v, shape), perm=[0, 2, 1, *range(3, rank + 1)])
        return self.op("Reshape", y, self.op("Shape", v))

    def pixels(self, v, rank):
        if self.pick((0, 0, 1)):
            return self.op("SpaceToDepth", v, blocksize=2)
        return self.op("DepthToSpace", v, blocksize=2, mode=self.pick(("DCR", "CRD")))

    def gate(self, v, rank):
        c, inner, ones = self.fixed(v, 1), self.pick(WIDTHS), [1] * (rank - 2)
        assert 2 < rank < 6 and c < 300
        y = self.op(
            "Conv",
            self.op("GlobalAveragePool", v),
            self.noise(inner, c, *ones, fan=c),
            self.noise(inner),
        )
        y = self.op(
            "Conv", self.op("Relu", y), self.noise(c, inner, *ones, fan=inner), self.noise(c)
        )
        return self.either_order("Mul", v, self.op(self.pick(("Sigmoid", "HardSigmoid")), y))

    def recurrent(self, v, rank):
        assert rank == 3
        (kind, gates), way = (
            self.pick((("RNN", 1), ("GRU", 3), ("LSTM", 4))),
            self.pick(("forward", "reverse", "bidirectional")),
        )
        c, h, d = self.fixed(v, 2), self.pick(WIDTHS[:12]), 1 + (way == "bidirectional")
        weights = (
            self.noise(d, gates * h, c, fan=c),
            self.noise(d, gates * h, h, fan=2 * h),
            self.noise(d, 2 * gates * h),
        )
        more = {"linear_before_reset": self.pick((0, 1, 1))} if kind == "GRU" else {}
        return self.op(
            kind, v, *weights, hidden_size=h, direction=way, results=2 + (kind == "LSTM"), **more
        )

    def foreign(self, v, rank):
        """Layers that stay with NumPy, so that the plan is mixed."""
        op, axis = self.op, self.random.randrange(rank)
        return self.pick(
            [
                lambda: op("Atan", v),
                lambda: op("Softsign", v),
                lambda: op("CumSum", v, np.int64(axis)),
                lambda: op("Gather", v, self.rng.integers(0, self.least(v, axis), 5), axis=axis),
                lambda: op("Where", op("Greater", v, np.float32(0)), v, op("Mul", v, self.peer(v))),
                lambda: op("Cast", op("Cast", v, to=TensorProto.DOUBLE), to=FLOAT),
                lambda: op("Tile", v, ints(*[1 + (a == axis) for a in range(rank)])),
            ]
        )()

    def quantize(self, v, rank):
        """Only inputs are rounded, since a computed value may fall on either side of a tie."""
        v = self.pick(list(self.inputs))
        c, rank, scale = self.fixed(v, 1), len(self.shapes(v)[0]), np.float32(1 / 32)
        zero, out = self.pick((np.uint8(128), np.uint8(7), np.int8(-3))), self.pick(WIDTHS)
        q = self.op("QuantizeLinear", v, scale, zero)
        w = self.rng.integers(-127, 128, (out, c, *[3] * (rank - 2)), np.int8)
        pads, size = [1] * 2 * (rank - 2), np.float32(0.01 / math.sqrt(w[0].size))
        if zero.dtype == np.uint8 and self.pick((0, 1)):
            sums = self.op("ConvInteger", q, w.view(np.uint8), zero, np.uint8(120), pads=pads)
            return self.op("Mul", self.op("Cast", sums, to=FLOAT), size * scale)
        w = self.op(
            "DequantizeLinear", w, size * (1 + abs(self.noise(out))), np.zeros(out, np.int8), axis=0
        )
        return self.op("Conv", self.op("DequantizeLinear", q, scale, zero), w, pads=pads)

    def body(self, v, inner, rank, inputs=(), outputs=()):
        nodes, self.nodes = self.nodes, []
        try:
            y = inner
            for _ in range(self.pick((1, 2, 4))):
                c, kind = self.shapes(v)[0][1], self.pick(("conv", "sum", "unary", "flip"))
                if kind == "conv" and 2 < rank < 6 and self.fixed(v, 1) < 130:
                    y = self.op(
                        "Conv",
                        y,
                        self.noise(c, c, *[3] * (rank - 2), fan=c * 3 ** (rank - 2)),
                        pads=[1] * 2 * (rank - 2),
                    )
                elif kind == "sum":
                    y = self.op("Add", y, self.peer(v))
                elif kind == "flip":
                    y = self.op(
                        "Slice",
                        y,
                        ints(-1),
                        ints(-(1 << 30)),
                        ints(self.random.randrange(rank)),
                        ints(-1),
                    )
                else:
                    y = self.op(self.pick(UNARY), y)
            results = [
                helper.make_tensor_value_info(name, FLOAT, None)
                for name in [y, self.op("Neg", y)][: 1 + bool(inputs)]
            ]
            return helper.make_graph(
                self.nodes, f"body{self.count}", list(inputs), [*outputs, *results]
            )
        finally:
            self.nodes = nodes

    def branch(self, v, rank):
        first = self.op("Gather", self.op("Reshape", "x", ints(-1)), np.int64(0))
        test = self.op("Greater", first, np.float32(0))
        return self.op(
            "If", test, then_branch=self.body(v, v, rank), else_branch=self.body(v, v, rank)
        )

    def loop(self, v, rank):
        info, n = helper.make_tensor_value_info, self.count
        go = info(f"go{n}", TensorProto.BOOL, [])
        body = self.body(
            v,
            f"state{n}",
            rank,
            [info(f"i{n}", TensorProto.INT64, []), go, info(f"state{n}", FLOAT, None)],
            [go],
        )
        return self.op(
            "Loop", np.int64(self.pick((1, 2, 3))), np.bool_(True), v, body=body, results=2
        )
