"""Seeded layers of awkward shapes and layouts, in C against their plain `forward` in float64.

It needs only NumPy and Planer, so that it also runs under sanitizers and emulators:
`python -m support.native.cases SEEDS [--apart]`.
"""

import contextlib
import itertools
import math
import sys
from unittest import mock

import numpy as np

import planer_layers_basic as basic
from planer_core import Graph, Node, Plan, Value
from planer_core.tools import HALVES
from planer_layers_basic import fused, settings
from planer_layers_basic.engines import Blocks
from planer_layers_basic.fused import Step
from planer_native import _runs
from planer_native._lowering import products, winograd
from planer_native._program import NativeRun
from support.engines import in_c
from support.native import integer_cases, sanitizing

CHANNELS = 1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 24, 33, 48, 65, 70
ACTIVATIONS = [
    Step("clip", (0.0, math.inf)),
    Step("clip", (-0.5, 0.7)),
    Step("leaky", (0.1,)),
    Step("silu", (1.0,)),
    Step("mul", (0.2,)),
    Step("hard_swish"),
    Step("gelu"),
]
CONVOLUTIONS = basic.Conv1d, basic.Conv2d, basic.Conv3d
TRANSPOSED = basic.ConvTranspose1d, basic.ConvTranspose2d, basic.ConvTranspose3d


