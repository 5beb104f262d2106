"""Train the demo's U-Net, which finds cell nuclei, and convert it to cells.json and cells.npy.

    python examples/train_cells.py [--steps 6000] [--output NAME]

It learns only from pictures that this script draws, so its labels are exact. They imitate
fluorescence pictures such as the demo's, with camera offsets, dust, JPEG's blocks and empty wells.
The net takes grey levels from 0 to 255, as they are or normalised by its recipe, and gives the
probability that a pixel lies in a nucleus. Nuclei that touch are labelled with a gap, so that they
can be counted.
"""

from __future__ import annotations

import argparse
import io
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

SIDE, CROP, BATCH, PICTURES = 128, 64, 8, 1500
BRIGHT = 128  # the grey level of a picture's 99.8th percentile, once it is normalised
STAGES = [
    {"kind": "depth", "value": 8, "signed": True},  # clips specks that would set the percentile
    {"kind": "normalize", "value": "percentile"},
    {"kind": "std", "value": 1 / BRIGHT},
]


def convolutions(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
        layers.append(nn.ReLU())
    return nn.Sequential(*layers)


class CellNet(nn.Module):
    """A narrow U-Net of three levels, for images of any size."""

    def __init__(self) -> None:
        super().__init__()
        self.first = convolutions(1, 8, 8)
        self.downs = nn.ModuleList([convolutions(8, 16, 16), convolutions(16, 32, 32, 16)])
        self.ups = nn.ModuleList([convolutions(32, 16, 8), convolutions(16, 8)])
        self.last = nn.Conv2d(8, 1, 1)

    def logits(self, image: Tensor) -> Tensor:
        # The logarithm brings dim nuclei close to bright ones, and to those of an empty field.
        skips = [self.first((F.relu(image) + 8).log() - 3.5)]
        for down in self.downs:
            skips.append(down(F.max_pool2d(skips[-1], 2, ceil_mode=True)))
        x = skips.pop()
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            x = F.interpolate(x, scale_factor=2)[:, :, : skip.size(2), : skip.size(3)]
            x = up(torch.cat([skip, x], 1))
        return self.last(x)

    def forward(self, image: Tensor) -> Tensor:
        return torch.sigmoid(self.logits(image))


def smooth_noise(rng: np.random.Generator, grain: float) -> np.ndarray:
    coarse = torch.from_numpy(rng.normal(size=(1, 1, *[max(2, int(SIDE / grain))] * 2)))
    return F.interpolate(coarse, size=(SIDE, SIDE), mode="bicubic")[0, 0].numpy()


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-(((np.arange(SIDE)[:, None] - np.arange(SIDE)) / sigma) ** 2) / 2)
    weights /= weights.sum(1, keepdims=True)
    return weights @ image @ weights.T


def add_dust(rng: np.random.Generator, image: np.ndarray, free: np.ndarray) -> None:
    """Hot pixels, and specks with sharp edges, where there is no nucleus."""
    for _ in range(rng.integers(1, 8)):
        dy, dx = np.abs(np.mgrid[:SIDE, :SIDE] - rng.uniform(0, SIDE, (2, 1, 1)))
        distance = np.maximum(dy, dx) if rng.random() < 0.5 else np.hypot(dy, dx)
        level = np.median(image) + image.std() * np.exp(rng.uniform(np.log(5), np.log(100)))
        image[free & (distance < rng.uniform(0.5, rng.choice([2, 4, 7])))] = level


def compressed(image: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file), float)


def as_seen(rng: np.random.Generator, image: np.ndarray, free: np.ndarray) -> np.ndarray:
    """As a camera with an offset stores it, or as the recipe prepares a field that holds it."""
    low, high = np.percentile(image, (1, 99.8))
    if not free.all() and rng.random() < 0.12:  # too few nuclei to set the percentile
        high = np.percentile(image[free], 75)
    elif rng.random() < (0.4 if free.all() else 0.9):  # the field has brighter things elsewhere
        high = low + (high - low) * np.exp(rng.uniform(np.log(0.8), np.log(4)))
    if rng.random() < 0.4:
        add_dust(rng, image, free)
    if rng.random() < 0.2:
        return (image + rng.uniform(0, 60) * rng.random()).clip(0, 255)
    return (image - low) / max(high - low, 1) * BRIGHT


