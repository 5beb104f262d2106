"""Every layer against PyTorch, and against the contract that planning and tiling rely on."""

import json
from fractions import Fraction

import numpy as np
import pytest

import planer_layers_basic as basic
from planer_core import Footprint, Graph, LayerError, PlanerError
from planer_core.testing import check_layer
from support.accuracy import assert_matches, error
from support.footprints import as_list, check_footprint, run
from support.layer_cases import CASES, channels_last, noise


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("case", [case for case in CASES if case.reference], ids=str)
def test_matches_pytorch(case):
    expected = case.expected()
    assert_matches(run(case.layer, case.inputs), expected, 1e-5)
    assert_matches(run(case.layer, [channels_last(x) for x in case.inputs]), expected, 1e-5)


@pytest.mark.parametrize("case", {case.layer.name: case for case in CASES[::-1]}.values(), ids=str)
def test_keeps_the_contract(case):
    check_layer(case.layer, *case.inputs)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_arguments_survive_json_and_shapes_are_true(case):
    graphs = {key: item for key, item in case.layer.para().items() if isinstance(item, Graph)}
    plain = json.loads(json.dumps(case.layer.para() | dict.fromkeys(graphs)))
    layer = type(case.layer)(**plain | graphs)
    for name in layer._parameters:
        setattr(layer, name, getattr(case.layer, name))
    inputs = [x.copy() for x in case.inputs]
    for x in inputs:
        x.flags.writeable = False
    results = as_list(run(layer, inputs))
    assert_matches(results, as_list(run(case.layer, case.inputs)), 0)
    claimed = layer.output_shape(*(x.shape for x in inputs))
    if claimed is not None:
        assert (claimed if isinstance(claimed, list) else [claimed]) == [y.shape for y in results]
    assert layer.family != "other"


@pytest.mark.parametrize("case", [case for case in CASES if case.inputs], ids=str)
def test_footprint_is_true(case):
    for axis in range(-case.inputs[0].ndim, 0):
        check_footprint(case.layer, case.inputs, axis)


def test_a_false_footprint_is_noticed():
    class Boastful(basic.Maxpool):
        def footprint(self, axis, *shapes):
            return basic.Maxpool(2).footprint(axis, *shapes)

    with pytest.raises(AssertionError):
        check_footprint(Boastful(3, 2), [noise(1, 2, 9, 9)], -1)


@pytest.mark.parametrize(
    ("layer", "step", "before", "after"),
    [
        (basic.Maxpool(3, 2, 1), 2, 1, 1),
        (basic.UpSample(2), Fraction(1, 2), 0, 0),
        (basic.UpSample(2, "bilinear"), Fraction(1, 2), 1, 1),
        (basic.UpSample(size=[24, 24]), Fraction(1, 2), 0, 0),
        (basic.PixelUnshuffle(2), 2, 0, 1),
        (basic.Pad(2), 1, 2, -2),
        (basic.Index(["...", [1, None, 2]]), 2, -1, 1),
        (basic.Softmax(1), 1, 0, 0),
    ],
    ids=repr,
)
def test_footprint_is_tight(layer, step, before, after):
    footprint = layer.footprint(-1, (1, 4, 12, 12))
    assert (footprint.step, footprint.before, footprint.after) == (step, before, after)


