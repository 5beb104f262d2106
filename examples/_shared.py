"""What the model examples have in common: arguments, checkpoints and pictures."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn

import planer

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
IMAGENET_STD = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)


def parser(description: str, name: str) -> argparse.ArgumentParser:
    """The arguments of every example."""

    def existing(text: str) -> Path:
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text}: no such file")
        return Path(text)

    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("checkpoint", type=existing)
    made.add_argument("picture", type=existing)
    made.add_argument("-o", "--output", type=Path, default=f"{name}.png", help="the drawing")
    made.add_argument("--model", default=name, help="the name to save the Planer model under")
    return made


def parse(made: argparse.ArgumentParser) -> argparse.Namespace:
    options = made.parse_args()
    if options.output.exists() and options.output.samefile(options.picture):
        made.error(f"the drawing would overwrite {options.picture}: choose another name with -o")
    return options


class Checkpoint:
    """Hands out layers that are sized and filled from a state dict. No code in the file runs."""

    def __init__(self, path: Path, state: dict | None = None) -> None:
        self.path = path
        if state is None and path.suffix == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        elif state is None:
            state = torch.load(path, "cpu", weights_only=True)
        state = state.get("params_ema") or state.get("params") or state
        self.unused = {
            key.removeprefix("module."): value
            for key, value in state.items()
            if torch.is_tensor(value) and not key.endswith("num_batches_tracked")
        }

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self.unused

    def conv(self, name: str, stride: int = 1, dilation: int = 1) -> nn.Module:
        """A convolution that is padded to keep the size."""
        outputs, inputs, kernel, _ = self._shape(name)
        padding, bias = dilation * (kernel // 2), f"{name}.bias" in self.unused
        return self._fill(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, 1, bias), name
        )

    def upconv(self, name: str) -> nn.Module:
        inputs, outputs, kernel, _ = self._shape(name)
        return self._fill(nn.ConvTranspose2d(inputs, outputs, kernel, kernel), name)

    def norm(self, name: str) -> nn.Module:
        return self._fill(nn.BatchNorm2d(*self._shape(name)), name)

    def dense(self, name: str) -> nn.Module:
        return self._fill(nn.Linear(*self._shape(name)[::-1]), name)

    def conv_norm_relu(self, prefix: str, *positions: int) -> nn.Sequential:
        """The convolutions at these positions of a Sequential, each with its BatchNorm and ReLU."""
        layers = []
        for position in positions:
            layers += [self.conv(f"{prefix}.{position}"), self.norm(f"{prefix}.{position + 1}")]
            layers.append(nn.ReLU())
        return nn.Sequential(*layers)

    def _shape(self, name: str) -> torch.Size:
        if name not in self:
            sys.exit(f"{self.path} is in another layout: it has no {name}.weight")
        return self.unused[f"{name}.weight"].shape

    def _fill(self, layer: nn.Module, name: str) -> nn.Module:
        keys = [key for key in self.unused if key.rpartition(".")[0] == name]
        layer.load_state_dict({key.rpartition(".")[2]: self.unused.pop(key) for key in keys})
        return layer

    def convert(self, model: nn.Module, name: str, shape: tuple[int, ...]) -> planer.Net:
        """Write NAME.json and NAME.npy, which run without PyTorch, and open them."""
        if self.unused:
            sys.exit(f"{self.path} is in another layout: {next(iter(self.unused))} is left over")
        planer.torch2planer(model, name, torch.rand(shape))
        print(f"wrote {name}.json and {name}.npy")
        return planer.read_net(name)


def read_picture(path: Path) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode.startswith("I"):  # `convert` would clip 16 bits, not scale them
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGB")


def to_array(picture: Image.Image) -> np.ndarray:
    """NCHW, from 0 to 1."""
    return np.moveaxis(np.atleast_3d(np.asarray(picture, np.float32)), -1, 0)[None] / 255


def to_picture(array: np.ndarray) -> Image.Image:
    """From one or three channels of values from 0 to 1."""
    pixels = (np.moveaxis(array[0], 0, -1).clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGB")


def draw(path: Path, *panels: Image.Image) -> None:
    """Save the panels side by side."""
    sheet = Image.new("RGB", (sum(p.width for p in panels), max(p.height for p in panels)), "white")
    left = 0
    for panel in panels:
        sheet.paste(panel, (left, 0))
        left += panel.width
    sheet.save(path)
    print(f"wrote {path}")
