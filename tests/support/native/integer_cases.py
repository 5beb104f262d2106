"""Cases for the kernels of quantised files, whose results must have the bits of plain `forward`."""

import math

import numpy as np

import planer_layers_basic as basic
from planer_layers_basic.fused import FusedElementwise, FusedInteger, Step

CHANNELS = 1, 3, 4, 8, 15, 16, 17, 32, 48, 65, 130
CONVOLUTIONS = basic.Conv1d, basic.Conv2d, basic.Conv3d


def levels(c, low, high, shape):
    """Any in the range, many at its ends, or all at one end, where sums would saturate."""
    width = high - low
    ends = c.pick((low, high), (low, high), (low - width, high + width), (low, low), (high, high))
    return c.rng.integers(*ends, shape, endpoint=True).clip(low, high)


def grid_for(c, x, *others):
    """Picks a grid, and fills x with what that allows."""
    grid = c.pick(0, 3, 128, 255, None, *others)
    if grid == "call":
        c.inputs[x][...] = c.inputs[x].clip(*c.pick((-9, 9), (-9, 9), (0, 9), (-9, -1), (0, 0)))
        for _ in range(c.pick(*[0] * 7, 1)):
            c.inputs[x][tuple(c.rng.integers(x.shape))] = c.pick(np.nan, np.inf, -np.inf)
    else:
        c.inputs[x][...] = levels(c, *(-255, 255) if grid is None else (-grid, 255 - grid), x.shape)
    return grid


def product(c, layer, grid, sizes=None, **ending):
    """Builds without VNNI have a kernel of their own for weights of up to 64."""
    ends, (count, *rest) = c.pick((-128, 127), (-128, 127), (-64, 64)), layer.weight.shape
    weights = tuple(levels(c, *ends, (n, *rest)).astype(np.int8) for n in sizes or [count])
    count = sum(map(len, weights))
    zero_points = c.pick(None, levels(c, -128, 127, count).astype(np.int8))
    if not ending.get("gives_sums"):
        offsets = [None, c.rng.integers(-9999, 9999, count, np.int32)]
        offsets += [c.normal(count)] * (grid == "call")
        scale = (0.1 + abs(c.normal(count))) / np.float32(99 * math.sqrt(math.prod(rest)))
        ending |= {"offset": c.pick(*offsets), "scale": scale, "bias": c.maybe(count)}
    return FusedInteger(layer, weights, grid, zero_points, **ending)


def rounding(zero, scale=None, divisor=None):
    steps = [Step("div", (divisor,))] * bool(divisor)
    steps += [Step("round"), Step("clip", (-float(zero), 255.0 - zero))]
    return (*steps, *[Step("mul", (scale,))] * bool(scale))


def add_product(c, layer, x, sizes=None):
    c.is_exact = True
    if c.pick(False, True):
        y = c.add(product(c, layer, grid_for(c, x), sizes, gives_sums=True), x)
        y.dtype = np.dtype(np.int32)
        return
    grid = grid_for(c, x, "call", "call", "call")
    relu, zero = Step("clip", (0.0, math.inf)), c.pick(0, 100, 255)
    steps = c.pick((), (relu,), rounding(zero), (relu, *rounding(zero, 0.3, 0.7)))
    c.add(product(c, layer, grid, sizes, steps=steps), x)


def integer_dense(c):
    deepest = 2**31 // 255**2  # at which a sum of extremes just fits
    x = c.pick(c.array, c.array, lambda: c.input(c.pick(1, 7), deepest))()
    sizes = c.several(c.pick(1, 1, 3), *CHANNELS)
    add_product(c, basic.Dense(x.shape[-1], sizes[0]), x, sizes)


def integer_convolution(c):
    groups = c.pick(1, 1, 1, 2, 3)
    x = c.image(channels=groups * c.pick(*CHANNELS))
    kernel, stride, options = c.window(x.shape[2:], c.pick((1,), (1, 2, 3, 3), (3,)))
    options = c.pick(options, options, {"padding": "same_upper"})
    make, filters = CONVOLUTIONS[len(kernel) - 1], groups * c.pick(*CHANNELS)
    add_product(c, make(x.shape[1], filters, kernel, stride, groups=groups, **options), x)


def integer_depthwise(c):
    x = c.image(c.pick(1, 2, 2, 2), c.pick(*CHANNELS[1:], 2100))
    kernel, stride, options = c.window(x.shape[2:], c.pick((3,), (3,), (5,), (1, 2, 7, 17)))
    options = c.pick(options, {"padding": "same_upper"})
    make, n = CONVOLUTIONS[len(kernel) - 1], x.shape[1]
    add_product(c, make(n, n, kernel, stride, groups=n, **options), x)


def bytes_between_layers(c):
    """A residual block, whose result is moved and pooled before the next product."""
    c.is_exact = True
    x, zero = c.image(2, sides=(3, 5, 8, 13)), c.pick(0, 77, 128)
    n = x.shape[1]

    def convolved(x, zero, steps, *operands):
        n = x.shape[1]
        conv = basic.Conv2d(n, n, c.pick(1, 3), groups=c.pick(1, 1, n))
        return c.add(product(c, conv, zero, steps=steps), x, *operands)

    x = c.add(FusedElementwise(steps=rounding(zero, divisor=0.02)), x)
    skip = c.add(FusedElementwise(steps=(Step("mul", (0.3,)),)), x)
    y = convolved(x, zero, (*c.pick((), (Step("leaky", (0.25,)),)), *rounding(9)))
    y = convolved(y, 9, (*rounding(120, 0.4), Step("add"), *rounding(zero, divisor=0.6)), skip)
    for _ in range(2):
        layer = c.pick(
            basic.Maxpool(c.pick(2, 3), c.pick(1, 2), padding=1, ceil_mode=c.pick(False, True)),
            basic.Concatenate(c.pick(1, 2)),
            basic.Permute([0, 1, 3, 2]),
            basic.Index([[None] * 3, [n // 2, None, 1]] if y.shape[1] == n else ["..."]),
            basic.Pad([(0, 0), (0, 0), (1, 2), (0, 1)]),
        )
        y = c.add(layer, *[y] * (1 + isinstance(layer, basic.Concatenate)))
    convolved(y, zero, c.pick((), rounding(128, 0.1)))


KINDS = integer_dense, integer_convolution, integer_depthwise, bytes_between_layers
