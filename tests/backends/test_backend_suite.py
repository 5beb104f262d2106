"""Every layer kind and the reference networks give on a device what they give on NumPy."""

import functools

import numpy as np
import pytest

import planer
import planer_layers_basic as basic
import planer_layers_detection as detection
import reference_models
from planer_core import Builder, Layer, Value
from support.accuracy import NETWORK, assert_matches
from support.footprints import as_list, run
from support.layer_cases import CASES, IMAGE, SIGNAL, VOLUME, case, noise


def linear_cases():
    for layer, shape in [
        (basic.Dense(11, 4), SIGNAL),
        (basic.Conv1d(3, 4, 3, 2), SIGNAL),
        (basic.Conv2d(4, 6, 3), IMAGE),
        (basic.Conv2d(4, 6, 3, dilation=2), (1, 4, 40, 7)),
        (basic.Conv2d(4, 6, 1, bias=False), IMAGE),
        (basic.Conv2d(4, 4, 3, 2, groups=4), IMAGE),
        (basic.Conv2d(4, 6, [2, 3], padding=[[0, 2], 1], dilation=2, groups=2), IMAGE),
        (basic.Conv3d(2, 3, 3), VOLUME),
        (basic.ConvTranspose1d(3, 2, 4, 2, padding=1), SIGNAL),
        (basic.ConvTranspose2d(4, 6, 3, 2, padding=1, output_padding=1, groups=2), IMAGE),
        (basic.ConvTranspose3d(2, 3, 2, 2), VOLUME),
    ]:
        yield case(layer, None, shape)


def detection_cases():
    corner = abs(noise(40, 2)) * 2
    boxes = np.hstack([corner, corner + abs(noise(40, 2, seed=1)) + 2])
    anchors, head = [[10, 13], [16, 30]], (2, 14, 3, 4)
    for layer, *inputs in [
        (detection.YoloDecode(anchors, 2, 8), head),
        (detection.YoloDecode(anchors, 2, convention="v5", order="cell"), head, (2, 3, 24, 32)),
        (detection.YoloBoxes(), (2, 6, 7), (6, 2), np.float32(8), (2,)),
        (detection.AnchorFreeDecode(2, 8, bins=3), head),
        (detection.NMS(0.3), boxes, (40,)),
        (detection.MultiClassNMS(0.3, 0.0), boxes[None], (1, 2, 40)),
        (detection.RoiAlign(2), IMAGE, boxes[:4], np.array([0, 1, 1, 0])),
        (detection.RoiAlign(2, mode="max"), IMAGE, boxes[:4], np.array([0, 1, 1, 0])),
        (detection.DeformConv2d(4, 6, 3, padding=1), IMAGE, (2, 18, 9, 12), (2, 9, 9, 12)),
        (detection.SpaceToDepth(3), IMAGE),
    ]:
        yield case(layer, None, *inputs)


ALL_CASES = [*CASES, *linear_cases(), *detection_cases()]


def test_every_kind_has_a_case():
    exported = [
        getattr(package, name) for package in (basic, detection) for name in package.__all__
    ]
    kinds = {item for item in exported if isinstance(item, type) and issubclass(item, Layer)}
    assert kinds - {type(each.layer) for each in ALL_CASES} == {basic.Random}


def test_random_numbers_are_those_of_the_host(xp):
    x = noise(*SIGNAL)
    assert_matches(xp.asnumpy(basic.Random(seed=1)(xp.asarray(x))), basic.Random(seed=1)(x), 0)


def net_of(layer, inputs, results):
    """A net of one layer. An input is passed through, so that every net has both ends."""
    builder = Builder()
    values = [Value(f"x{k}", dtype=x.dtype) for k, x in enumerate([*inputs, np.float32(0)])]
    outputs = as_list(builder.add(layer, *values[:-1], outputs=results))
    return planer.Net.from_graph(builder.graph(values, (*outputs, values[-1])))


@pytest.mark.parametrize("each", ALL_CASES, ids=str)
def test_layer(xp, each):
    expected = as_list(run(each.layer, each.inputs))
    given = [xp.asarray(x) for x in [*each.inputs, np.zeros((), np.float32)]]
    *results, _ = net_of(each.layer, each.inputs, len(expected))(*given)
    assert all(type(y) is type(given[0]) for y in results)
    assert_matches([xp.asnumpy(y) for y in results], expected)
    assert_matches([xp.asnumpy(x) for x in given[:-1]], each.inputs, 0)


