"""Tiled equals untiled, or the call says why it cannot."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planer as p
from planer_core import Footprint
from support.models.tiling_models import Branching, assert_tiles_exactly, chain, noise


def small(low, high):
    return st.integers(low, high)


PADDINGS = st.sampled_from([0, 1, 3, [(0, 2), (3, 1)], "same_upper", "same_lower"])
LAYERS = st.one_of(
    st.builds(
        p.Conv2d,
        st.just(4),
        st.just(4),
        small(1, 5),
        small(1, 3),
        padding=PADDINGS,
        dilation=small(1, 2),
    ),
    st.builds(
        p.ConvTranspose2d,
        st.just(4),
        st.just(4),
        small(1, 5),
        small(2, 3),
        padding=small(0, 2),
        output_padding=small(0, 1),
        dilation=small(1, 2),
    ),
    *(
        st.builds(pool, small(2, 4), small(1, 3), small(0, 1), ceil_mode=st.booleans())
        for pool in (p.Maxpool, p.Avgpool)
    ),
    st.builds(
        p.UpSample,
        st.sampled_from([0.5, 1.5, 2, 3]),
        st.sampled_from(["nearest", "linear", "cubic"]),
    ),
    st.builds(p.Pad, st.just([(2, 1), (-1, 3)]), st.sampled_from(["constant", "reflect", "edge"])),
    st.builds(
        p.Index, st.sampled_from([["...", [2, -3, 1]], ["...", [1, None, 2], [None, -1, 3]]])
    ),
    st.builds(p.Permute, st.just([0, 1, 3, 2])),
    st.builds(p.Repeat, st.just(2), st.just(2)),
    st.builds(p.Softmax, st.just(1)),
)


@settings(max_examples=120)
@given(st.lists(LAYERS, min_size=1, max_size=4), small(30, 70), small(30, 70), small(9, 30))
def test_any_chain_of_local_layers(layers, height, width, tile):
    net, x = chain(*layers), noise(1, 4, height, width)
    try:
        whole = net(x)
    except p.LayerError:
        whole = np.empty(0)
    assume(0 < whole.size < 400_000)
    assert_tiles_exactly(net, x, tile, whole)


def test_several_outputs_of_different_scales_and_layouts():
    assert assert_tiles_exactly(Branching(), noise(1, 2, 50, 74), (16, 24)) == 9


def test_a_signal():
    assert assert_tiles_exactly(chain(p.Conv1d(2, 2, 9, 4)), noise(1, 2, 1001), 100) == 10


def test_a_stack_goes_through_one_image_at_a_time_unless_the_net_mixes_them():
    x = noise(3, 1, 20, 30)
    assert assert_tiles_exactly(chain(p.Conv2d(1, 2, 3, 1)), x, 20) == 3 * 2
    assert assert_tiles_exactly(chain(p.Conv2d(1, 2, 3, 1), p.Softmax(0)), x, 20) == 2


class Difference(p.Layer):
    """A stranger's layer, with a footprint and no `output_shape`."""

    def forward(self, x):
        return x[..., 2::2] - x[..., :-2:2]

    def footprint(self, axis, *shapes):
        return Footprint(2, 0, 2) if axis == -1 else Footprint()


def test_a_footprint_is_all_that_a_plugins_layer_needs():
    net = chain(Difference(), p.Conv2d(1, 1, 3, 1))
    assert assert_tiles_exactly(net, noise(1, 1, 90, 201), 50) == 8


@pytest.mark.parametrize(
    "layer",
    [
        p.UpSample(2, "bilinear", align_corners=True),
        p.UpSample(size=[20, 20]),
        p.GlobalPool(),
        p.InstanceNorm(1),
        p.Softmax(-1),
        p.Flip([3]),
        p.Roll([1], [2]),
        p.Pad(1, "wrap"),
        p.Index(["...", [0, 30, 1]]),
        p.Index(["...", [-30, None, 1]]),
        p.Flatten(),
    ],
    ids=repr,
)
def test_a_layer_that_sees_the_whole_image_is_named(layer):
    net = chain(p.Conv2d(1, 1, 3, 1), layer)
    with pytest.raises(p.UnsupportedError, match=rf"exactly: .*'{layer.name}'.*margin="):
        p.run_tiled(net, noise(1, 1, 60, 60), 16)
    assert assert_tiles_exactly(net, noise(1, 1, 60, 60), 64) == 1


def test_a_margin_that_is_too_costly_is_paid_only_on_request():
    net, x = chain(*(p.Conv2d(1, 1, 3, 1, dilation=70) for _ in range(3))), noise(1, 1, 540, 520)
    with pytest.raises(p.UnsupportedError, match="too costly.*margin of 210 pixels"):
        p.run_tiled(net, x, 64)
    assert assert_tiles_exactly(net, x, 64, margin=210) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": 0}, "tile must be"),
        ({"tile": 8.5}, "tile must be"),
        ({"tile": (8, 8, 8)}, "2 spatial axes"),
        ({"margin": -1}, "margin must be"),
        ({"progress": True}, "function"),
        ({"x": noise(20, 20)}, "lack the batch and channel axes"),
        ({"x": noise(1, 1, 0, 20)}, "empty"),
        ({"x": "cells.png"}, "expected shape"),
        ({"net": "cells.json"}, "read_net"),
    ],
)
def test_mistakes(options, cause):
    net = chain(p.ReLU(), shape=(None, 1, None, None))
    with pytest.raises(p.InputError, match=cause):
        p.run_tiled(**{"net": net, "x": noise(1, 1, 20, 20), **options})
