"""Each convolution algorithm against the portable one, and that against PyTorch."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planer
from planer_layers_basic._kernels.conv import convolution, depthwise, im2col, portable, winograd
from planer_layers_basic._kernels.conv.convolution import Weights, prepare
from planer_layers_basic._kernels.conv.winograd_matrices import POINTS
from planer_layers_basic._kernels.ops import product
from planer_layers_basic._kernels.ops.pixelwise import channels_last
from planer_layers_basic._kernels.ops.steps import Step
from planer_layers_basic._kernels.runtime import blas, memory
from planer_layers_basic._kernels.runtime.schedule import Launch, Schedule
from support.accuracy import assert_matches

STEPS = {
    Step("clip", low=0.0): lambda y, other: np.maximum(y, 0),
    Step("clip", low=-1.0, high=2.0): lambda y, other: np.clip(y, -1, 2),
    Step("leaky", factor=0.1): lambda y, other: np.where(y > 0, y, y * 0.1),
    Step("scale", factor=0.7): lambda y, other: y * 0.7,
    Step("add"): lambda y, other: y + other,
    Step("silu"): lambda y, other: y / (1 + np.exp(-y)),
    Step("gelu"): lambda y, other: F.gelu(torch.tensor(y)).numpy(),
    Step("apply", function=np.tanh): lambda y, other: np.tanh(y),
}


def axes(rank, elements):
    return st.lists(elements, min_size=rank, max_size=rank)


@st.composite
def layers(draw, family):
    rank = draw(st.integers(2 if family == "winograd" else 1, 3))
    widths = st.sampled_from([1, 2, 3, 5, 16, 33, 130][: 9 - rank])
    groups = 1 if family == "winograd" else draw(st.sampled_from([1, 1, 2, 3]))
    channels = draw(widths) * groups, draw(widths) * groups
    if family == "depthwise":
        groups = draw(st.sampled_from([2, 3, 16, 100, 200]))
        channels = groups, groups
    kernel, stride, dilation = (draw(axes(rank, st.integers(1, n))) for n in (4, 3, 2))
    if family == "winograd":
        kernel[-2:], stride = (3, 3), 1
        dilation[-2:] = grids = draw(st.sampled_from([(1, 1), (1, 1), (2, 3)][: 5 - rank]))
    ends = st.integers(-1 if family == "transposed" else 0, 2 if family == "winograd" else 4)
    options = {"padding": draw(axes(rank, st.tuples(ends, ends))), "dilation": dilation}
    if family == "winograd":
        options["padding"][-2:] = (np.array(options["padding"][-2:]) * np.c_[list(grids)]).tolist()
    if family == "transposed":
        options["output_padding"] = draw(axes(rank, st.integers(0, 2)))
    cls = getattr(planer, f"Conv{'Transpose' * (family == 'transposed')}{rank}d")
    layer = cls(*channels, kernel, stride, groups=groups, **options)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    layer.weight = rng.normal(0, layer.weight[0].size ** -0.5, layer.weight.shape)
    layer.bias = rng.normal(size=channels[1])
    sizes = draw(axes(rank, st.integers(1, (60, 33, 9)[rank - 1])))
    if family == "winograd":
        sizes[-2:] = [-(-size // step) * step for size, step in zip(sizes[-2:], grids, strict=True)]
    shape = (draw(st.integers(1, 3)), channels[0], *sizes)
    try:
        layer.output_shape(shape)
    except planer.InputError:
        assume(False)
    return layer, shape, rng


def check_kernel(data, family, kernel=None):
    """Direct, recorded and replayed runs, with bands small enough to have seams everywhere."""
    layer, shape, rng = data.draw(layers(family))
    cuts = sorted(data.draw(st.sets(st.integers(1, shape[1]), max_size=2)) - {shape[1]})
    steps = tuple(data.draw(st.lists(st.sampled_from(list(STEPS)), max_size=3)))
    parts = tuple(int(n) for n in np.diff([0, *cuts, shape[1]]))
    geometry = layer._geometry(shape)._replace(parts=parts)
    band = data.draw(st.sampled_from([300, 5000, 100_000]))
    changes = [
        *((module, "_BAND", band) for module in (im2col, depthwise, winograd)),
        *((module, "_WORTH_A_THREAD", 0) for module in (im2col, depthwise)),
        (im2col, "_FEWEST_PIXELS", 7),
        (winograd, "_FEWEST_TILES", 2),
        (winograd, "_ROUND", 3 * band),
        (winograd, "_MANY_TILES", data.draw(st.sampled_from([0, 10**9]))),
        (product, "_SMALL", 100 * band),
        (product, "_DEEPEST", data.draw(st.sampled_from([64, 1024]))),
        (blas, "favours_small_products", mock.Mock(return_value=data.draw(st.booleans()))),
        (convolution, "_kernels", {}),
    ]
    if kernel is not None:
        changes.append((convolution, "choose", lambda g, _, s, now, __: kernel(g, s, now.threads)))
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        stack.callback(planer.configure, **planer.configure(threads=data.draw(st.integers(1, 3))))
        form = "transposed" if family == "transposed" else "ordinary"
        chosen, packed = prepare(geometry, form, Weights(layer.weight, layer.bias), steps)
        for _ in range(3):
            x = rng.normal(size=shape).astype("float32")
            expected, residuals = layer.forward(x.astype("float64")), []
            for step in steps:
                other = rng.normal(size=expected.shape).astype("float32")
                residuals += [other] * (step.kind == "add")
                expected = STEPS[step](expected, other)
            inputs = [channels_last(a) for a in (*np.split(x, cuts, axis=1), *residuals)]
            schedule = Schedule(
                [Launch(chosen, range(len(inputs)), packed)], len(inputs), [len(inputs)]
            )
            y = memory.channels_first(schedule(inputs)[0])
            assert_matches(y, expected.astype("float32"))


@settings(max_examples=120)
@given(st.data())
def test_im2col(data):
    check_kernel(data, "any", im2col.Im2col)


@pytest.mark.parametrize("m", POINTS)
@pytest.mark.parametrize("kernel", [winograd.Light, winograd.Heavy])
@settings(max_examples=25)
@given(st.data())
def test_winograd(m, kernel, data):
    check_kernel(data, "winograd", lambda *common: kernel(*common, m))


@settings(max_examples=120)
@given(st.data())
def test_depthwise(data):
    check_kernel(data, "depthwise", depthwise.Depthwise)


@settings(max_examples=80)
@given(st.data())
def test_transposed(data):
    check_kernel(data, "transposed")


@settings(max_examples=120)
@given(st.sampled_from(["any", "transposed"]).flatmap(layers), st.sampled_from([2000, 1 << 26]))
def test_the_portable_kernel_matches_pytorch(case, band):
    layer, shape, rng = case
    x, rank = rng.normal(size=shape), len(shape) - 2
    tensor, weight, bias = (
        torch.tensor(a.astype(np.float64)) for a in (x, layer.weight, layer.bias)
    )
    options = {"stride": layer.stride, "dilation": layer.dilation, "groups": layer.groups}
    if layer._transposed:
        full = getattr(F, f"conv_transpose{rank}d")(tensor, weight, **options)
        ends = zip(layer.padding[::-1], layer.output_padding[::-1], strict=True)
        crops = [n for (before, after), more in ends for n in (-before - 9, more - after - 9)]
        expected = F.pad(F.pad(full, [9] * 2 * rank), crops) + bias.reshape(-1, *[1] * rank)
    else:
        padded = F.pad(tensor, [n for ends in layer.padding[::-1] for n in ends])
        expected = getattr(F, f"conv{rank}d")(padded, weight, bias, **options)
    with mock.patch.object(portable, "_PATCH_VALUES", band):
        assert_matches(layer(x), expected, 1e-12)
