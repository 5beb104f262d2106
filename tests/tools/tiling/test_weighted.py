"""MONAI's blends. `make check-vision` compares them with MONAI itself."""

import itertools

import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer as p
from support.accuracy import assert_matches
from support.models.tiling_models import chain, noise

CENTRING = chain(p.InstanceNorm(1, affine=False))  # so that each window gives other values


def sliding(net, x, window, overlap, blend):
    """The weighted mean of the windows, with everything in memory."""
    spare = [max(w - n, 0) for w, n in zip(window, x.shape[2:], strict=True)]
    kept = [slice(s // 2, s // 2 + n) for s, n in zip(spare, x.shape[2:], strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *((s // 2, s - s // 2) for s in spare)])
    offsets = np.meshgrid(*((np.arange(w) - (w - 1) / 2) * 8 / w for w in window), indexing="ij")
    weights = np.exp(-np.square(offsets).sum(0) / 2).clip(1e-3) if blend == "gaussian" else 1
    total, count = np.zeros(x.shape), np.zeros(x.shape)
    starts = (
        {min(at, n - w) for at in range(0, n, w - o)}
        for n, w, o in zip(x.shape[2:], window, overlap, strict=True)
    )
    for corner in itertools.product(*starts):
        where = (..., *(slice(at, at + w) for at, w in zip(corner, window, strict=True)))
        total[where] += net(x[where]) * weights
        count[where] += weights
    return (total / count)[(..., *kept)].astype(np.float32)


AXIS = st.integers(4, 9).flatmap(
    lambda window: st.tuples(st.integers(2, 17), st.just(window), st.integers(0, window - 2))
)


@settings(max_examples=15)
@given(st.lists(AXIS, min_size=2, max_size=3), st.sampled_from(["gaussian", "constant"]))
def test_each_pixel_is_the_weighted_mean_of_its_windows(axes, blend):
    sides, window, overlap = zip(*axes, strict=True)
    x = noise(2, 1, *sides)
    found = p.run_tiled(CENTRING, x, window=window, overlap=overlap, blend=blend)
    assert_matches(found, sliding(CENTRING, x, window, overlap, blend))


def test_the_command_dask_and_a_recipe_agree(cli):
    x = noise(1, 1, 7, 23, 31)
    expected = sliding(CENTRING, x, [10] * 3, [3] * 3, "gaussian")
    lazy = p.run_tiled(CENTRING, dask.array.from_array(x, 9), window=10, blend="gaussian")
    assert_matches(lazy.compute(), expected)
    CENTRING.save("net")
    np.save("x.npy", x)
    cli("convert net --window 10 --blend gaussian -o stored")
    assert "approximate" not in cli("run stored x.npy -o y.npy").err
    assert_matches(np.load("y.npy"), expected)


class LabelsAndHalves(p.Net):
    def forward(self, x):
        return (x * 9).astype(np.int64), x[..., ::2, ::2].transpose(0, 2, 3, 1)


@pytest.mark.parametrize("blend", ["gaussian", "constant"])
def test_labels_and_smaller_outputs_keep_their_values(blend):
    x, net = noise(1, 1, 38, 50), LabelsAndHalves()
    assert_matches(p.run_tiled(net, x, window=16, overlap=10, blend=blend), net(x))


@pytest.mark.parametrize("options", [{"blend": "gaussian"}, {"window": 8, "blend": "hann"}])
def test_a_blend_needs_a_window_and_a_known_name(options):
    with pytest.raises(p.InputError, match="blend"):
        p.run_tiled(CENTRING, noise(1, 1, 20, 20), **options)
