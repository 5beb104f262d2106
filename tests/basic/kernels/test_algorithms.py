"""Each convolution algorithm against the portable one, and that against PyTorch."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planer
from planer_layers_basic._engine import products
from planer_layers_basic._kernels.conv import depthwise, im2col, portable, winograd
from planer_layers_basic._kernels.conv.winograd_matrices import POINTS
from planer_layers_basic.fused import FusedConv
from support.accuracy import assert_matches
from support.kernels import Sketch, any_steps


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
    kernel, stride, dilation = (draw(axes(rank, st.integers(1, n))) for n in (5, 3, 2))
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
    layer, shape, _ = data.draw(layers(family))
    sketch, bias = Sketch(data.draw), layer.bias
    cuts = sorted(data.draw(st.sets(st.integers(1, shape[1]), max_size=2)) - {shape[1]})
    parts = [sketch.input((shape[0], int(n), *shape[2:])) for n in np.diff([0, *cuts, shape[1]])]
    vars(layer)["bias"] = None
    fused = FusedConv(layer, sketch.noise(len(bias)), bias, len(parts), tuple(data.draw(any_steps)))

    def choose(geometry, form, steps, winograd, block, threads):
        return kernel(geometry, steps, threads)

    with mock.patch.object(products, "choose", choose if kernel else products.choose):
        sketch.check(sketch.add(fused, *parts))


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
    import torch
    import torch.nn.functional as F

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
