"""torchvision's detectors are refused with the way through ONNX, and that way works."""

import pytest
import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

import planer
from planer_core import ConversionError
from support.accuracy import NETWORK, assert_matches


class OwnDetector(FCOS):
    def __init__(self):
        backbone = nn.Conv2d(3, 32, 8, 8)
        backbone.out_channels = 32
        anchors = AnchorGenerator(((8,),), ((1.0,),))
        super().__init__(backbone, 2, 32, 32, anchor_generator=anchors, score_thresh=0.01)


def test_the_error_gives_code_that_converts_a_detector(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    model, (image, other) = OwnDetector().eval(), torch.rand(2, 3, 32, 32)
    with pytest.raises(ConversionError, match="OwnDetector is one of torchvision's") as caught:
        planer.torch2planer(model, None, ([image],))
    lines = str(caught.value).splitlines()
    names = {"torch": torch, "planer": planer, "model": model, "image": image}
    exec("\n".join(line.strip() for line in lines if "detector.onnx" in line), names)
    with torch.no_grad():
        (expected,) = model([other])
    assert len(expected["boxes"]) > 1
    assert_matches(tuple(names["net"](other)), tuple(expected.values()), NETWORK)