@pytest.mark.parametrize(
    "layer",
    [
        basic.GELU(),
        basic.Unary("exp"),
        basic.Softmax(1),
        basic.BatchNorm(16),
        basic.GroupNorm(2, 16),
        basic.Maxpool(3, 2, 1),
        basic.Avgpool(2),
        basic.AdaptivePool(5),
        basic.UpSample(2, "bilinear"),
        basic.UpSample(2),
        basic.Pad(1),
        basic.Pad(1, "reflect"),
        basic.PixelShuffle(2),
        basic.PixelUnshuffle(2),
        basic.ChannelShuffle(2),
        basic.Roll(1, 2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("shape", [(1, 16, 6, 8), (2, 16, 66, 64)])
def test_channels_stay_last_in_memory(layer, shape):
    y = layer.forward(channels_last(noise(*shape)))
    assert np.moveaxis(y, 1, -1).flags.c_contiguous
    assert_matches(y, layer.forward(noise(*shape)), 1e-5)


def test_gelu_and_erf_are_accurate_to_their_type():
    import torch

    x = torch.linspace(-12, 12, 50_001, dtype=torch.float64).float().double()
    for layer, exact in (basic.GELU(), torch.nn.GELU()(x)), (basic.Unary("erf"), x.erf()):
        scale = np.maximum(np.abs(exact.numpy()), 1)
        assert (np.abs(layer(x.float().numpy()) - exact.numpy()) / scale).max() < 4e-7
        assert (np.abs(layer(x.numpy()) - exact.numpy()) / scale).max() < 1e-13


def test_gelu_keeps_the_digits_of_its_negative_tail():
    import torch

    x = torch.linspace(-8, -2, 6001)
    exact = x.double() * torch.special.ndtr(x.double())
    np.testing.assert_allclose(basic.GELU()(x.numpy()), exact, rtol=3e-4, atol=5e-8)


def test_small_probabilities_keep_their_digits():
    x = np.float32([-80, -30, -10])
    np.testing.assert_allclose(basic.Sigmoid()(x), 1 / (1 + np.exp(-x.astype(float))), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2, 700, 700), (1, 2, 500_000)])
def test_long_sums_keep_their_digits(shape):
    x = channels_last(np.full(shape, 0.1, np.float32))
    assert error(basic.GlobalPool()(x).ravel(), np.full(2, 0.1)) < 2e-5


def keeps_samples_apart(case):
    shapes = [x.shape for x in case.inputs]
    return (
        [len(shape) for shape in shapes] == [4]
        and case.layer.footprint(-4, *shapes) == Footprint()
        and not isinstance(case.layer, basic.Reshape)
    )


@pytest.mark.parametrize("case", list(filter(keeps_samples_apart, CASES)), ids=str)
def test_an_empty_batch_passes(case):
    expected = [y[..., :0, :, :, :] for y in as_list(run(case.layer, case.inputs))]
    assert_matches(as_list(run(case.layer, [case.inputs[0][:0]])), expected)


def test_attention_in_runs_of_queries(monkeypatch):
    monkeypatch.setattr("planer_layers_basic._layers.nn.products._MOST_SCORES", 400)
    for case in CASES:
        if isinstance(case.layer, basic.Attention):
            assert_matches(run(case.layer, case.inputs), case.expected())


@pytest.mark.parametrize("case", [c for c in CASES if c.inputs and c.inputs[0].ndim == 4], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_floats_keep_their_type(case, dtype):
    inputs = [x.astype(dtype) if x.dtype == np.float32 else x for x in case.inputs]
    usual = as_list(run(case.layer, case.inputs))
    for ours, theirs in zip(as_list(run(case.layer, inputs)), usual, strict=True):
        assert ours.dtype == (dtype if theirs.dtype == np.float32 else theirs.dtype)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LeakyReLU", ["steep"]),
        ("GELU", ["fast"]),
        ("Unary", ["eval"]),
        ("Unary", [["exp"]]),
        ("Cast", ["object"]),
        ("Maxpool", [0]),
        ("Maxpool", [2.5]),
        ("Maxpool", [2, 2, -1]),
        ("Maxpool", [2, 2, [[1, 2, 3]]]),
        ("GroupNorm", [3, 4]),
        ("BatchNorm", [-1]),
        ("UpSample", []),
        ("UpSample", [0]),
        ("UpSample", [2, "smooth"]),
        ("Reshape", [[-1, -1]]),
        ("Index", [[[0, 1, 0]]]),
        ("Index", [["...", "..."]]),
        ("Index", [["x"]]),
        ("Einsum", ["i+j"]),
        ("Split", []),
        ("Arange", [0, 1, 0]),
    ],
)
def test_bad_arguments_are_refused(name, arguments):
    with pytest.raises(LayerError):
        getattr(basic, name)(*arguments)


@pytest.mark.parametrize(
    ("layer", "inputs", "complaint"),
    [
        (basic.BatchNorm(3), [noise(2, 1, 4)], "3 channels"),
        (basic.PReLU(3), [noise(2, 1, 4)], "3 channels"),
        (basic.LayerNorm(3), [noise(2, 1)], "last axes"),
        (basic.Maxpool(5), [noise(1, 1, 4, 4)], "does not fit"),
        (basic.Maxpool(2), [noise(4, 4)], "at least 3 axes"),
        (basic.Reshape([5, -1]), [noise(4, 4)], "do not fill"),
        (basic.Split(2, count=2), [noise(6)], "2 pieces"),
        (basic.Index([4]), [noise(4)], "out of range"),
        (basic.Gather(), [noise(4), np.array([4])], "out of range"),
        (basic.Embedding(4, 2), [noise(4)], "must be integers"),
        (basic.Div("floor"), [np.array([1]), np.array([0])], "by zero"),
        (basic.Sub(), [noise(2)] * 3, "takes 2 inputs"),
        (basic.Require("too small"), [np.array([True, False])], "too small"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_input_is_refused(layer, inputs, complaint):
    with pytest.raises(PlanerError, match=complaint):
        layer(inputs)
