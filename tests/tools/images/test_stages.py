"""Preparing and finishing, for either order of channels and in any number of pieces."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import planer as p
from planer_tools._images import Pipeline, Port, lazy, open_image, resampling, statistics
from planer_tools._images.file_types import pictures
from planer_tools._tiling import Sizing, planning
from support.accuracy import assert_matches
from support.imaging import COLOUR, GREY, VOLUME, levels, seen, stages, through, unchanged
from support.models.tiling_models import chain, noise


def keras(*layers, shape=(None, None, None, 3)):
    return chain(p.Permute([0, 3, 1, 2]), *layers, p.Permute([0, 2, 3, 1]), shape=shape)


@settings(max_examples=30)
@given(
    arrays(np.float32, (2, 23), elements=st.floats(width=32)), st.floats(0, 100), st.integers(1, 23)
)
def test_statistics_in_pieces_are_numpys(x, share, pieces):
    def blocks():
        return np.array_split(x, pieces, 1)

    found = statistics.percentiles(blocks, 2, [0, share, 100])
    np.testing.assert_array_equal(statistics.percentiles(lambda: [x], 2, [0, share, 100]), found)
    mean, deviation = statistics.mean_and_deviation(blocks, 2)
    for k, row in enumerate(x):
        good = row[np.isfinite(row)].astype(float) if np.isfinite(row).any() else np.zeros(1)
        expected = [*np.percentile(good, [0, share, 100]), good.mean(), good.std()]
        ours = [*found[:, k], mean[k], deviation[k]]
        np.testing.assert_allclose(ours, expected, atol=1e-12 * np.abs(good).max())


@pytest.mark.parametrize("model", [(None, 2, None, None), (None, 2, None, None, None)])
@pytest.mark.parametrize(
    ("over", "axes"),
    [
        ("YX", (3, 4)),
        ("CYX", (2, 3, 4)),
        ("ZYX", (1, 3, 4)),
        ("TYX", (0, 3, 4)),
        ("stack", (0, 1, 3, 4)),
    ],
)
def test_what_statistics_span(monkeypatch, model, over, axes):
    monkeypatch.setattr(lazy, "_BLOCK_SIDE", 4)
    x = noise(2, 3, 2, 6, 7) + 1000
    x[0, 1, 0, 2, 3] = np.nan
    before = stages(normalize={"value": "standard", "over": over, "eps": 0.1})
    result = through(unchanged(model), x, before, axes="TZCYX")
    exact = x.astype(float)
    expected = (exact - np.nanmean(exact, axes, keepdims=True)) / (
        np.nanstd(exact, axes, keepdims=True) + 0.1
    )
    ours = result.pixels.reshape(x.shape) if len(model) == 4 else result.pixels.swapaxes(1, 2)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_tiles_are_exact_with_padding_and_the_whole_images_statistics():
    net = chain(p.PixelUnshuffle(4), p.Conv2d(16, 16, 3, 1), p.PixelShuffle(4))
    x = noise(45, 70) + np.arange(70)
    low, high = np.percentile(x, [2, 98])
    expected = net(np.pad((x - low) / (high - low), [(0, 3), (0, 2)], "reflect")[None, None])
    before = stages(normalize={"value": "percentile", "percentiles": [2, 98]})
    for sizing in {}, {"tile": 16}:
        assert_matches(through(net, x, before, sizing=sizing).pixels, expected[..., :45, :70])


@pytest.mark.parametrize("sizing", [{}, {"tile": 8}, {"window": 12, "overlap": 8}], ids=str)
@pytest.mark.parametrize(
    "after", [stages(apply="argmax"), stages(apply="softmax", threshold=[0.2, 0.3, 0.3, 0.2])]
)
def test_channels_last_is_channels_first_turned(sizing, after):
    import PIL.Image

    picture = PIL.Image.fromarray(levels(30, 41, 3, dtype=np.uint8))
    before = stages(bgr=True, resize=24, crop=[21, 27], normalize="standard", mean=[0, 1, 2])
    layers = p.PixelUnshuffle(2), p.Conv2d(12, 16, 1, 1), p.PixelShuffle(2)
    first = through(chain(*layers, shape=COLOUR), picture, before, after, sizing=sizing)
    last = through(keras(*layers), picture, before, after, sizing=sizing)
    assert (first.axes, last.axes) == ("NCYX", "NYXC") and first.pixels.std() > 0
    np.testing.assert_array_equal(last.pixels, np.moveaxis(first.pixels, 1, -1))


@pytest.mark.parametrize("shape", [(None, None, None, 3), (1, 6, 7, 3), (None,) * 4])
@pytest.mark.parametrize("as_picture", [False, True])
def test_channels_last_is_read_from_the_graph(shape, as_picture):
    x = levels(6, 7, 3, dtype=np.uint8)
    result = through(keras(p.Conv2d(3, 3, 1, 1), shape=shape), x, as_picture=as_picture)
    assert (result.axes, result.shape) == ("NYXC", (1, 6, 7, 3))


@pytest.mark.parametrize("axes", ["NYX", "YXC", "NXYC"])
def test_a_models_stated_axes(axes):
    x = noise(6, 7)
    result = through(unchanged((None,) * len(axes)), x, Port(axes), as_picture=True)
    np.testing.assert_array_equal(result.pixels.squeeze(), x.T if "XY" in axes else x)


def test_an_output_may_have_its_channels_elsewhere_than_the_input():
    net, x = chain(p.Conv2d(1, 4, 3, 2), p.Permute([0, 2, 3, 1])), noise(1, 1, 8, 8)
    np.testing.assert_array_equal(
        through(net, x, (), stages(apply="argmax")).pixels[..., 0], net(x).argmax(-1)
    )


@pytest.mark.parametrize(
    "net", [unchanged(), chain(p.Conv2d(1, 2, 1, 1), p.Index([[None, None, 1], 0]))]
)
def test_one_channel_has_no_best(net):
    with pytest.raises(p.InputError, match="over one channel.*`threshold"):
        through(net, noise(6, 7), (), stages(apply="argmax"))
    with pytest.raises(p.InputError, match="over one channel.*`threshold"):
        through(net, noise(6, 7), (), stages(apply="softmax"))


@pytest.mark.parametrize("shape", [(12, 16), (2, 12, 16)])
def test_planes_without_a_channel_axis_are_resized_and_cropped(shape):
    x, before = noise(*shape), stages(resize=6, crop=4)
    expected = seen(x.reshape(-1, 1, 12, 16), before=before).reshape(*shape[:-2], 4, 4)
    np.testing.assert_array_equal(seen(x, (None,) * len(shape), before), expected)
    with pytest.raises(p.InputError, match="`resize` needs an image"):
        seen(noise(9), (None,), before)


def test_a_stack_in_an_array_asks_for_its_axes():
    with pytest.raises(p.InputError, match="axes=.ZYX"):
        seen(noise(5, 6, 7))
    assert seen(noise(5, 6, 7), axes="ZYX").shape == (5, 1, 6, 7)


def test_finishing_that_needs_the_whole_result():
    import torch

    x, after = noise(20, 30), stages(apply="sigmoid", normalize="minmax", clip=[0.2, None])
    y = torch.tensor(x).sigmoid().numpy()
    result = through(unchanged(), x, (), after, sizing={"tile": 8})
    assert_matches(result.pixels[0, 0], np.maximum((y - y.min()) / np.ptp(y), np.float32(0.2)))


def test_bytes_are_resized_as_pillow_does():
    import PIL.Image

    picture = PIL.Image.fromarray(levels(30, 40, 3, dtype=np.uint8))
    before = stages(resize={"value": 24, "method": "bicubic", "rounded": True})
    expected = np.transpose(picture.resize((32, 24), PIL.Image.BICUBIC), (2, 0, 1)) / np.float32(
        255
    )
    np.testing.assert_array_equal(seen(picture, COLOUR, before)[0], expected)


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 60)] * 4),
    st.sampled_from(["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"]),
    st.booleans(),
)
def test_a_picture_that_is_resized_in_strips_has_pillows_bits(sides, method, is_rounded):
    import PIL.Image

    picture = PIL.Image.fromarray(levels(*sides[:2], 3, dtype=np.uint8))
    planes = [plane if is_rounded else plane.convert("F") for plane in picture.split()]
    kernel = PIL.Image.Resampling[method.upper()]
    expected = np.float32([plane.resize(sides[:1:-1], kernel) for plane in planes])
    before = stages(resize={"value": sides[2:], "method": method, "rounded": is_rounded}, scale=1)
    with pytest.MonkeyPatch.context() as patch:
        for module in pictures, resampling:
            patch.setattr(module, "STRIP_PIXELS", 50)
        np.testing.assert_array_equal(seen(picture, COLOUR, before)[0], expected)


@pytest.mark.parametrize(
    ("model", "calls"), [(GREY, 4), ((1, 1, None, None), 13), ((2, 1, None, None), 7)]
)
def test_a_stack_goes_through_a_few_slices_at_a_time(model, calls):
    import torch

    net, x, done = chain(p.InstanceNorm(1, affine=False), shape=model), noise(13, 256, 256), []
    result = through(net, x, axes="ZYX", progress=lambda *call: done.append(call))
    assert done[-1] == (calls, calls)
    assert_matches(result.pixels, torch.nn.functional.instance_norm(torch.tensor(x[:, None])))


def test_an_arrays_own_batch_stays_whole_if_the_net_mixes_it():
    net, x = chain(p.Softmax(0)), noise(9, 1, 256, 256)
    assert_matches(through(net, x).pixels, net(x))


def test_a_large_image_gets_exact_tiles_by_itself(monkeypatch):
    monkeypatch.setattr(planning, "_LARGE_IMAGE", 100)
    x = noise(1, 1, 20, 1100)
    for layer, count in (p.Conv2d(1, 1, 3, 1), 3), (p.InstanceNorm(1), 1):
        net, done = chain(layer), []
        assert_matches(
            through(net, x, progress=lambda *call, done=done: done.append(call)).pixels, net(x)
        )
        assert len(done) == count


def test_several_inputs_and_outputs_have_their_own_stages():
    class Both(p.Net):
        def forward(self, a, b):
            return {"sum": a + b, "first": a}

    a, b = noise(2, 1, 1, 6, 7)
    ports = [Port(stages=stages(scale=2)), Port(stages=stages(mean=1))]
    outputs = [Port(), Port(stages=stages(threshold=0))]
    results = Pipeline(Both(), ports, outputs, Sizing()).run([open_image(a), open_image(b)])
    assert_matches(
        {name: each.pixels for name, each in results.items()},
        {"sum": 2 * a + b - 1, "first": a > 0},
    )


@pytest.mark.parametrize("shape", [(), (5,), (2, 5), (0, 5)])
def test_arrays_that_are_not_images(shape):
    import torch

    x = np.asarray(noise(*shape))
    result = through(unchanged((None,) * len(shape)), x, stages(scale=2), stages(apply="sigmoid"))
    assert_matches(result.pixels, torch.tensor(2 * x).sigmoid())


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ("scale", "has a kind"),
        ({"kind": ["scale"]}, "has a kind"),
        ({"kind": "scale"}, "`scale` takes numbers; got None"),
        ({"kind": "std", "value": [1, 0]}, "cannot be 0"),
        ({"kind": "mean", "value": float("nan")}, "takes numbers"),
        ({"kind": "crop", "value": [1, 2, 3]}, "one size, or a height and a width"),
        ({"kind": "clip", "value": [2, 1]}, "a low and a high"),
        ({"kind": "cast", "value": "object"}, "one of bool"),
        ({"kind": "normalize", "value": "minmax", "over": "all"}, "the word stack"),
        ({"kind": "apply", "value": "argmax", "axis": 1}, "has no 'axis'"),
    ],
)
def test_malformed_stages(stage, cause):
    with pytest.raises(p.InputError, match=cause):
        Port(stages=[stage])


def test_a_volume_of_one_size_suggests_a_window():
    with pytest.raises(p.InputError, match=r"add resize=\(8, 8\), or window=\(4, 8, 8\)"):
        seen(noise(5, 9, 9), (1, 1, 4, 8, 8), axes="ZYX")
    assert seen(noise(5, 9, 9), VOLUME, axes="ZYX", sizing={"window": [4, 8, 8]}).shape == (
        1,
        1,
        5,
        9,
        9,
    )