@pytest.mark.parametrize(
    "each", [c for c in ALL_CASES if c.inputs and c.inputs[0].ndim > 2], ids=str
)
def test_layer_on_strided_input(xp, each):
    """Called directly, as in a net built by hand, on what an earlier layer may leave."""
    first = xp.moveaxis(xp.asarray(np.moveaxis(each.inputs[0], 1, -1).copy()), -1, 1)
    results = each.layer([first, *map(xp.asarray, each.inputs[1:])])
    expected = as_list(run(each.layer, each.inputs))
    assert_matches([xp.asnumpy(y) for y in as_list(results)], expected)


@pytest.mark.parametrize(
    ("layer", "second", "complaint"),
    [
        (basic.Gather(), [1, 4], "out of range"),
        (basic.GatherElements(), [-5], "out of range"),
        (basic.ArrayIndex(), [4], "out of range"),
        (basic.Mod(), [0], "by zero"),
    ],
)
def test_what_a_device_would_let_pass_is_refused(xp, layer, second, complaint):
    with pytest.raises(planer.PlanerError, match=complaint):
        layer(xp.arange(4), xp.asarray(np.array(second)))


@pytest.mark.parametrize("rounding", ["floor", "trunc"])
@pytest.mark.parametrize("kind", [basic.Div, basic.Mod])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint64"])
def test_division_gives_numpys_very_values(xp, dtype, kind, rounding):
    if dtype.startswith("float"):
        sizes = np.array([0, 0.1, 0.3, 1, 6, 7.5, 1e-20, 1e20, np.inf, np.nan], dtype)
    else:
        sizes = np.array([1, 2, 3, 7, np.iinfo(dtype).max - 1, np.iinfo(dtype).max], dtype)
    a, b = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    with np.errstate(all="ignore"):
        expected, found = kind(rounding)(a, b), kind(rounding)(xp.asarray(a), xp.asarray(b))
    np.testing.assert_array_equal(xp.asnumpy(found), expected)
    assert found.dtype == expected.dtype


@pytest.mark.parametrize("budget", [1000, 10_000, 1 << 26])
@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "options"),
    [
        ((2, 4, 70, 7), 6, 3, {"padding": 1}),
        ((2, 4, 70, 7), 12, 3, {"padding": 1}),
        ((2, 4, 70, 7), 4, [3, 2], {"padding": 0, "dilation": 2, "groups": 2, "stride": [1, 2]}),
        ((1, 3, 90), 3, 5, {"padding": 2, "groups": 3}),
        ((1, 2, 20, 4, 5), 3, 2, {"padding": 1}),
    ],
)
def test_convolution_in_bands(xp, monkeypatch, budget, shape, filters, kernel, options):
    import torch

    monkeypatch.setattr("planer_layers_basic._kernels.conv.portable._PATCH_VALUES", budget)
    rank = len(shape) - 2
    layer = getattr(basic, f"Conv{rank}d")(shape[1], filters, kernel, **options)
    each = case(layer, functools.partial(getattr(torch, f"conv{rank}d"), **options), shape)
    assert_matches(xp.asnumpy(layer(xp.asarray(each.inputs[0]))), each.expected())


@functools.lru_cache(maxsize=1)
def small_network(name):
    """The converted network, a small input and PyTorch's result."""
    import torch

    make, (_, channels, *_) = reference_models.MODELS[name]
    side = {"esrgan": 8, "hed": 32, "unet": 32}.get(name, 64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(reference_models.MODELS, name, (make, (2, channels, side, side)))
        model, x = reference_models.build(name)
    with torch.no_grad():
        return planer.torch2planer(model, None, x, verify=False), x.numpy(), model(x)


@pytest.mark.slow
@pytest.mark.parametrize("name", reference_models.MODELS)
def test_network(xp, name):
    net, x, expected = small_network(name)
    with planer.use_backend(xp):
        assert_matches(net(x), expected, NETWORK)
