"""All layers check their arguments alike, and still take what release 0.1.0 took."""

import inspect
import pickle

import numpy as np
import pytest

import planer_layers_basic as basic
import planer_layers_detection as detection
from planer_core import LayerError
from support.layer_cases import CASES, noise

BIASED = [
    (basic.Conv2d, {"in_channels": 2, "out_channels": 4, "kernel": 3}),
    (basic.ConvTranspose1d, {"in_channels": 2, "out_channels": 4, "kernel": 3}),
    (basic.Dense, {"in_features": 2, "out_features": 4}),
    (detection.DeformConv2d, {"in_channels": 2, "out_channels": 4, "kernel": 3}),
]
EXAMPLES = {
    **{type(case.layer): case.layer.para() for case in CASES},
    **dict(BIASED),
    detection.YoloBoxes: {"convention": "v5"},
    detection.YoloDecode: {"anchors": [[1, 2]], "classes": 1, "convention": "v5"},
    detection.MultiClassNMS: {},
    detection.RoiAlign: {"output_size": 2},
}
FLAGS = [
    (cls, name)
    for cls in EXAMPLES
    for name, parameter in inspect.signature(cls.__init__).parameters.items()
    if isinstance(parameter.default, bool)
]


@pytest.mark.parametrize(("cls", "name"), FLAGS)
def test_text_is_no_flag(cls, name):
    with pytest.raises(LayerError, match=f"{name} must be true or false, not 'false'"):
        cls(**{**EXAMPLES[cls], name: "false"})


@pytest.mark.parametrize(("cls", "arguments"), BIASED)
@pytest.mark.parametrize("bias", [0, 1, None, np.True_, np.int64(0)], ids=repr)
def test_flags_and_sizes_may_be_any_kind_of_integer(cls, arguments, bias):
    layer = cls(**{name: np.int32(size) for name, size in arguments.items()}, bias=bias)
    assert layer.weight.shape == cls(**arguments).weight.shape
    assert (layer.bias is not None) == bool(bias)


@pytest.mark.parametrize(("cls", "arguments"), BIASED)
@pytest.mark.parametrize("size", [True, 2.5, "2", 0], ids=repr)
def test_a_wrong_size_is_named(cls, arguments, size):
    first = next(iter(arguments))
    with pytest.raises(LayerError, match=f"{first} must be"):
        cls(**{**arguments, first: size})


@pytest.mark.parametrize(("cls", "arguments"), BIASED)
def test_a_layer_saved_with_text_for_a_flag_keeps_its_bias(cls, arguments):
    layer = cls(**arguments)
    layer.bias = noise(4)
    layer._arguments = (), {**arguments, "bias": "false"}  # as the release recorded it
    loaded = pickle.loads(pickle.dumps(layer))
    np.testing.assert_array_equal(loaded.bias, layer.bias)
    assert cls(**loaded.para()).bias.shape == (4,)


def test_a_window_that_would_never_finish_is_refused():
    with pytest.raises(LayerError, match="a window may have"):
        basic.Maxpool(10**30, 2, padding=10**30 // 2)(noise(1, 1, 4, 4))


@pytest.mark.parametrize(
    ("layer", "inputs", "complaint"),
    [
        (basic.Dequantize(1, 4), [np.ones((2, 8), "i1"), 0, noise(2, 3)], "for each 4 values"),
        (basic.Dequantize(), [np.ones((2, 1), "i1"), 0, noise(3)], "larger than its input"),
        (basic.Quantize(), [noise(2), 0.5], "must be an integer"),
        (basic.Unpack([3, 3]), [np.ones(4, "u1")], "do not hold"),
        (basic.DFT(onesided=True), [noise(4, 2)], "real signal"),
        (basic.DFT(), [noise(4, 3)], "last axis"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_inputs_that_do_not_fit_are_named(layer, inputs, complaint):
    with pytest.raises(LayerError, match=complaint):
        layer(inputs)
