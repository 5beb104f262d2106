"""Our own layers pass the check that we ask of everyone else's."""

import numpy as np
import pytest

import planer_layers_basic as basic
import planer_layers_detection as detection
from planer_core._plugins.registry import LAYERS, registry
from planer_core.testing import check_layer
from support.layer_cases import CASES, IMAGE, SIGNAL, VOLUME

BOXES = np.float32([[0, 0, 4, 4], [1, 0, 4, 4], [5, 2, 8, 7]])
ANCHORS = [(10, 13), (33, 23.5)]
CHECKS = [
    *((case.layer, *case.inputs) for case in CASES),
    (basic.Dense(12, 5), IMAGE),
    (basic.Conv1d(3, 4, 3, 2), SIGNAL),
    (basic.Conv2d(4, 6, 3, 2, dilation=2), IMAGE),
    (basic.Conv2d(4, 6, 1), IMAGE),
    (basic.Conv2d(4, 4, 3, groups=4), IMAGE),
    (basic.Conv2d(32, 32, 3), (1, 32, 24, 24)),
    (basic.Conv3d(2, 3, 3), VOLUME),
    (basic.ConvTranspose1d(3, 4, 3, 2), SIGNAL),
    (basic.ConvTranspose2d(4, 2, 4, 2, padding=1), IMAGE),
    (basic.ConvTranspose3d(2, 3, 2, 2), VOLUME),
    (detection.YoloDecode(ANCHORS, 1, 8), (2, 12, 3, 4)),
    (detection.YoloBoxes(), (1, 2, 3, 4, 6), (3, 4, 2), (), (2, 1, 1, 2)),
    (detection.AnchorFreeDecode(2, 8, bins=3), (2, 14, 3, 4)),
    (detection.SpaceToDepth(), (2, 4, 8, 12)),
    (detection.NMS(), BOXES, (3,)),
    (detection.MultiClassNMS(), BOXES[None], (1, 2, 3)),
    (detection.RoiAlign(2), IMAGE, BOXES, np.array([0, 1, 1])),
    (detection.DeformConv2d(4, 2, 3, padding=1), IMAGE, (2, 18, 9, 12)),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check[0].name)
def test_the_contract_holds(check):
    layer, *inputs = check
    # The only layer whose job is to give another type.
    expected = layer(inputs) if isinstance(layer, basic.Cast) else None
    check_layer(layer, *inputs, expected=expected)


@pytest.mark.parametrize("space", ["basic", "detection"])
def test_every_kind_is_checked(space):
    offered = set(registry().only(LAYERS, space).layers.values())
    repeatable = {kind for kind in offered if not kind.is_random}
    assert repeatable - {type(layer) for layer, *_ in CHECKS} == set()