class Case:
    """A graph under construction, with its inputs."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes = {}, []
        self.is_exact = False  # whether C must round as `forward` does in float32

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def several(self, count, *choices):
        return tuple(self.pick(*choices) for _ in range(count))

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def maybe(self, *shape):
        return self.pick(None, self.normal(*shape), self.normal(*shape))

    def given(self, array):
        value = Value(shape=array.shape, dtype=array.dtype)
        self.inputs[value] = array
        return value

    def input(self, *shape):
        """An input that is row-major, channels last, in any order, or a part of a larger array."""
        rank = len(shape)
        channels_last = (0, *range(2, rank), 1)[:rank]
        order = self.pick(range(rank), channels_last, channels_last, self.rng.permutation(rank))
        steps = self.several(rank, *[1] * 12, 2, -1)
        whole = self.normal(*[shape[axis] * abs(steps[axis]) for axis in order])
        return self.given(whole.transpose(np.argsort(order))[(*(np.s_[::s] for s in steps), ...)])

    def image(self, rank=None, channels=None, sides=(1, 2, 3, 5, 8, 13, 20)):
        rank = rank or self.pick(1, 2, 2, 3)
        sizes = [min(n, 9) if rank == 3 else n for n in self.several(rank, *sides)]
        return self.input(self.pick(1, 1, 2), channels or self.pick(*CHANNELS), *sizes)

    def array(self, ranks=(1, 2, 3, 4, 5)):
        shape = list(self.several(self.pick(*ranks), 1, 2, 3, 5))
        shape[self.rng.integers(len(shape))] = self.pick(*CHANNELS, 300, 2500)
        return self.input(*shape)

    def add(self, layer, *inputs):
        found = layer.output_shape(*(value.shape for value in inputs))
        outputs = [Value(shape=tuple(s)) for s in (found if isinstance(found, list) else [found])]
        self.nodes.append(Node.of(layer, inputs, outputs))
        return outputs[0]

    def add_with_steps(self, make, *inputs):
        """`make(steps)` gives the fused layer."""
        shape = make(()).output_shape(*(value.shape for value in inputs))
        steps, operands = [], []
        for _ in range(self.pick(0, 1, 2, 3)):
            steps.append(self.pick(*ACTIVATIONS, *map(Step, ["add"] * 3 + ["mul", "max", "rsub"])))
            if steps[-1].takes_input:
                some = [self.pick(n, 1) for n in shape[self.pick(0, 1) :]]
                operands.append(self.input(*self.pick(shape, some)))
        return self.add(make(tuple(steps)), *inputs, *operands)

    def add_conv(self, conv, *parts):
        conv.weight = self.normal(*conv.weight.shape) / math.sqrt(conv.weight[0].size)
        scale, bias = self.maybe(conv.out_channels), self.maybe(conv.out_channels)
        return self.add_with_steps(
            lambda steps: fused.FusedConv(conv, scale, bias, len(parts), steps), *parts
        )

    def computed(self, x):
        """x as a value that C has made, of which it then also takes views."""
        return self.add(fused.FusedElementwise(steps=(Step("mul", (2.0,)),)), x)

    def window(self, sizes, kernels, strides=(1, 1, 2, 3), pads=(0, 0, 1, 1, 2, 3, 11)):
        """A kernel, a stride, and options whose padding leaves at least one output."""
        rank = len(sizes)
        kernel, dilation = self.several(rank, *kernels), self.several(rank, 1, 1, 1, 2, 3)
        padding = [self.several(2, *pads[: 5 if rank == 3 else None]) for _ in sizes]
        padding = [
            (before, max(after, (k - 1) * d + 1 - size - before))
            for (before, after), size, k, d in zip(padding, sizes, kernel, dilation, strict=True)
        ]
        return kernel, self.several(rank, *strides), {"padding": padding, "dilation": dilation}


def convolution(c):
    groups = c.pick(1, 1, 1, 2, 3)
    x = c.image(channels=groups * c.pick(*CHANNELS))
    kernel, stride, options = c.window(x.shape[2:], (1, 1, 2, 3, 3, 4))
    options["padding"] = c.pick(*[options["padding"]] * 4, "same_upper", "same_lower")
    make, filters = CONVOLUTIONS[len(kernel) - 1], groups * c.pick(*CHANNELS)
    c.add_conv(make(x.shape[1], filters, kernel, stride, groups=groups, bias=False, **options), x)


def deep_convolution(c):
    x = c.image(2, c.pick(130, 300, 530, 1100), sides=(1, 4, 11))
    c.add_conv(
        basic.Conv2d(x.shape[1], c.pick(7, 40), c.pick(1, 2, 3), c.pick(1, 2), bias=False), x
    )


def depthwise(c):
    x = c.image(channels=c.pick(*CHANNELS[1:], 2100))
    kernel, stride, options = c.window(
        x.shape[2:], (1, 2, 3, 3, 3, 5, 5, 7)[: 8 - len(x.shape) // 5 * 3]
    )
    make, n = CONVOLUTIONS[len(kernel) - 1], x.shape[1]
    c.add_conv(make(n, n, kernel, stride, groups=n, bias=False, **options), x)


def transposed(c):
    groups = c.pick(1, 1, 2, 9)
    x = c.image(channels=groups * c.pick(1, 3, 17), sides=(3, 4, 7, 15))
    rank, filters = len(x.shape) - 2, groups * c.pick(1, 5, 18)
    conv = TRANSPOSED[rank - 1](
        *(x.shape[1], filters, c.several(rank, 1, 2, 3, 4), c.several(rank, 1, 2, 2, 3)),
        padding=[c.several(2, 0, 1, -2) for _ in range(rank)],
        output_padding=c.several(rank, 0, 1),
        dilation=c.several(rank, 1, 1, 2),
        groups=groups,
        bias=False,
    )
    stride = conv.stride
    tiling = type(conv)(x.shape[1], c.pick(1, 3), stride, stride, bias=False)
    c.add_conv(c.pick(conv, conv, tiling), x)


def winograd_forms(c):
    """Every form and both ways of sharing, in slabs and slices, whatever they cost."""
    index = c.rng.integers(len(winograd.FORMS))
    form = winograd.FORMS[index]
    x = c.image(c.pick(form.rank, 2, 3), c.pick(*CHANNELS[5:]), sides=(1, 4, 7, 13, 30))
    c.inputs[x][..., : c.pick(0, 6, 11)] = 0  # which makes some tiles uneven
    rank = len(x.shape) - 2
    kernel, stride, options = c.window(x.shape[2:], [form.taps])
    outer = rank - form.rank
    kernel = (*c.several(outer, 1, 2, 3), *kernel[outer:])
    stride = (*stride[:outer], *[1] * form.rank)
    make = CONVOLUTIONS[rank - 1]
    c.add_conv(make(x.shape[1], c.pick(*CHANNELS), kernel, stride, bias=False, **options), x)
    fitting = winograd._forms  # a lone window may lose the taps that the form needs
    return mock.patch.multiple(
        winograd,
        choose=winograd.choose.__wrapped__,
        _forms=lambda windows: [index] * (index in fitting(windows)),
        _LEAST_GAIN=0,
        _MOST_SHARED_WEIGHTS=c.pick(0, 1 << 30),
        _MOST_SHARED_INPUTS=c.pick(0, 1 << 30),
        _OWN_WEIGHTS=0,
    )


def concatenations(c):
    """A dense block, whose features also meet in another order."""
    features = [c.computed(c.image(2))]
    for _ in range(3):
        channels = sum(value.shape[1] for value in features)
        conv = basic.Conv2d(channels, c.pick(1, 8, 12), c.pick(1, 3), bias=False)
        features.append(c.add_conv(conv, *features))
    first, second = (c.add(basic.Concatenate(1), *c.several(2, *features)) for _ in range(2))
    whole = c.add(basic.Concatenate(1), first, features[1], second)
    vectors = c.normal(2, whole.shape[1] + features[0].shape[1])
    c.add(fused.FusedElementwise(*vectors, parts=2), whole, features[0])


def dense(c):
    x = c.array()
    sizes = c.several(c.pick(1, 1, 3), *CHANNELS, 64)
    weights = tuple(c.normal(n, x.shape[-1]) / math.sqrt(x.shape[-1]) for n in sizes)
    scale, bias = c.maybe(sum(sizes)), c.maybe(sum(sizes))
    c.add_with_steps(lambda steps: fused.FusedDense(weights, scale, bias, steps), x)


def levels_for(c, x, *shapes):
    """Integer weights and their scale. x gets values that no grid of bytes puts near a tie."""
    values = np.float32([0, 0, 0.137, 0.59, 1.23, 2.71, -0.31, -0.83, -1.97])[: c.pick(6, 9)]
    c.inputs[x][...] = c.rng.choice(values, x.shape)
    for _ in range(c.pick(0, 0, 3)):
        c.inputs[x][tuple(c.rng.integers(x.shape))] = c.pick(np.nan, np.inf, np.inf, -np.inf)
    dtype, top = c.pick((np.int8, 127), (np.int8, 127), (np.int16, 5000), (np.int16, 8000))
    weights = [c.rng.integers(-top, top + 1, shape).astype(dtype) for shape in shapes]
    weights[0].flat[::7] = np.iinfo(dtype).min + c.pick(0, 1)
    count = sum(map(len, weights))
    return weights, c.normal(count) / np.float32(top * math.sqrt(weights[0][0].size))


def quantized_dense(c):
    x = c.array()
    sizes = c.several(c.pick(1, 1, 3), *CHANNELS, 64, 200)
    weights, scale = levels_for(c, x, *[(n, x.shape[-1]) for n in sizes])
    bias = c.maybe(sum(sizes))
    c.add_with_steps(lambda steps: fused.FusedDense(tuple(weights), scale, bias, steps), x)


def quantized_convolution(c):
    x = c.image(channels=c.pick(*CHANNELS, 130, 300))
    kernel, stride, options = c.window(x.shape[2:], c.pick((1,), (1, 2, 3, 3)))
    options["padding"] = c.pick(*[options["padding"]] * 2, "same_upper")
    make, filters = CONVOLUTIONS[len(kernel) - 1], c.pick(*CHANNELS, 140)
    conv = make(x.shape[1], filters, kernel, stride, bias=False, **options)
    (vars(conv)["weight"],), scale = levels_for(c, x, conv.weight.shape)
    bias = c.maybe(filters)
    c.add_with_steps(lambda steps: fused.FusedConv(conv, scale, bias, 1, steps), x)


def stored_matrix(c, rows, depth, has_nibbles=False):
    """In one of the forms that C reads without packing."""
    if not has_nibbles and (form := c.pick(None, None, None, *HALVES, "float32")):
        values = (c.normal(rows, depth) / math.sqrt(depth)).astype(np.float16)
        values[0, :2] = np.float16([-6e-8, 3e-5])[:depth]  # subnormal
        if form == "bfloat16":
            return (values.astype(np.float32).view(np.uint32) >> 16).astype(HALVES[form])
        return values.astype(HALVES.get(form, form))
    bits, size = c.pick(4, 4, 8), c.pick(16, 32, 128)
    bits, size = (4, c.pick(32, 32, 64, 256)) if has_nibbles else (bits, size)
    grid = rows, -(-depth // size), 1
    octets = c.rng.integers(0, 256, (*grid[:2], size * bits // 8), np.uint8)
    zeros = c.pick(np.array(8, np.float32), np.rint(c.normal(*grid) * 4))
    codes = c.maybe(16) if bits == 4 and not has_nibbles else None
    return Blocks((rows, depth), bits, octets, c.normal(*grid) / 2**bits / 9, zeros, codes)


def stored_dense(c, rounds=False):
    depth = c.pick(*CHANNELS, 32, 96, 576, 1100, 2080)
    x = c.input(
        *c.pick((), (1,), (1, 1), (2,), (5,), (7,), (3, 4), (13,), (2, 5, 3), (61,), (800,)), depth
    )
    sizes = c.several(c.pick(1, 1, 3), *CHANNELS, 64, 200)
    weights = tuple(stored_matrix(c, n, depth, rounds) for n in sizes)
    scale, bias = c.maybe(sum(sizes)), c.maybe(sum(sizes))
    if rounds:  # far from ties, which float64 could decide otherwise
        block, values = c.pick(32, 32, 64, 256), c.inputs[x]
        levels = c.rng.integers(-126, 127, x.shape) + c.rng.uniform(-0.4, 0.4, x.shape)
        levels[..., ::block] = c.pick(127, -127)
        values[...] = levels * c.normal(*x.shape)[..., np.arange(depth) // block] / 99
        x = c.add(basic.RoundBlocks(block), x)
    c.add_with_steps(lambda steps: fused.FusedDense(weights, scale, bias, steps), x)
    return mock.patch.object(products, "reads_in_place", lambda builder, layer: True)


def rounded_dense(c):
    return stored_dense(c, rounds=True)


def stored_integers(c):
    """Sums are exact, at the extremes too, with weights that a heavy net reads in place."""
    depth, sizes = c.pick(64, 68, 100, 576, 1100), (*c.pick((), (64, 128)), c.pick(*CHANNELS, 200))
    rows = c.pick((1,), (1, 1), (2,), (7,), (3, 3), (13,), (2, 5, 3), (75,), (160,))
    (low, high), zero = c.pick((-128, 127), (-128, 127), (-64, 64)), c.pick(0, 128, 255, None)

    def levels(low, high, *shape):
        return c.rng.integers(
            *c.pick((low, high + 1), (3 * low - 2 * high, 3 * high - 2 * low)), shape
        )

    x = c.input(*rows, depth)
    ends = (-255, 255) if zero is None else (-zero, 255 - zero)
    c.inputs[x][...] = levels(*ends, *x.shape).clip(*ends)
    weights = tuple(levels(low, high, n, depth).clip(low, high).astype(np.int8) for n in sizes)
    zero_points = c.pick(None, c.rng.integers(-128, 128, sum(sizes), np.int8))
    dense = basic.Dense(depth, sizes[0])
    y = c.add(fused.FusedInteger(dense, weights, zero, zero_points, gives_sums=True), x)
    y.dtype = np.dtype(np.int32)
    return mock.patch.object(_runs, "is_heavy", lambda graph: True)


def matmul(c):
    batch, (rows, depth, columns) = c.several(c.pick(0, 1, 2, 3), 2, 3), c.several(3, *CHANNELS)
    a, b = ([c.pick(n, n, 1) for n in batch[c.pick(0, 0, 1) :]] for _ in range(2))
    c.add(basic.MatMul(), c.input(*a, rows, depth), c.input(*b, depth, columns))


def attention(c):
    batch, shared = c.several(c.pick(0, 1, 2), 1, 2), c.pick(1, 2)
    heads, (queries, keys) = (
        shared * c.pick(1, 1, 3 - len(batch)),
        (c.pick(1, 1, 5, 16, 31, 70), c.pick(1, 5, 16, 31, 70, 130, 300)),
    )
    size, value_size = c.several(2, 1, 7, 16, 40, 64, 70)
    sides = (heads, queries, size), (shared, keys, size), (shared, keys, value_size)
    options = {"causal": c.pick(False, True), "empty": c.pick(0.0, math.nan)}
    if c.pick(False, True):
        inputs = [c.input(*batch, length, n * width + 3) for n, length, width in sides]
        options |= {
            "heads": (heads, shared),
            "columns": tuple((2, x.shape[-1] - 1) for x in inputs),
        }
    else:
        inputs = [c.input(*batch, *shape) for shape in sides]
    mask = c.normal(*[c.pick(n, n, 1) for n in (*batch, heads, queries, keys)[c.pick(0, 1) :]])
    masks = mask, mask > -0.5, np.where(mask > -0.5, mask, np.float32(-np.inf))
    inputs += c.pick([], [c.pick(c.given, lambda array: Value(constant=array))(c.pick(*masks))])
    y = c.add(fused.FusedAttention(size**-0.5, parts=len(inputs), **options), *inputs)
    y.dtype = np.dtype(np.float32)


def lookup(c):
    count, width, dtype = c.pick(1, 9, 300), c.pick(*CHANNELS), c.pick("int32", "int64")
    rows = c.rng.integers(-count, count, c.several(c.pick(1, 2, 3), 1, 3, 20)).astype(dtype)
    if c.pick(False, True):
        y = c.add(basic.Gather(), c.input(count, width), c.given(rows.T))
    else:
        layer, table = basic.Embedding(count, width), c.normal(count, width)
        halves = (table.view(np.uint32) >> 16).astype(np.uint16).view(HALVES["bfloat16"])
        vars(layer)["weight"] = c.pick(table, halves)
        y = c.add(layer, c.given(rows))
    y.dtype = np.dtype(np.float32)


def elementwise(c):
    x = c.array()
    vectors = c.pick(c.normal(2, x.shape[1]), ()) if len(x.shape) > 1 else ()
    c.add_with_steps(lambda steps: fused.FusedElementwise(*vectors, steps=steps), x)


def outer_operator(c):
    rows, columns = c.several(2, *CHANNELS[1:])
    layer = c.pick(basic.Add, basic.Sub, basic.Mul, basic.Div)()
    c.add(layer, c.input(2, rows, 1), c.input(*c.pick([columns], [2, 1, columns])))


def gate(c):
    x, hidden = c.image(), c.pick(1, 6, 20)
    squeeze = fused.FusedDense((c.normal(hidden, x.shape[1]),), steps=(ACTIVATIONS[0],))
    excite = fused.FusedDense((c.normal(x.shape[1], hidden) / 9,), steps=(Step("sigmoid"),))
    c.add_with_steps(lambda steps: fused.FusedGate(squeeze, excite, steps), x)


def norm(c):
    x, affine = c.image(channels=c.pick(*CHANNELS[2:]), sides=(5, 8, 13, 40)), c.pick(True, False)
    axis, channels = c.pick(1, -1), x.shape[1]
    layer = c.pick(
        basic.LayerNorm(x.shape[axis], affine=affine, bias=c.pick(True, False)),
        basic.RMSNorm(x.shape[axis], affine=affine),
        basic.InstanceNorm(channels, affine=affine),
        basic.GroupNorm(math.gcd(channels, c.pick(1, 3, 4, 8)), channels, affine=affine),
    )
    for name in layer._parameters:
        setattr(layer, name, c.normal(*getattr(layer, name).shape))
    axis = axis if hasattr(layer, "shape") else 1
    parts = c.pick([x], [x, c.input(*x.shape)])
    c.add_with_steps(lambda steps: fused.FusedNorm(layer, axis, len(parts), steps), *parts)


def softmax(c):
    x = c.pick(c.array, c.image)()
    axis = int(c.rng.integers(-len(x.shape), len(x.shape)))
    c.add(c.pick(basic.Softmax, basic.LogSoftmax)(axis), x)


def recurrent(c):
    size, units = c.several(2, *CHANNELS)
    (times, samples), first = (c.pick(1, 2, 7), c.pick(1, 1, 5, 60)), c.pick(True, False)
    make, direction = (
        c.pick(basic.RNN, basic.GRU, basic.LSTM),
        c.pick("forward", "reverse", "bidirectional"),
    )
    options = {basic.LSTM: [["hardsigmoid", 0.2, 0.5], "tanh", "relu"], basic.RNN: ["relu"]}
    activations = c.pick(None, options.get(make))
    layer = make(size, units, direction=direction, batch_first=first, activations=activations)
    for name in layer._parameters:
        shape = getattr(layer, name).shape
        setattr(layer, name, c.normal(*shape) / math.sqrt(shape[-1]))
    x = c.input(*((samples, times) if first else (times, samples)), size)
    states = [c.input(*shape) for shape in layer.output_shape(x.shape)[1:]]
    c.add(layer, x, *states[: c.pick(0, 1, 2)])


def reduction(c):
    x = c.array()
    axes = c.pick(None, *[c.rng.permutation(len(x.shape))[:n].tolist() for n in (1, 1, 2)])
    c.add(basic.Reduce(c.pick("sum", "mean", "max", "min"), axes, c.pick(True, False)), x)
    c.add(basic.GlobalPool(c.pick("average", "max")), c.image(sides=(1, 7, 40)))


def pooling(c):
    x = c.image(channels=c.pick(*CHANNELS, 700))
    kernel, stride, options = c.window(x.shape[2:], (1, 2, 3, 5))
    options["ceil_mode"] = c.pick(True, False)
    means = {"count_include_pad": c.pick(True, False), "divisor": c.pick(None, None, 3)}
    c.add(basic.Maxpool(kernel, stride, **options), x)
    c.add(basic.Avgpool(kernel, stride, **options, **means), x)
    sizes = [math.gcd(size, c.pick(1, 4, 10)) for size in x.shape[2:]]
    c.add(basic.AdaptivePool(sizes, c.pick("average", "max")), x)


def resizing(c):
    x = c.image()
    size = c.several(len(x.shape) - 2, 1, 2, 5, 16, 21)
    c.add(basic.UpSample(size=size, mode=c.pick("nearest", "linear", "cubic", "area")), x)


def rearranging(c):
    x = c.computed(c.input(*c.several(4, 2, 3, 4, 9, 20)))
    for _ in range(3):
        shape, axis = x.shape, c.rng.integers(4).item()
        pads = [c.several(2, 0, 0, min(2, size - 1), min(1, size - 1)) for size in shape]
        cuts = [[c.pick(None, size // 2), None, c.pick(1, 1, 2, -1)] for size in shape]
        layer = c.pick(
            basic.Permute(c.rng.permutation(4).tolist()),
            basic.Reshape(c.rng.permutation(shape).tolist()),
            basic.Index(c.pick(cuts, [-1, None, *cuts[1:]])),
            basic.Flip([axis]),
            basic.Roll(c.several(2, 0, 1, -3, 7), [axis, axis - 1]),
            basic.Pad(pads, c.pick("reflect", "edge", "wrap")),
            basic.Pad([(c.pick(0, 3), c.pick(0, 2, 1 - size)) for size in shape], value=1.5),
            basic.Split(-(-shape[axis] // 2), axis),
            basic.Concatenate(axis),
        )
        x = c.add(layer, *[x, c.input(*shape)][: 1 + isinstance(layer, basic.Concatenate)])
    c.add(basic.Expand([2, *x.shape]), x)


def shuffles(c):
    factor, order = c.pick(2, 3), c.pick("crd", "dcr")
    x = c.add(basic.PixelShuffle(factor, order), c.image(2, factor**2 * c.pick(1, 3, 8)))
    x = c.add(basic.PixelUnshuffle(factor, order), x)
    sizes = c.pick((2 * x.shape[1],), (x.shape[1], x.shape[1]))
    c.add(fused.FusedShuffle(c.pick(2, factor), sizes, 2), x, c.input(*x.shape))
    x = c.computed(c.input(*c.several(5, 2, 3)))
    x = c.add(basic.Reshape([2, *x.shape]), c.add(basic.Concatenate(0), x, x))
    c.add(basic.Permute(c.rng.permutation(6).tolist()), x)


def other_types(c):
    dtype = np.dtype(c.pick("int8", "bool", "int16", "int32", "int64"))
    shape = (*c.several(2, 1, 2, 3), *c.several(2, 1, 5, 33, 70))
    whole = c.rng.integers(-3, 100, (2, *shape)).astype(dtype)
    parts = c.given(whole[0]), c.given(c.pick(whole[1], np.asfortranarray(whole[1])))
    x = c.add(basic.Concatenate(c.pick(0, 1, 3)), *parts)
    x = c.add(basic.Flip([c.pick(0, 3)]), c.add(basic.Permute(c.rng.permutation(4).tolist()), x))
    c.add(basic.Reshape([-1]), x)
    for node in c.nodes:
        node.outputs[0].dtype = dtype


KINDS = [
    *(stored_dense, rounded_dense, quantized_dense, quantized_convolution),
    *(convolution, deep_convolution, depthwise, transposed, winograd_forms, concatenations),
    *(dense, matmul, attention, elementwise, gate, norm, softmax, reduction, pooling, resizing),
    *(recurrent, outer_operator, rearranging, shuffles, other_types, lookup, stored_integers),
    *integer_cases.KINDS,
]


def check(kind, seed):
    """C does every layer, is right, and gives the same bits on one thread and on three."""
    case = Case(seed)
    context = kind(case) or contextlib.nullcontext()
    outputs = [value for node in case.nodes for value in node.outputs]
    graph, arrays = Graph(list(case.inputs), case.nodes, outputs), list(case.inputs.values())
    if seed % 2:  # what is not returned shares the arena
        graph = Graph(graph.inputs, graph.nodes, outputs[-1:]).pruned()
    wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in arrays]
    with np.errstate(all="ignore"):
        plain = Plan(graph).run(arrays if case.is_exact else wide)
    with context, mock.patch.object(_runs, "_FEWEST_VALUES", 0):
        compiled = _runs.with_native_runs(graph)
        (run,) = [node.layer for node in compiled.nodes]
        assert type(run) is NativeRun, graph
        results = []
        for threads in 1, 3:
            with settings.use_threads(threads), in_c() as calls:
                results.append(Plan(compiled).run(arrays))
            assert calls.called, "it fell back on NumPy"
    for expected, found, threaded in zip(plain, *results, strict=True):
        where = f"{kind.__name__}, seed {seed}:\n{graph}"
        dtype = np.float32 if expected.dtype.kind == "f" else expected.dtype
        assert found.shape == expected.shape and found.dtype == dtype, where
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        limit = 1e-4 * largest * (dtype == np.float32 and not case.is_exact)
        np.testing.assert_allclose(found, expected, 0, limit, err_msg=where)
        assert found.tobytes() == threaded.tobytes(), where


if __name__ == "__main__":
    if "--apart" in sys.argv:
        sanitizing.keep_buffers_apart()
    cases = list(itertools.product(KINDS, range(int(sys.argv[1]))))
    for case in cases:
        check(*case)
    print(f"{len(cases)} cases passed")
