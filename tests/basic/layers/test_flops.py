"""Counts of operations, against PyTorch's counter and against counts made from the definitions."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import planer_layers_basic as basic
import planer_layers_detection as detection
from planer_core import Layer
from support.layer_cases import CASES

IMAGE, VALUES = (2, 4, 6, 8), 384


def label(item):
    return item.name if isinstance(item, Layer) else ""


@pytest.mark.parametrize(
    ("layer", "shapes", "reference"),
    [
        (basic.Conv1d(4, 6, 3, 2), [(2, 4, 11)], lambda x, w: F.conv1d(x, w, None, 2, 1)),
        (basic.Conv2d(4, 6, 3, groups=2), [IMAGE], lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 2)),
        (basic.Conv3d(2, 3, 2, padding=0), [(1, 2, 4, 5, 6)], F.conv3d),
        (basic.ConvTranspose1d(4, 6, 3), [(2, 4, 11)], F.conv_transpose1d),
        (
            basic.ConvTranspose2d(4, 6, 3, 2),
            [IMAGE],
            lambda x, w: F.conv_transpose2d(x, w, None, 2),
        ),
        (basic.ConvTranspose3d(2, 3, 2), [(1, 2, 4, 5, 6)], F.conv_transpose3d),
        (basic.Dense(8, 5), [IMAGE], F.linear),
        (basic.MatMul(), [IMAGE, (4, 8, 3)], torch.matmul),
        (
            basic.Einsum("ij,jk,kl"),
            [(2, 3), (3, 4), (4, 5)],
            lambda a, b, c: a @ b @ c,
        ),
        (basic.RNN(5, 6), [(4, 3, 5)], torch.nn.RNN(5, 6, device="meta")),
        (basic.GRU(5, 6), [(4, 3, 5)], torch.nn.GRU(5, 6, device="meta")),
        (
            basic.LSTM(5, 6, direction="bidirectional"),
            [(4, 3, 5)],
            torch.nn.LSTM(5, 6, bidirectional=True, device="meta"),
        ),
        (
            basic.LSTM(5, 6, projection=2),
            [(4, 3, 5)],
            torch.nn.LSTM(5, 6, proj_size=2, device="meta"),
        ),
    ],
    ids=label,
)
def test_products_count_as_in_pytorch(layer, shapes, reference):
    weights = [layer.weight.shape] if hasattr(layer, "weight") else []
    with FlopCounterMode(display=False) as counter:
        reference(*(torch.empty(shape, device="meta") for shape in (*shapes, *weights)))
    assert layer.flops(*shapes) == counter.get_total_flops() > 0


@pytest.mark.parametrize(
    ("layer", "shapes", "expected"),
    [
        (basic.ReLU(), [IMAGE], VALUES),
        (basic.LeakyReLU(), [IMAGE], 2 * VALUES),  # a product and a comparison
        (basic.Sigmoid(), [IMAGE], 4 * VALUES),  # negate, exp, add, divide
        (basic.Softmax(), [IMAGE], 5 * VALUES),  # max, subtract, exp, sum, divide
        (basic.BatchNorm(4), [IMAGE], 2 * VALUES),  # a scale and a shift
        (basic.RMSNorm(8), [IMAGE], 4 * VALUES),  # square, sum, divide, scale
        (basic.Add(), [IMAGE, (8,), (6, 1)], 2 * VALUES),
        (basic.Mul(), [(6, 1), (8,)], 48),
        (basic.Where(), [IMAGE, (), ()], VALUES),
        (basic.Reduce("sum", 1), [IMAGE], VALUES),
        (basic.GlobalPool(), [IMAGE], VALUES),
        (basic.Maxpool(3, 2, 1), [IMAGE], 9 * 2 * 4 * 3 * 4),  # nine taps for each result
        (basic.Avgpool(2), [IMAGE], VALUES),
        (basic.UpSample(2), [IMAGE], 0),
        (basic.UpSample(2, "bilinear"), [IMAGE], 2 * 4 * 4 * VALUES),  # four weighted pixels
        (basic.GridSample(), [IMAGE, (2, 3, 5, 2)], 2 * 4 * 2 * 4 * 15),
        # 3 x 7 scores: a product of 4 values, a softmax, and a share in a product of 6 values
        (basic.Attention(), [(1, 3, 4), (1, 7, 4), (1, 7, 6)], 21 * (2 * 4 + 5 + 2 * 6)),
        # 2 x 2 samples of four weighted pixels, for 5 regions of 4 channels and 3 x 3 bins
        (detection.RoiAlign(3, sampling_ratio=2), [IMAGE, (5, 5)], 4 * 2 * 4 * 5 * 4 * 9),
        (detection.RoiAlign(3), [IMAGE, (5, 5)], None),
        # 48 places: 36 samples of four weighted pixels, then a product with 5 x 36 weights
        (detection.DeformConv2d(4, 5, 3), [IMAGE, (2, 18, 4, 6)], 48 * (36 * 8 + 2 * 5 * 36)),
    ],
    ids=label,
)
def test_counts_follow_the_definition(layer, shapes, expected):
    assert layer.flops(*shapes) == expected


def test_moving_values_costs_nothing():
    moving = [case for case in CASES if case.layer.family in ("shape", "indexing")]
    assert {case.layer.flops(*(x.shape for x in case.inputs)) for case in moving} == {0}
