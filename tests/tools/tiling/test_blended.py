"""Blending a margin that the user gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer as p
from support.accuracy import assert_matches, error
from support.models.tiling_models import Branching, blended, chain, noise


class Opaque(p.Layer):
    """Says nothing about itself."""

    def forward(self, x):
        return 2 * x


class Uncapturable(p.Net):
    def forward(self, x):
        return np.repeat(x, 3, axis=-1).transpose(0, 2, 3, 1), x[..., ::2, ::2] > 0


@pytest.mark.slow
@pytest.mark.parametrize("net", [chain(Opaque(), p.Maxpool(2)), Uncapturable()])
@given(st.integers(200, 400), st.integers(200, 330), st.integers(8, 120), st.integers(0, 30))
def test_the_weights_sum_to_one_and_nothing_shifts(net, height, width, tile, margin):
    x = noise(1, 1, height, width)
    assert_matches(blended(net, x, tile, margin), net(x), 1e-6)


def test_without_a_margin_both_are_refused():
    for net, cause in (chain(Opaque()), "no footprint"), (Uncapturable(), "cannot capture"):
        with pytest.raises(p.UnsupportedError, match=cause):
            p.run_tiled(net, noise(1, 1, 200, 200), 64)


def test_tiles_start_on_the_nets_strides():
    net = chain(
        p.Maxpool(3),
        p.Maxpool(2),
        p.Pad(1, "wrap"),
        p.Index(["...", [1, -1, 1], [1, -1, 1]]),
        p.UpSample(6),
    )
    x = noise(1, 1, 100, 131)
    assert_matches(blended(net, x, 25, 5), net(x))


def test_tiles_are_as_small_as_asked_where_strides_are_hidden():
    totals = []
    blended(chain(Opaque()), noise(1, 1, 64, 64), 16, 4, progress=lambda _, n: totals.append(n))
    assert totals[-1] == 9


def test_seams_are_gradual():
    net = chain(p.InstanceNorm(1, affine=False))
    x = np.broadcast_to(np.linspace(0, 100, 400), (1, 1, 4, 400))
    abrupt, gradual = (np.abs(np.diff(blended(net, x, 100, m))).max() for m in (0, 32))
    assert gradual < abrupt / 20


def test_a_wider_margin_comes_closer():
    net, x = chain(*(p.Conv2d(2, 2, 3, 1) for _ in range(8))), noise(1, 2, 90, 90)
    errors = [error(blended(net, x, 30, margin), net(x)) for margin in (0, 3, 7)]
    assert errors[0] > 3 * errors[1] > 9 * errors[2] > 0


def test_several_outputs_keep_their_shapes_and_labels():
    net, x = Branching(), noise(1, 2, 50, 74)
    result, whole = blended(net, x, 16, 2), net(x)
    assert result["fine"].shape == whole["fine"].shape
    assert_matches(result["more"][1], whole["more"][1])


def test_a_net_of_one_fixed_size():
    net, x = chain(p.UpSample(2), p.Tanh(), shape=(1, 1, 32, 32)), noise(1, 1, 75, 32)
    with pytest.raises(p.UnsupportedError, match=r"only inputs of shape \(1, 1, 32, 32\)"):
        p.run_tiled(net, x)
    assert_matches(blended(net, x, 512, 6), np.tanh(x).repeat(2, 2).repeat(2, 3))
    with pytest.raises(p.InputError, match="less than half"):
        p.run_tiled(net, x, margin=16)


@pytest.mark.parametrize("layer", [p.GlobalPool(), p.Flatten(), p.Flatten(2)], ids=repr)
@pytest.mark.parametrize("height", [10, 100])
def test_outputs_that_are_not_images(layer, height):
    with pytest.raises(p.UnsupportedError, match="not all images"):
        p.run_tiled(chain(layer), noise(1, 2, height, 100), 32, margin=4)
