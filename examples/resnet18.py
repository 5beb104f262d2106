"""Name what a picture shows with ResNet18 (He et al., 2015).

    python examples/resnet18.py model.safetensors cat.jpg

The checkpoint is an ImageNet state dict in torchvision's layout, which timm shares, such as
model.safetensors of huggingface.co/timm/resnet18.a1_in1k.
"""

from __future__ import annotations

import _shared
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor, nn
from torchvision.models import ResNet18_Weights

CLASSES = ResNet18_Weights.DEFAULT.meta["categories"]


class Residual(nn.Module):
    def __init__(self, weights: _shared.Checkpoint, name: str) -> None:
        super().__init__()
        halves = f"{name}.downsample.0" in weights
        self.conv1 = weights.conv(f"{name}.conv1", stride=1 + halves)
        self.conv2 = weights.conv(f"{name}.conv2")
        self.bn1, self.bn2 = weights.norm(f"{name}.bn1"), weights.norm(f"{name}.bn2")
        self.skip = nn.Sequential()
        if halves:
            self.skip.append(weights.conv(f"{name}.downsample.0", stride=2))
            self.skip.append(weights.norm(f"{name}.downsample.1"))

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.skip(x)).relu()


def build(weights: _shared.Checkpoint) -> nn.Module:
    stem = weights.conv("conv1", stride=2), weights.norm("bn1"), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = [Residual(weights, f"layer{stage}.{n}") for stage in (1, 2, 3, 4) for n in (0, 1)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), weights.dense("fc"), nn.Softmax(1)
    return nn.Sequential(*stem, *blocks, *head)


def main() -> None:
    options = _shared.parse(_shared.parser(__doc__, "resnet18"))
    weights = _shared.Checkpoint(options.checkpoint)
    net = weights.convert(build(weights), options.model, (1, 3, 224, 224))

    picture = ImageOps.fit(_shared.read_picture(options.picture), (256, 256))
    x = _shared.to_array(ImageOps.crop(picture, 16))
    chances = net((x - _shared.IMAGENET_MEAN) / _shared.IMAGENET_STD)[0]

    chart = Image.new("RGB", (300, 256), "white")
    pen, font = ImageDraw.Draw(chart), ImageFont.load_default(16)
    for row, index in enumerate(np.argsort(-chances)[:5]):
        line, top = f"{chances[index]:.1%}  {CLASSES[index]}", 14 + 48 * row
        print(line)
        pen.text((16, top), line, "black", font)
        pen.rectangle((16, top + 23, 16 + 268 * float(chances[index]), top + 32), "#2b6cd4")
    _shared.draw(options.output, picture, chart)


if __name__ == "__main__":
    main()
