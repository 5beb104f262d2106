"""Decoding, space to depth, RoI align and deformable convolution against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from planer import PlanerError
from planer_layers_detection import (
    AnchorFreeDecode,
    DeformConv2d,
    RoiAlign,
    SpaceToDepth,
    YoloDecode,
    _roi_align,
)
from support.accuracy import assert_matches

ANCHORS = [(10, 13), (33, 23.5)]
SIZES = st.tuples(st.integers(1, 3), st.integers(1, 7), st.integers(1, 7))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def run(layer, *tensors):
    """The layer's result, from read-only inputs, and of the shape that it predicts."""
    arrays = [tensor.numpy() for tensor in tensors]
    for array in arrays:
        array.flags.writeable = False
    result = layer(arrays)
    assert layer.output_shape(*(array.shape for array in arrays)) == result.shape
    return result


def cells(height, width):
    return torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)


def assert_rows_match(ours, reference):
    for columns in slice(0, 2), slice(2, 4), slice(4, None):
        assert_matches(ours[..., columns], reference[..., columns])


@given(SIZES, st.sampled_from(["v3", "v4", "v5"]), st.integers(0, 3))
def test_anchor_decoding(sizes, version, classes):
    batch, height, width = sizes
    x = noise(batch, 2 * (5 + classes), height, width)
    raw = x.reshape(batch, 2, -1, height, width).permute(0, 1, 3, 4, 2)
    y, anchors = raw.sigmoid(), torch.tensor(ANCHORS)[:, None, None]
    xy = {"v3": y[..., :2], "v4": y[..., :2] * 1.2 - 0.1, "v5": y[..., :2] * 2 - 0.5}[version]
    wh = (y[..., 2:4] * 2) ** 2 if version == "v5" else raw[..., 2:4].exp()
    xy = (xy + cells(height, width)) * torch.tensor([16, 8])
    expected = torch.cat([xy, wh * anchors, y[..., 4:]], -1)
    options = {"v3": {}, "v4": {"scale_xy": 1.2}, "v5": {"convention": "v5"}}[version]
    ours = run(YoloDecode(ANCHORS, classes, (8, 16), **options), x)
    assert_rows_match(ours, expected.flatten(1, 3))
    image = torch.zeros(batch, 3, 8 * height, 16 * width)
    ours = run(YoloDecode(ANCHORS, classes, order="cell", **options), x, image)
    assert_rows_match(ours, expected.permute(0, 2, 3, 1, 4).flatten(1, 3))


@given(SIZES, st.sampled_from([1, 4, 16]), st.sampled_from([1.0, 200.0]))
def test_anchor_free_decoding(sizes, bins, gain):
    batch, height, width = sizes
    x = noise(batch, 4 * bins + 3, height, width) * gain
    sides, logits = x.flatten(2).transpose(1, 2).split([4 * bins, 3], -1)
    if bins > 1:
        sides = sides.unflatten(-1, (4, bins)).softmax(-1) @ torch.arange(float(bins))
    centres = cells(height, width).reshape(-1, 2) + 0.5
    boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1) * 8
    parts = [ops.box_convert(boxes, "xyxy", "cxcywh"), torch.ones(batch, height * width, 1)]
    expected = torch.cat([*parts, logits.sigmoid()], -1)
    assert_rows_match(run(AnchorFreeDecode(3, 8, bins=bins), x), expected)


@pytest.mark.parametrize("block", [2, 3])
def test_space_to_depth(block):
    x, steps = noise(2, 3, 6, 12), range(block)
    expected = {
        "crd": F.pixel_unshuffle(x, block),
        "dcr": torch.cat([x[..., i::block, j::block] for i in steps for j in steps], 1),
        "focus": torch.cat([x[..., i::block, j::block] for j in steps for i in steps], 1),
    }
    for order, reference in expected.items():
        assert_matches(run(SpaceToDepth(block, order), x), reference, 0)


@given(st.integers(0, 12), pairs(1, 4), st.sampled_from([-1, 0, 1, 3]), st.booleans(), pairs(1, 9))
def test_roi_align(monkeypatch, count, size, samples, aligned, extent):
    monkeypatch.setattr(_roi_align, "_HOST_VALUES", 500)
    x, images = noise(2, 3, *extent), torch.arange(count)[:, None] % 2
    corner = noise(count, 2, seed=count) * 6 + 4  # often outside the map
    regions = torch.cat([images, corner, corner + noise(count, 2, seed=1).relu() * 12], 1)
    layer = RoiAlign(size, 0.5, samples, aligned)
    expected = ops.roi_align(x, regions, size, 0.5, samples, aligned)
    assert_matches(run(layer, x, regions), expected)
    assert_matches(run(layer, x, regions[:, 1:], images[:, 0]), expected)


@given(pairs(1, 3), pairs(1, 2), pairs(0, 2), pairs(1, 2), pairs(1, 3), st.booleans())
def test_deformable_convolution(monkeypatch, kernel, stride, padding, dilation, groups, masked):
    monkeypatch.setattr(_roi_align, "_HOST_VALUES", 1)
    options = {"padding": padding, "dilation": dilation}
    x, weight, bias = noise(2, 6, 9, 11), noise(12, 6 // groups[0], *kernel), noise(12)
    size = F.conv2d(x, weight, None, stride, groups=groups[0], **options).shape[2:]
    taps = groups[1] * kernel[0] * kernel[1]
    offset, mask = noise(2, 2 * taps, *size, seed=1) * 3, noise(2, taps, *size, seed=2)
    offset[0] = offset[0].round()  # exactly on pixels, and on the border
    offset[1, 0, 0, 0] = 1e30
    layer = DeformConv2d(6, 12, kernel, stride, groups=groups[0], **options)
    layer.weight, layer.bias = weight.numpy(), bias.numpy()
    expected = ops.deform_conv2d(
        x, offset, weight, bias, stride, mask=mask if masked else None, **options
    )
    assert_matches(run(layer, x, offset, *[mask] * masked), expected)


def test_a_nan_offset_spoils_only_its_own_place():
    layer, offset = DeformConv2d(1, 1, 1), torch.zeros(1, 2, 2, 2)
    offset[0, 1, 1, 0] = torch.nan
    assert np.isnan(run(layer, noise(1, 1, 2, 2), offset)).ravel().tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: YoloDecode([10, 13], 3, 8), "pairs"),
        (lambda x: YoloDecode(ANCHORS, 3, 8, convention="v9"), "one of 'v3', 'v5'"),
        (lambda x: YoloDecode(ANCHORS, 3, 8)(x), r"expected shape \(any, 16,"),
        (lambda x: YoloDecode(ANCHORS, 3)(x), "unless it has a stride"),
        (lambda x: AnchorFreeDecode(3, 8)(x), r"expected shape \(any, 67,"),
        (lambda x: SpaceToDepth(3)(x), "multiples of 3"),
        (lambda x: RoiAlign(2)(x, np.float32([[1, 0, 0, 2, 2]])), "outside the batch"),
        (lambda x: RoiAlign(2)(x, np.float32([[0, 0, 0, np.inf, 2]])), "not finite"),
        (lambda x: RoiAlign(2)(x, np.float32([[0, 0, 2, 2]])), r"expected shape \(any, 5\)"),
        (lambda x: DeformConv2d(2, 2, 3, padding=1)(x, x), "2 channels a tap"),
        (lambda x: DeformConv2d(2, 2, 1, 2)(x, x), "expected shape"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(PlanerError, match=message):
        call(np.zeros((1, 2, 4, 4), np.float32))
