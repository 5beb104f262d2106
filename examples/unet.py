"""Segment a picture with a U-Net (Ronneberger et al., 2015).

    python examples/unet.py unet_carvana_scale0.5_epoch2.pth car.jpg --zoom 0.5

The checkpoint is one that github.com/milesial/Pytorch-UNet publishes or trains: grey or colour,
with any number of classes, and with bilinear or learnt upsampling.
"""

from __future__ import annotations

import _shared
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

LEVELS = (1, 2, 3, 4)
COLOURS = np.uint8([(255, 60, 60), (60, 200, 60), (60, 120, 255), (255, 200, 0), (200, 60, 255)])


class UNet(nn.Module):
    def __init__(self, weights: _shared.Checkpoint) -> None:
        super().__init__()

        def twice(name: str) -> nn.Module:
            return weights.conv_norm_relu(f"{name}.double_conv", 0, 3)

        def doubling(name: str) -> nn.Module:
            bilinear = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
            return weights.upconv(name) if name in weights else bilinear

        self.first = twice("inc")
        self.downs = nn.ModuleList(twice(f"down{level}.maxpool_conv.1") for level in LEVELS)
        self.doublings = nn.ModuleList(doubling(f"up{level}.up") for level in LEVELS)
        self.ups = nn.ModuleList(twice(f"up{level}.conv") for level in LEVELS)
        self.last = weights.conv("outc.conv")

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for down in self.downs:
            skips.append(x)
            x = down(F.max_pool2d(x, 2))
        for doubling, up, skip in zip(self.doublings, self.ups, reversed(skips), strict=True):
            x = doubling(x)
            # Pooling dropped the last row or column of an odd size.
            x = F.pad(x, [0, skip.size(3) - x.size(3), 0, skip.size(2) - x.size(2)])
            x = up(torch.cat([skip, x], 1))
        return self.last(x)


def main() -> None:
    parser = _shared.parser(__doc__, "unet")
    parser.add_argument("--zoom", type=float, default=1.0, help="the scale it was trained at")
    options = _shared.parse(parser)
    weights = _shared.Checkpoint(options.checkpoint)
    model = UNet(weights)
    channels = model.first[0].in_channels
    net = weights.convert(model, options.model, (1, channels, 64, 64))

    picture = _shared.read_picture(options.picture)
    picture = picture.resize([int(side * options.zoom) for side in picture.size])
    scores = net(_shared.to_array(picture.convert("L") if channels == 1 else picture))[0]
    classes = scores.argmax(0) if len(scores) > 1 else (scores[0] > 0).astype(int)

    pixels = np.array(picture)
    found = classes > 0
    pixels[found] = pixels[found] // 2 + COLOURS[(classes[found] - 1) % len(COLOURS)] // 2
    print(f"{found.mean():.1%} of the picture is foreground")
    _shared.draw(options.output, picture, Image.fromarray(pixels))


if __name__ == "__main__":
    main()
