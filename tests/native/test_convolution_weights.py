"""Convolutions pack only the weights that they need a copy of."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_core import Plan
from planer_native._lowering import convolution, projections
from support.accuracy import assert_matches
from support.engines import in_c
from support.fusion import Sketch


@pytest.fixture
def packed(c_runs, monkeypatch):
    """Gains the shape of each convolution's weight that is packed."""
    shapes, pack = [], convolution._packed
    monkeypatch.setattr(convolution, "_packed", lambda f, w: shapes.append(w.shape) or pack(f, w))
    return shapes


@given(st.data())
def test_small_maps_at_any_padding(data):
    def pair(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * 2))

    kernel, stride, dilation, padding = pair(1, 5), pair(1, 4), pair(1, 3), pair(0, 7)
    channels, groups = data.draw(st.sampled_from([(3, 1), (16, 1), (16, 2), (16, 16)]))
    s = Sketch()
    options = {"padding": padding, "dilation": dilation, "groups": groups}
    net = s.net(s(planer.Conv2d(channels, 16, kernel, stride, **options), s.input()))
    least = [max((k - 1) * d + 1 - 2 * p, 1) for k, d, p in zip(kernel, dilation, padding)]  # noqa: B905
    for _ in range(3):
        x = s.noise(2, channels, *np.add(least, pair(0, 2)))
        with in_c() as runs:
            assert_matches(net(x), Plan(net.graph).run([x]))
        assert runs.called


def test_a_map_of_one_pixel_needs_only_the_middle_tap(packed):
    s = Sketch()
    net = s.net(s(planer.Conv2d(16, 24, 3), s.input()))
    net(s.noise(1, 16, 1, 1))
    assert packed == [(24, 16, 1, 1)]


@pytest.mark.parametrize("sides", [(1, 1), (2, 5), (9, 7)])
def test_a_heavy_net_reads_its_pointwise_weights_in_place(sides, packed, monkeypatch):
    monkeypatch.setattr(projections, "_MOST_PACKED", 0)
    s = Sketch()
    x = s.input()
    wide = s.GELU(s(planer.BatchNorm(264), s(planer.Conv2d(128, 264, 1), x)))
    y = s.Mul(s.Add(s(planer.Conv2d(264, 128, 1), wide), x), s.GlobalPool(x))
    net = s.net(s.Concatenate(s(planer.Conv2d(128, 256, 1), y), x, axis=1))
    x = s.noise(2, 128, *sides)
    assert_matches(net(x), Plan(net.graph).run([x]))
    assert packed == [(256, 128, 1, 1)]  # which is written into its concatenation