def draw_picture(rng: np.random.Generator) -> np.ndarray:
    """A fluorescence picture of nuclei, its labels, and how much each pixel counts in the loss."""
    rows, columns = np.mgrid[:SIDE, :SIDE] + 0.6 * np.stack([smooth_noise(rng, 12) for _ in "yx"])
    radius, brightness = rng.uniform(6, 15), np.exp(rng.uniform(np.log(18), np.log(110)))
    texture = 1 + rng.uniform(0.02, 0.14) * smooth_noise(rng, rng.uniform(2, 7))
    light, nearest = np.zeros((SIDE, SIDE)), np.full((SIDE, SIDE), np.inf)
    labels, centre = np.zeros((SIDE, SIDE), np.float32), rng.uniform(0, SIDE, 2)
    count = 0 if rng.random() < 0.25 else int(rng.uniform(0.1, 1.3) * 3000 / radius**2) + 1
    for label in range(1, count + 1):
        dividing = rng.random() < 0.08  # condensed chromosomes are small and bright
        size = radius * rng.uniform(0.8, 1.2) * (0.6 if dividing else 1)
        stretch, angle, bearing = rng.uniform(1, 1.6), *rng.uniform(0, 2 * np.pi, 2)
        beside = centre + 1.7 * radius * np.array([np.sin(bearing), np.cos(bearing)])
        centre = beside if rng.random() < 0.5 else rng.uniform(0, SIDE, 2)
        dy, dx = rows - centre[0], columns - centre[1]
        along = (dy * np.sin(angle) + dx * np.cos(angle)) / (size * stretch)
        across = (dy * np.cos(angle) - dx * np.sin(angle)) / (size / stretch)
        distance = np.hypot(along, across)
        inside = distance < 1
        if not inside.any() or (labels[inside] > 0).mean() > 0.15:
            continue
        dome = (1 - rng.uniform(0.2, 0.8) * distance.clip(max=1) ** 2) ** 0.5
        glow = brightness * np.exp(rng.normal(0, 0.35)) * (3.5 * texture if dividing else 1) * dome
        own = inside & (distance < nearest)
        light[own], labels[own], nearest[own] = glow[own], label, distance[own]
    haze = rng.uniform(0, 0.6) * blur(light, rng.uniform(3, 10))
    light = blur(light * texture, rng.uniform(0.5, 1.8)) + haze
    background = rng.uniform(3, 30) if count else np.exp(rng.uniform(0, np.log(3000)))
    uneven = 1 + rng.uniform(0, 0.12) * smooth_noise(rng, rng.uniform(40, 100))
    light = (light + background * uneven).clip(0)
    enlarged = rng.random() < (0.1 if count else 0.45)  # which makes the noise coarse
    grain = blur(rng.normal(size=light.shape), rng.uniform(0.2, 2.5 if enlarged else 0.7))
    image = (light + rng.uniform(0.2, 0.9) * np.sqrt(light + 5) * grain / grain.std()).round()
    if background < 200 and rng.random() < (0.12 if count else 0.5):
        image = compressed(image, int(rng.integers(55, 96)))

    marks = torch.from_numpy(labels)[None]
    highest = F.max_pool2d(marks, 3, 1, 1)
    lowest = -F.max_pool2d(-marks.where(marks > 0, torch.inf), 3, 1, 1)
    gap = (highest > lowest)[0].numpy()  # two nuclei are within one pixel
    image = as_seen(rng, image.clip(0, 255 if count else None), labels == 0)
    return np.stack([image, (labels > 0) & ~gap, 1 + 7 * gap]).astype(np.float32)


def train(steps: int) -> CellNet:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pictures = torch.from_numpy(np.stack([draw_picture(rng) for _ in range(PICTURES)]))
    model = CellNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(steps):
        top, left = rng.integers(SIDE - CROP + 1, size=2)
        batch = pictures[rng.integers(PICTURES, size=BATCH), :, top:, left:][..., :CROP, :CROP]
        side = rng.integers(2, 10)
        if not batch[0, 1, :side, :side].any():  # a speck that the picture's border cuts
            batch[0, 0, :side, :side] = BRIGHT * np.exp(rng.uniform(0, 2))
        image, inside, weight = batch.rot90(step, (2, 3)).contiguous().split(1, dim=1)
        loss = F.binary_cross_entropy_with_logits(model.logits(image), inside, weight)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return model.to(memory_format=torch.contiguous_format)


def main() -> None:
    from planer import set_recipe, torch2planer

    parser = argparse.ArgumentParser(description="Train and convert the demo's U-Net.")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("cells"))
    options = parser.parse_args()
    model = train(options.steps)
    example = torch.from_numpy(draw_picture(np.random.default_rng(1))[None, :1])
    net = torch2planer(model.eval(), None, example)
    about = "The probability of a nucleus, for bright nuclei 12 to 30 pixels wide"
    set_recipe(net, {"inputs": [{"stages": STAGES}]}, description=about, license="BSD-3-Clause")
    net.save(options.output)
    print(f"wrote {options.output}.json and {options.output}.npy")


if __name__ == "__main__":
    main()
