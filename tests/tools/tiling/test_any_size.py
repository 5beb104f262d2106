"""Padding to the stride, stated windows, and several inputs and outputs."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer as p
from planer_core import Graph, Node, Value
from support.accuracy import assert_matches
from support.models.tiling_models import (
    Branching,
    assert_tiles_exactly,
    blended,
    chain,
    noise,
    seeded,
)


class Skipping(p.Net):
    """A U-Net that takes only multiples of its stride, with outputs of three scales."""

    def __init__(self, stride):
        self.pool, self.conv = p.Avgpool(stride), p.Conv2d(1, 1, 3, 1)
        self.up, self.larger = p.UpSample(stride), p.UpSample(2)
        seeded(self)

    def forward(self, x):
        coarse = self.conv(self.pool(x))
        y = x + self.up(coarse)
        return y, coarse, self.larger(y)


def padded(x, height, width, mode="reflect"):
    return np.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % height), (0, -x.shape[3] % width)], mode)


@settings(max_examples=40)
@given(
    st.sampled_from([(2, 2), (8, 8), (1, 4), (3, 6), (14, 14)]),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from([16, 40, 512]),
    st.sampled_from(["reflect", "symmetric", "edge", "constant"]),
)
def test_sides_are_padded_to_the_stride_and_cropped(stride, size, tile, mode):
    net, x, (height, width) = Skipping(stride), noise(2, 1, *size), size
    y, coarse, larger = net(padded(x, *stride, mode))
    expected = y[..., :height, :width], coarse, larger[..., : 2 * height, : 2 * width]
    assert_tiles_exactly(net, x, tile, expected, pad=mode)


@pytest.mark.parametrize(
    ("stride", "advice"), [(16, "16: pad 70x90 to 80x96"), ((1, 4), "1x4: pad 70x90 to 70x92")]
)
def test_a_bare_calls_error_names_the_multiple(stride, advice):
    for net in (by_hand := Skipping(stride)), p.Net.from_graph(by_hand.graph):
        with pytest.raises(ValueError, match=f"multiples of {advice}"):
            net(noise(1, 1, 70, 90))
        with pytest.raises(p.LayerError) as caught:
            net(noise(1, 2, 70, 90))
        assert "multiples" not in str(caught.value)


def test_the_recipes_padding_holds_unless_the_call_states_its_own():
    net, x = chain(p.Conv2d(1, 1, 3, 1)), noise(1, 1, 21, 30)
    net.meta["recipe"] = {"sizing": {"step": 8, "minimum": 25, "pad": "edge"}}
    longer = np.pad(x, [(0, 0), (0, 0), (0, 4), (0, 3)], "edge")
    assert_tiles_exactly(net, x, 16, net(longer)[..., :21, :30])
    assert_tiles_exactly(net, x, 16, net(padded(x, 2, 2))[..., :21, :], step=2, pad="reflect")


def test_blended_tiles_are_padded_too():
    net, x = (
        chain(
            p.PixelUnshuffle(4), p.Pad(0, "wrap"), p.Flip([1]), p.Roll([0], [2]), p.PixelShuffle(4)
        ),
        noise(1, 1, 61, 50),
    )
    assert_matches(blended(net, x, 16, 4), net(padded(x, 4, 4))[..., :61, :50])


class Recording(p.Layer):
    def forward(self, x):
        self.shapes.add(x.shape)
        return x + 1

    def output_shape(self, *shapes):
        return shapes[0]


@settings(max_examples=30)
@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 11))
def test_the_net_sees_exactly_the_window(height, width, overlap):
    (layer := Recording()).shapes, x = set(), noise(1, 1, height, width)
    y = p.run_tiled(chain(layer, p.UpSample(2)), x, window=(12, 20), overlap=overlap)
    assert_matches(y, (x + 1).repeat(2, 2).repeat(2, 3))
    assert layer.shapes == {(1, 1, 12, 20)}


@pytest.mark.parametrize("shape", [None, (1, 1, 16, 16)])
def test_windows_of_a_net_that_trims_and_shrinks(shape):
    layers, x = (p.Conv2d(1, 2, 5, 1, padding=0), p.Avgpool(2)), noise(3, 1, 40, 52)
    assert_matches(p.run_tiled(chain(*layers, shape=shape), x, window=16), chain(*layers)(x))


def test_a_net_that_only_its_layers_lock_is_tiled_at_its_size():
    net = chain(p.Reshape([1, 1, 1024]), p.Reshape([1, 1, 32, 32]), p.Tanh())
    x = noise(1, 1, 70, 90)
    assert_matches(blended(net, x, 24, 4), np.tanh(x))
    with pytest.raises(p.UnsupportedError, match=r"only inputs of shape \(1, 1, 32, 32\)"):
        p.run_tiled(net, x)


def test_the_disagreement_of_blended_tiles_is_measured():
    net, x = chain(p.InstanceNorm(1, affine=False)), noise(1, 1, 8, 56)
    x[..., :16] *= 30
    left, right = net(x[..., :36]), net(x[..., 20:])
    worst = np.abs(left[..., 24:32] - right[..., 4:12]).max() / max(
        abs(left).max(), abs(right).max()
    )
    with pytest.warns(UserWarning, match=re.escape(f"differ by up to {worst:.1%} of the largest")):
        p.run_tiled(net, x, window=(8, 36), overlap=16)
    with pytest.warns(UserWarning, match="overlap too little to measure"):
        p.run_tiled(net, x, 16, margin=0)
    with pytest.warns(UserWarning, match=r"[1-9]\d*\.\d% of their labels differ"):
        p.run_tiled(
            chain(p.InstanceNorm(2), p.ArgMax(1)), np.hstack([x, x[..., ::-1]]), 16, margin=8
        )


def test_selected_outputs():
    net, x = Branching(), noise(1, 2, 40, 48)
    whole = net(x)
    assert_tiles_exactly(net, x, 16, whole["fine"], select="fine")
    assert_tiles_exactly(net, x, 16, (whole["more"][1], whole["fine"]), select=["more.1", 0])
    with pytest.raises(p.InputError, match="no output or layer named 'fin': try fine"):
        p.run_tiled(net, x, select="fin")


def test_an_image_can_be_selected_from_beside_scores():
    x, y, scores = Value("x"), Value(), Value()
    nodes = [Node.of(p.Tanh(), [x], [y]), Node.of(p.GlobalPool(), [y], [scores])]
    net, image = p.Net.from_graph(Graph([x], nodes, (y, scores))), noise(1, 1, 40, 40)
    assert assert_tiles_exactly(net, image, 20, np.tanh(image), select=0) == 4


class Guided(p.Net):
    def __init__(self):
        self.conv, self.up = p.Conv2d(2, 2, 3, 1), p.UpSample(2, "bilinear")
        seeded(self)

    def forward(self, gain, coarse, image, mask):
        return self.conv(image * gain + self.up(coarse)) * mask


@pytest.mark.parametrize("is_lazy", [False, True])
def test_several_inputs(is_lazy):
    net = Guided()
    x = {
        "gain": noise(1, 2, 1, 1),
        "coarse": noise(2, 2, 20, 27),
        "image": noise(2, 2, 40, 54),
        "mask": noise(40, 54),
    }
    expected = net(**x)
    if is_lazy:
        x["image"] = pytest.importorskip("dask.array").from_array(x["image"], 25)
        assert_matches(p.run_tiled(net, x, 16).compute(), expected)
    else:
        assert assert_tiles_exactly(net, tuple(x.values()), 16, expected) > 6
        with pytest.raises(p.InputError, match="tuple or dict of the net's inputs: gain, coarse"):
            p.run_tiled(net, x["image"])


def test_channels_last_is_cut_along_its_height_and_width():
    net = chain(p.Permute([0, 3, 1, 2]), p.Conv2d(3, 2, 3, 1), p.Permute([0, 2, 3, 1]))
    assert assert_tiles_exactly(net, noise(1, 40, 60, 3), (20, 20)) == 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 8, "margin": 2}, "give it an overlap"),
        ({"overlap": 2}, "needs a window"),
        ({"window": 8, "overlap": 8}, "less than all of it"),
        ({"pad": "wrap"}, "one of reflect"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(p.InputError, match=cause):
        p.run_tiled(chain(p.ReLU()), noise(1, 1, 20, 20), **options)
