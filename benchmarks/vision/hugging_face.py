"""`planer convert hf:NAME` on trained picture models, against transformers from picture to result.

    python benchmarks/vision/hugging_face.py [NAME ...]

It downloads the models, and keeps their conversions in build/vision. The network is compared on the
processor's own array. The whole is compared with the processor that resizes with Pillow, as Planer
does. The exit status is 1 if either misses the error limit. transformers computes in float64,
because in float32 its own scores for DETR are up to 6e-4 off.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from skimage import data

import planer
from planer.__main__ import main as command

LIMIT = 3e-4
MODELS = {
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "microsoft/resnet-50": "AutoModelForImageClassification",
    "facebook/dinov2-small": "AutoModel",
    "facebook/detr-resnet-50": "AutoModelForObjectDetection",
}
PICTURES = data.chelsea(), data.coffee()[:, 100:399], data.astronaut()[:210]


def error(ours, theirs):
    theirs = np.asarray(theirs)
    return np.abs(ours - theirs).max() / np.abs(theirs).max() if ours.shape == theirs.shape else 1


def errors(net, model, processor, picture):
    given = processor(images=picture, return_tensors="pt")
    theirs, ours = model(given["pixel_values"].double()), planer.predict(net, picture)
    raw = net(given["pixel_values"].numpy())
    if "pred_boxes" not in theirs:
        wanted = theirs.logits if "logits" in theirs else theirs.pooler_output
        if "logits" in theirs:
            best = planer.predict(net, picture, top=1)[0]["label"]
            assert best == model.config.id2label[int(wanted.argmax())], best
        return error(raw, wanted), error(ours, wanted)
    post = processor.post_process_object_detection
    [every], [found] = post(theirs, -1), post(theirs, target_sizes=[picture.shape[:2]])
    order = found["scores"].argsort(descending=True)
    assert ours.classes.tolist() == found["labels"][order].tolist() != []
    boxes = found["boxes"][order].numpy().clip(0, picture.shape[1::-1] * 2)
    return (
        max(error(raw[0, :, :4], every["boxes"]), error(raw[0, :, 4], every["scores"])),
        max(error(ours.boxes, boxes), error(ours.scores, found["scores"][order])),
    )


def main(names):
    worst = 0
    for name in names or MODELS:
        path = Path("build/vision", name.split("/")[1])
        path.parent.mkdir(parents=True, exist_ok=True)
        if command(["convert", f"hf:{name}", "-o", str(path), "-q"]):
            return 1
        net, model = (
            planer.read_net(path),
            getattr(transformers, MODELS[name]).from_pretrained(name).double(),
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        with torch.no_grad():
            found = np.max([errors(net, model, processor, each) for each in PICTURES], axis=0)
        print(f"{name}: the network {found[0]:.1e}, from the picture {found[1]:.1e}", flush=True)
        worst = max(worst, *found)
    return int(not worst <= LIMIT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
