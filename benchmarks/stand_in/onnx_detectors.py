"""Compares torchvision's detectors with ONNX Runtime, on pictures with detections and with none.

python benchmarks/stand_in/onnx_detectors.py [NAME ...]

The weights are seeded, and each net is saved and read again before it is compared.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

import planer

LIMIT, SIDE, CLASSES = 3e-4, 96, 3
SIZES = {"min_size": SIDE, "max_size": 2 * SIDE}
PROPOSALS = {"rpn_pre_nms_top_n_test": 30, "rpn_post_nms_top_n_test": 20, **SIZES}


def pyramid(**options):
    norm = torch.nn.BatchNorm2d
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=norm, **options)


def one_stage(cls):
    levels = pyramid(returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256))
    return cls(levels, CLASSES, **SIZES)


def tiny_mask_rcnn():
    """A Mask R-CNN that is small enough for the tests."""
    backbone = torch.nn.Conv2d(3, 8, 4, 4)
    backbone.out_channels = 8
    return detection.MaskRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator(((16,),), ((1.0,),)),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 7 * 7, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, CLASSES),
        mask_head=torch.nn.Identity(),
        mask_predictor=torch.nn.Conv2d(8, CLASSES, 1),
        **PROPOSALS,
    )


DETECTORS = {
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=CLASSES
    ),
    "retinanet": lambda: one_stage(detection.RetinaNet),
    "fcos": lambda: one_stage(detection.FCOS),
    "faster_rcnn": lambda: detection.FasterRCNN(pyramid(), CLASSES, **PROPOSALS),
    "mask_rcnn": lambda: detection.MaskRCNN(pyramid(), CLASSES, **PROPOSALS),
}


@torch.no_grad()
def prepare(model, pictures):
    """Put the threshold between the pictures' best scores. Returns them, the emptiest first."""
    for module in model.modules():  # fresh weights would give nearly one score for every box
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model.backbone.train()(model.eval().transform(pictures)[0].tensors)
    head = getattr(model.eval(), "roi_heads", model)
    head.score_thresh, head.detections_per_img = 0.0, 8
    best = [float(model([picture])[0]["scores"][0]) for picture in pictures]
    head.score_thresh = 0.9 * min(best) + 0.1 * max(best)
    return [pictures[k] for k in np.argsort(best)]


def error(ours, reference):
    if (ours.shape, ours.dtype) != (reference.shape, reference.dtype):
        return np.inf
    return float(np.abs(ours - reference).max(initial=0) / (np.abs(reference).max(initial=0) or 1))


def compare(model, folder, side=SIDE):
    """For each of two pictures: the number of detections, and the worst error of any output."""
    pictures = [torch.rand(3, side, side) * gain for gain in (0.05, 0.3, 1)]
    empty, *_, full = prepare(model, pictures)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, ([full],), folder / "m.onnx", input_names=["x"], dynamo=False)
    planer.read_net(folder / "m.onnx").save(folder / "m")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    net, theirs = (
        planer.read_net(folder / "m"),
        onnxruntime.InferenceSession(folder / "m.onnx", options),
    )
    found = []
    for picture in full.numpy(), empty.numpy():
        expected = theirs.run(None, {"x": picture})
        pairs = zip(net(picture), expected, strict=True)
        found.append((len(expected[0]), max(error(*pair) for pair in pairs)))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(DETECTORS))
    failed = False
    for name in parser.parse_args().names or DETECTORS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            (count, worst), (none, worst_empty) = compare(DETECTORS[name](), Path(folder))
        good = count > 0 and none == 0 and max(worst, worst_empty) <= LIMIT
        failed |= not good
        print(
            f"{name:12} {count} detections: error {worst:.1e}; {none} detections: "
            f"error {worst_empty:.1e}  {'ok' if good else 'FAILED'}",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
