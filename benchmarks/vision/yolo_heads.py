"""Boxes, masks, key points and corners against Ultralytics' own predictor, on seeded weights.

    python benchmarks/vision/yolo_heads.py [--time] [NAME ...]

It needs ultralytics, downloads nothing, and keeps its exports in build/vision. Both sides get the
picture, and the reference runs the export on ONNX Runtime. Planer leaves out a box that lies wholly
in the bars, and so does this comparison. The exit status is 1 if anything differs.

Among thousands of random boxes, two class scores may tie within rounding. So a picture that differs
is reported, and tried once more with its lowest bit flipped, which ends a tie but not a fault.

`--time` gives the median time of all that is done before and after the network, masks included.
"""

import argparse
import os
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from skimage import data

import planer
from planer_core import named_leaves
from planer_layers_detection import Detector

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox

PIXELS, SCORE, MASK_SHARE = 0.05, 1e-4, 1e-3  # the differences that rounding can make
# The architecture, the size, and the options of the export.
MODELS = {
    "detect": ("yolo11n", 640, {}),
    "segment": ("yolo11n-seg", 640, {}),
    "pose": ("yolo11n-pose", 640, {}),
    "obb": ("yolo11n-obb", 640, {}),
    "segment-free": ("yolov8n-seg", 320, {"dynamic": True}),
    "segment-nms": ("yolov8n-seg", 320, {"nms": True}),
    "obb-nms": ("yolov8n-obb", 320, {"nms": True}),
    "segment-26": ("yolo26n-seg", 320, {"end2end": True}),
    "pose-26": ("yolo26n-pose", 320, {"end2end": True}),
    "obb-26": ("yolo26n-obb", 320, {"end2end": True}),
}
PICTURES = [
    data.chelsea(),
    data.astronaut()[:320, :320],
    data.coffee()[:, :233],
    np.ascontiguousarray(data.retina()[150:1230]),
]


def spread(layer, inputs, output, is_class):
    """Keeps a layer's logits from saturating, and lets some boxes of each picture pass."""
    logits = output - layer.bias[:, None, None]
    scale = 4 / logits.abs().max()
    layer.weight *= scale
    if is_class:
        layer.bias[:] = -1.1 - scale * logits.amax(1).flatten(1).quantile(0.99, 1).median()


def exported(name):
    """Fresh weights give every box one score, so the normalisation is fitted to a picture."""
    architecture, size, options = MODELS[name]
    path = Path("build/vision", f"{name}.onnx").resolve()
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    yolo, hooks = YOLO(f"{architecture}.yaml"), []
    for key, module in yolo.model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.uniform_(module.weight, 0.1, 0.3)  # larger ones amplify rounding
        elif "cv" in key and getattr(module, "bias", None) is not None:  # the head's last layers
            hooks.append(module.register_forward_hook(partial(spread, is_class="cv3" in key)))
    fit = LetterBox((size, size))
    x = torch.from_numpy(np.stack([fit(image=each) for each in PICTURES])).permute(0, 3, 1, 2)
    with torch.no_grad():
        yolo.model.train()(x / 255)
    for hook in hooks:
        hook.remove()
    yolo.model.eval().pt_path = str(path.with_suffix(".pt"))
    return Path(yolo.export(format="onnx", imgsz=size, simplify=False, **options))


def differences(ours, theirs):
    found = theirs.boxes if theirs.obb is None else theirs.obb
    shown = (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(1).numpy()
    if shown.sum() != len(ours.boxes):
        return {f"{len(ours.boxes)} boxes for {shown.sum()}": np.inf}
    if not shown.any():
        return {}
    boxes, scores = found.xyxy.numpy()[shown], found.conf.numpy()[shown]
    # Near ties may come in either order.
    apart = np.abs(ours.boxes[:, None] - boxes).max(2) + np.abs(ours.scores[:, None] - scores)
    same = np.flatnonzero(shown)[
        (apart + (ours.classes[:, None] != found.cls.numpy()[shown])).argmin(1)
    ]

    def gap(own, other):
        return np.abs(own - other.numpy()[same]).max()

    gaps = {
        "boxes": gap(ours.boxes, found.xyxy) / PIXELS,
        "scores": (gap(ours.scores, found.conf) + gap(ours.classes, found.cls)) / SCORE,
    }
    if theirs.obb is not None:
        gaps["corners"] = gap(ours.corners, found.xyxyxyxy) / PIXELS
    if theirs.keypoints is not None:
        gaps["key points"] = gap(ours.keypoints[..., :2], theirs.keypoints.xy) / PIXELS
        gaps["confidence"] = gap(ours.keypoints[..., 2], theirs.keypoints.conf) / SCORE
    if theirs.masks is not None:
        masks = theirs.masks.data.numpy()
        wrong = sum(np.count_nonzero(a != masks[k]) for a, k in zip(ours.masks, same, strict=True))
        gaps["masks"] = wrong / np.count_nonzero(ours.masks) / MASK_SHARE
    return gaps


def times(net, predictor, picture):
    """Milliseconds for Planer and for Ultralytics, with outputs that are already computed."""
    pictures = [np.ascontiguousarray(picture[..., ::-1])]
    x = predictor.preprocess(pictures)
    detect, outputs = Detector(net), net(x.numpy())
    outputs = [y for _, y in named_leaves(outputs)]

    def ours():
        detect.net = lambda _: outputs
        return detect(picture).masks

    def theirs():
        tensors = list(map(torch.from_numpy, outputs))
        x = predictor.preprocess(pictures)
        return predictor.postprocess(tensors if tensors[1:] else tensors[0], x, pictures)

    return [1000 * np.median(timeit.repeat(call, number=1, repeat=5)) for call in (ours, theirs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--time", action="store_true")
    arguments, failed = parser.parse_args(), False
    for name in arguments.names:
        path = exported(name)
        net, yolo, count = planer.read_net(path), YOLO(path, name.split("-")[0]), 0
        for picture in PICTURES[::3] if arguments.time else PICTURES:
            for tried in picture, picture ^ 1:
                bgr = np.ascontiguousarray(tried[..., ::-1])
                [theirs] = yolo.predict(bgr, retina_masks=True, imgsz=MODELS[name][1])
                print(f"{name}, {bgr.shape[0]}x{bgr.shape[1]}, {len(theirs)} objects:", end=" ")
                count += len(theirs)
                if arguments.time:
                    print("{:.1f} ms against {:.1f}".format(*times(net, yolo.predictor, tried)))
                    break
                gaps = differences(planer.predict(net, tried), theirs)
                print(", ".join(f"{k} {gap:.1%} of its limit" for k, gap in gaps.items()))
                if all(gap <= 1 for gap in gaps.values()):
                    break
            else:
                failed = True
        failed |= not count
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
