"""Trains the tiny YOLO that the tests use, and writes shapes.cfg, .weights and .names beside it.

It learns to find filled rectangles, ellipses and triangles in pictures that this script draws.
Needs torch, torchvision and Pillow, and takes about two minutes on one core.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import nn
from torchvision.ops import box_convert, generalized_box_iou_loss

NAMES = ("rectangle", "ellipse", "triangle")
ANCHORS = ((14, 14), (26, 26), (42, 42))
SIDE, STEPS, BATCH, PICTURES = 96, 2400, 16, 8000
ROW = 5 + len(NAMES)


def conv(filters, size=3, stride=1):
    options = {"filters": filters, "size": size, "stride": stride, "pad": 1}
    return "convolutional", {"batch_normalize": 1, **options, "activation": "leaky"}


def head(*mask):
    last = {"filters": len(mask) * ROW, "size": 1, "stride": 1, "activation": "linear"}
    anchors = [side for anchor in ANCHORS for side in anchor]
    yolo = {"mask": mask, "anchors": anchors, "classes": len(NAMES), "num": len(ANCHORS)}
    return ("convolutional", last), ("yolo", {**yolo, "scale_x_y": 1.2})


SECTIONS = [
    *(conv(12, stride=2), conv(24, stride=2), conv(32, stride=2), conv(32)),
    *(conv(48, stride=2), conv(48), *head(2)),
    *(("route", {"layers": (5,)}), conv(24, size=1), ("upsample", {"stride": 2})),
    *(("route", {"layers": (10, 3)}), conv(32), *head(0, 1)),
]


class TinyYolo(nn.Module):
    """SECTIONS in PyTorch. Returns each head's raw map and options."""

    def __init__(self):
        super().__init__()
        self.blocks, widths = nn.ModuleList(), []
        for kind, options in SECTIONS:
            width, block = widths[-1] if widths else 3, nn.Identity()
            if kind == "convolutional":
                size, filters = options["size"], options["filters"]
                plain = "batch_normalize" not in options
                block = nn.Sequential(
                    nn.Conv2d(width, filters, size, options["stride"], size // 2, bias=plain)
                )
                if plain:
                    block[0].bias.data[4::ROW] = -4  # nearly every cell is empty
                else:
                    block.extend([nn.BatchNorm2d(filters, eps=1e-6), nn.LeakyReLU(0.1)])
                width = filters
            elif kind == "upsample":
                block = nn.Upsample(scale_factor=options["stride"])
            elif kind == "route":
                width = sum(widths[index] for index in options["layers"])
            self.blocks.append(block)
            widths.append(width)

    def forward(self, x):
        maps, heads = [], []
        for (kind, options), block in zip(SECTIONS, self.blocks, strict=True):
            x = torch.cat([maps[i] for i in options["layers"]], 1) if kind == "route" else block(x)
            maps.append(x)
            if kind == "yolo":
                heads.append((x, options))
        return heads


def draw_picture(rng):
    """A picture, often between grey letterbox bars, and rows of (class, x1, y1, x2, y2)."""
    fine = 2 * SIDE  # drawn large and reduced, for soft edges
    extent = rng.permutation([fine, min(fine, rng.integers(fine // 2, fine * 5 // 4))])
    corner = (fine - extent) // 2
    picture, ground = Image.new("RGB", (fine, fine), (128, 128, 128)), rng.integers(0, 256, 3)
    pen = ImageDraw.Draw(picture)
    pen.rectangle([*corner, *(corner + extent - 1)], tuple(ground))
    rows = []
    for _ in range(8):
        size = np.clip(rng.uniform(24, 80) * rng.uniform(0.7, 1.4, 2), 22, extent - 2).astype(int)
        start = corner + rng.integers(0, extent - size)
        end, colour, kind = start + size, rng.integers(0, 256, 3), rng.integers(len(NAMES))
        touches = any((start < row[3:] + 2).all() and (end > row[1:3] - 2).all() for row in rows)
        if touches or np.abs(colour - ground).max() < 70:
            continue
        (x1, y1), (x2, y2) = start, end - 1
        if NAMES[kind] == "triangle":
            pen.polygon([(x1, y2), (x2, y2), ((x1 + x2) / 2, y1)], tuple(colour))
        else:
            getattr(pen, NAMES[kind])([x1, y1, x2, y2], tuple(colour))
        rows.append(np.array([kind, *start, *end]))
    return np.array(picture.reduce(2)), np.reshape(rows, (-1, 5)) / [1, 2, 2, 2, 2]


def head_loss(raw, options, truth):
    """`truth` has rows of (picture, class, x1, y1, x2, y2). Anchors of like size answer."""
    count, _, rows, columns = raw.shape
    raw = raw.reshape(count, -1, ROW, rows, columns).permute(0, 1, 3, 4, 2)
    stride, scale = SIDE / rows, options["scale_x_y"]
    centres, sizes = box_convert(truth[:, 2:], "xyxy", "cxcywh").split(2, 1)
    anchors = torch.tensor(ANCHORS, dtype=torch.float32)
    misfit = (sizes.prod(1, keepdim=True) / anchors.prod(1)).log().abs()
    chosen = misfit <= misfit.amin(1, keepdim=True) + 0.5
    box, anchor = chosen[:, options["mask"]].nonzero().T
    cell = (centres[box] / stride).long()
    where = truth[box, 0].long(), anchor, cell[:, 1], cell[:, 0]
    hit, present = raw[where], torch.zeros(raw.shape[:-1]).index_put(where, torch.tensor(1.0))
    xy = (hit[:, :2].sigmoid() * scale - (scale - 1) / 2 + cell) * stride
    wh = hit[:, 2:4].exp() * anchors[list(options["mask"])][anchor]
    boxes = torch.cat([xy - wh / 2, xy + wh / 2], 1)
    classes = F.one_hot(truth[box, 1].long(), len(NAMES)).float()
    return (
        5 * generalized_box_iou_loss(boxes, truth[box, 2:], "sum")
        + F.binary_cross_entropy_with_logits(raw[..., 4], present, reduction="sum")
        + F.binary_cross_entropy_with_logits(hit[:, 5:], classes, reduction="sum")
    ) / count


def train():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pictures = [draw_picture(rng) for _ in range(PICTURES)]
    model = TinyYolo().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, STEPS, pct_start=0.1)
    for step in range(STEPS):
        batch = [pictures[i] for i in rng.integers(PICTURES, size=BATCH)]
        pixels = np.stack([picture[..., rng.permutation(3)] for picture, _ in batch])
        truth = torch.tensor([[i, *row] for i, (_, rows) in enumerate(batch) for row in rows])
        heads = model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        loss = sum(head_loss(raw, options, truth.float()) for raw, options in heads)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 199:
            print(f"step {step + 1}: loss {loss.item():.2f}", flush=True)
    return model


def write(model, stem):
    lines = ["# Written by train_shapes.py."]
    for kind, options in [("net", {"width": 128, "height": 96, "channels": 3}), *SECTIONS]:
        lines += ["", f"[{kind}]"]
        lines += [f"{key}={','.join(map(str, np.ravel(item)))}" for key, item in options.items()]
    stem.with_suffix(".cfg").write_text("\n".join(lines) + "\n")
    stem.with_suffix(".names").write_text("\n".join(NAMES) + "\n")
    parts = [np.array([0, 2, 5, STEPS * BATCH, 0], "<i4")]
    for block in model.blocks:
        if isinstance(block, nn.Sequential):
            tensors = [block[0].bias]
            if len(block) > 1:
                norm = block[1]
                tensors = [norm.bias, norm.weight, norm.running_mean, norm.running_var]
            parts += [tensor.detach().numpy() for tensor in (*tensors, block[0].weight)]
    stem.with_suffix(".weights").write_bytes(b"".join(part.tobytes() for part in parts))


if __name__ == "__main__":
    write(train(), Path(__file__).with_name("shapes"))
