"""The kernel of each layer that can run in a chain, against the layer's own forward."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planer
from planer_core import Value
from planer_layers_basic import fused
from planer_layers_basic.fused import Step
from support.kernels import Sketch, any_steps

sketches = st.builds(lambda data: Sketch(data.draw), st.data())
widths = st.sampled_from([1, 2, 5, 16, 70, 130])


def sizes(sketch, least=1, most=3, largest=9):
    return sketch.draw(st.lists(st.integers(1, largest), min_size=least, max_size=most))


def image(sketch, channels):
    return sketch.input([sketch.draw(st.integers(1, 4)), channels, *sizes(sketch, largest=13)])


def steps(sketch):
    return tuple(sketch.draw(any_steps))


def affine(sketch, count):
    return [sketch.noise(count) if sketch.draw(st.booleans()) else None for _ in range(2)]


def dense(sketch, depth, counts, own_steps):
    weights = tuple(sketch.noise(count, depth, spread=depth**-0.5) for count in counts)
    return fused.FusedDense(weights, *affine(sketch, sum(counts)), own_steps)


def conv(sketch, channels, filters, kernel, rank, groups=1):
    cls = getattr(planer, f"Conv{rank}d")
    layer = cls(channels, filters, kernel, groups=groups, bias=False)
    layer.weight = sketch.noise(*layer.weight.shape, spread=layer.weight[0].size ** -0.5)
    return fused.FusedConv(layer, *affine(sketch, filters), 1, steps(sketch))


@settings(max_examples=80)
@given(sketches, widths, st.lists(widths, min_size=1, max_size=3))
def test_dense(sketch, depth, counts):
    x = sketch.input([*sizes(sketch, least=0), depth])
    sketch.check(sketch.add(dense(sketch, depth, counts, steps(sketch)), x))


@settings(max_examples=80)
@given(sketches, st.lists(widths, max_size=3))
def test_elementwise_runs_and_batch_norm(sketch, parts):
    if parts:
        batch, *rest = sizes(sketch, 2, 4)
        inputs = [sketch.input([batch, channels, *rest]) for channels in parts]
        scale, bias = sketch.noise(2, sum(parts))
        layer = fused.FusedElementwise(scale, bias, len(parts), steps(sketch))
    else:
        inputs = [sketch.input(sizes(sketch, 1, 4, largest=24))]
        layer = fused.FusedElementwise(steps=steps(sketch))
    sketch.check(sketch.add(layer, *inputs))


@settings(max_examples=10)
@given(sketches, st.sampled_from(["exp", "log", "sqrt", "rsqrt", "square"]))
def test_steps_for_positive_values(sketch, op):
    positive = Step("abs"), Step("add", (0.5,))
    x, y = (
        sketch.add(fused.FusedElementwise(steps=positive), sketch.input((3, 50))) for _ in range(2)
    )
    layer = fused.FusedElementwise(steps=(Step("rdiv", (2,)), Step(op)))
    sketch.check(sketch.add(layer, x), sketch.add(fused.FusedElementwise(steps=(Step(op),)), y))


@settings(max_examples=120)
@given(sketches, st.sampled_from([2, 6, 70]), st.integers(1, 2), st.booleans())
def test_norms(sketch, width, parts, learned):
    layer, axis = sketch.draw(
        st.sampled_from(
            [
                *((planer.LayerNorm(width, 0.01, learned), axis) for axis in (1, -1)),
                (planer.LayerNorm(width, 0.01, bias=False), -1),
                *((planer.RMSNorm(width, 0.01, learned), axis) for axis in (1, -1)),
                (planer.GroupNorm(2, width, 0.01, learned), 1),
                (planer.InstanceNorm(width, 0.01, learned), 1),
            ]
        )
    )
    for name in layer._parameters:
        setattr(layer, name, sketch.noise(width))
    shape = sizes(sketch, least=2 * (axis == 1))
    shape.insert(1 if axis == 1 else len(shape), width)
    inputs = [sketch.input(shape) for _ in range(parts)]
    sketch.check(sketch.add(fused.FusedNorm(layer, axis, parts, steps(sketch)), *inputs))


@settings(max_examples=50)
@given(sketches, widths, widths)
def test_gates(sketch, channels, squeezed):
    squeeze = dense(sketch, channels, [squeezed], (Step("silu", (1.0,)),))
    excite = dense(sketch, squeezed, [channels], (Step("hard_sigmoid", (0.2, 0.5)),))
    gate = fused.FusedGate(squeeze, excite, steps(sketch))
    sketch.check(sketch.add(gate, image(sketch, channels)))


@settings(max_examples=150)
@given(sketches, st.sampled_from([(1, 1), (3, 3), (4, 2), (3, 1)]), st.booleans(), st.booleans())
def test_attention(sketch, heads, causal, merged):
    lead, (queries, keys, size, wide) = sizes(sketch, 0, 2, 3), sizes(sketch, 4, 4, 12)
    counts, widths = (*heads, heads[1]), (size, size, wide)
    ends = np.cumsum([0, *np.multiply(counts, widths)]).tolist()
    options = {"heads": heads, "columns": tuple(itertools.pairwise(ends))}
    if merged:
        inputs, keys = [sketch.input([*lead, queries, ends[-1]])] * 3, queries
    elif sketch.draw(st.booleans()):
        inputs = [sketch.input([*lead, length, ends[-1]]) for length in (queries, keys, keys)]
    else:
        shapes = zip(counts, (queries, keys, keys), widths, strict=True)
        inputs, options = [sketch.input([*lead, *shape]) for shape in shapes], {}
    full = [*lead, heads[0], queries, keys]
    shape = sketch.draw(st.sampled_from([full, full[-2:], [*lead, 1, 1, keys], [queries, 1]]))
    allowed = sketch.rng.random(shape) < 0.7
    masks = [allowed, np.where(allowed, 0, -np.inf).astype("float32"), sketch.noise(*shape)]
    inputs += sketch.draw(st.sampled_from([[], *([Value(constant=mask)] for mask in masks)]))
    scale = sketch.draw(st.sampled_from([0.3, 9]))  # 9 overflows unless the maximum is subtracted
    layer = fused.FusedAttention(scale, causal, parts=len(inputs), **options)
    sketch.check(sketch.add(layer, *inputs), one_chain=False)


@settings(max_examples=40)
@given(sketches, st.sampled_from([(1, 0), (40, 0), (1, -200), (1, 200)]))
def test_softmax(sketch, scale_and_shift):
    x = sketch.input(sizes(sketch, 1, 4))
    moved = tuple(map(Step, ("mul", "add"), [(n,) for n in scale_and_shift]))
    softmax = planer.Softmax(sketch.draw(st.integers(-len(x.shape), len(x.shape) - 1)))
    sketch.check(sketch.add(softmax, sketch.add(fused.FusedElementwise(steps=moved), x)))


@settings(max_examples=40)
@given(sketches, st.integers(1, 4), st.integers(2, 5))
def test_shuffles(sketch, groups, each):
    def pieces():
        cuts = sketch.draw(st.sets(st.integers(1, groups * each - 1), max_size=2))
        return tuple(np.diff([0, *sorted(cuts), groups * each]).tolist())

    batch, *rest = sizes(sketch, 2, 3)
    parts = [sketch.input([batch, channels, *rest]) for channels in pieces()]
    found = sketch.add(fused.FusedShuffle(groups, pieces(), len(parts)), *parts)
    sketch.check(*found if isinstance(found, list) else [found])


@settings(max_examples=120)
@given(sketches, st.sampled_from([1, 3, 40]), st.sampled_from(["max", "average", "resize"]))
def test_pooling_and_resizing(sketch, channels, kind):
    x, flag = image(sketch, channels), sketch.draw(st.booleans())
    rank = len(x.shape) - 2
    kernel, stride, dilation = (sizes(sketch, rank, rank, n) for n in (4, 3, 2))
    padding = (np.array([sizes(sketch, 2, 2, n) for n in kernel]) - 1).tolist()
    if kind == "max":
        layer = planer.Maxpool(kernel, stride, padding, dilation, flag)
    elif kind == "average":
        counting = sketch.draw(st.sampled_from([(True, None), (False, None), (True, 3)]))
        layer = planer.Avgpool(kernel, stride, padding, 1, flag, *counting)
    else:
        mode = sketch.draw(st.sampled_from(["nearest", "linear", "cubic", "area"]))
        corners = mode in ("linear", "cubic") and flag
        layer = planer.UpSample(
            mode=mode, size=sizes(sketch, rank, rank, 17), align_corners=corners
        )
    try:
        y = sketch.add(layer, x)
    except planer.PlanerError:
        assume(False)
    sketch.check(y, sketch.add(planer.GlobalPool(), x))


def any_layer(sketch, x):
    """Adds a layer that suits `x`, and returns its result."""
    draw, shape, rank = sketch.draw, x.shape, len(x.shape)
    kinds = "dense steps norm permute reshape index split concat" + " conv conv" * (2 < rank < 6)
    kind, axis = draw(st.sampled_from(kinds.split())), draw(st.integers(-rank, rank - 1))
    if kind == "conv":
        kernel, groups = draw(st.sampled_from([(1, 1), (3, 1), (3, shape[1])]))
        filters = groups if groups > 1 else draw(st.sampled_from([4, 6]))
        return sketch.add(conv(sketch, shape[1], filters, kernel, rank - 2, groups), x)
    if kind == "concat":
        return sketch.add(
            planer.Concatenate(axis), x, draw(st.sampled_from([x, sketch.input(shape)]))
        )
    if kind == "split":
        half = shape[axis] // 2
        pieces = sketch.add(planer.Split([half, shape[axis] - half], axis), x) if half else [x]
        return draw(st.sampled_from(pieces))
    divisor = draw(st.sampled_from([n for n in (1, 2, 3, 4) if math.prod(shape) % n == 0]))
    shapes = [divisor, -1], [-1, 1, divisor], [*shape[:2], -1], [-1, *shape[2:]], [shape[0], -1]
    entry = draw(st.sampled_from([[0, 9, 2], [-2, None, None], None, *[-1, 0] * (rank > 1)]))
    layers = {
        "dense": lambda: dense(sketch, shape[-1], [6], steps(sketch)),
        "steps": lambda: fused.FusedElementwise(steps=steps(sketch)),
        "norm": lambda: fused.FusedNorm(planer.LayerNorm(None, 0.1, affine=False), -1),
        "permute": lambda: planer.Permute(draw(st.permutations(range(rank)))),
        "reshape": lambda: planer.Reshape(draw(st.sampled_from(shapes))),
        "index": lambda: planer.Index([*[[None] * 3] * (axis % rank), entry]),
    }
    return sketch.add(layers[kind](), x)


@pytest.mark.slow
@settings(max_examples=250)
@given(sketches, st.integers(2, 8))
def test_any_series_in_any_layout(sketch, count):
    """Views, copies and shares that several kernels share."""
    values = [sketch.input([sketch.draw(st.integers(1, 3)), 4, *sizes(sketch, largest=6)])]
    for _ in range(count):
        values.append(any_layer(sketch, sketch.draw(st.sampled_from(values[-2:]))))
    sketch.check(*values[-2:], sketch.draw(st.sampled_from(values)))
