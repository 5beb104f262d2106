"""Enlarge a picture four times with ESRGAN (Wang et al., 2018) or Real-ESRGAN (2021).

    python examples/esrgan.py RealESRGAN_x4plus.pth small.png

The checkpoint is RRDB_ESRGAN_x4.pth of github.com/xinntao/ESRGAN, or a 4x RRDB model of
github.com/xinntao/Real-ESRGAN.
"""

from __future__ import annotations

import _shared
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import planer

# The two projects name the same layers differently.
ESRGAN_NAMES = "RRDB_trunk.{}.RDB{}", "trunk_conv", "upconv1", "upconv2", "HRconv"
REAL_ESRGAN_NAMES = "body.{}.rdb{}", "conv_body", "conv_up1", "conv_up2", "conv_hr"
TILE, MARGIN = 192, 16  # an exact margin would be 349 pixels, so large pictures blend a small one


class DenseBlock(nn.Module):
    def __init__(self, weights: _shared.Checkpoint, name: str) -> None:
        super().__init__()
        self.grow = nn.ModuleList(weights.conv(f"{name}.conv{n}") for n in (1, 2, 3, 4))
        self.merge = weights.conv(f"{name}.conv5")

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for conv in self.grow:
            features = torch.cat([features, F.leaky_relu(conv(features), 0.2)], 1)
        return x + 0.2 * self.merge(features)


class ESRGAN(nn.Module):
    def __init__(self, weights: _shared.Checkpoint) -> None:
        super().__init__()
        block, trunk, *tail = REAL_ESRGAN_NAMES if "conv_body" in weights else ESRGAN_NAMES
        self.first, self.groups = weights.conv("conv_first"), nn.ModuleList()
        while f"{block.format(len(self.groups), 1)}.conv1" in weights:
            names = [block.format(len(self.groups), n) for n in (1, 2, 3)]
            self.groups.append(nn.Sequential(*[DenseBlock(weights, name) for name in names]))
        self.trunk, self.tail = weights.conv(trunk), nn.Sequential()
        for name in tail:
            doubling = [nn.Upsample(scale_factor=2)] if name != tail[-1] else []
            self.tail.extend([*doubling, weights.conv(name), nn.LeakyReLU(0.2)])
        self.tail.append(weights.conv("conv_last"))

    def forward(self, x: Tensor) -> Tensor:
        x = deep = self.first(x)
        for group in self.groups:
            deep = deep + 0.2 * group(deep)
        return self.tail(x + self.trunk(deep))


def main() -> None:
    options = _shared.parse(_shared.parser(__doc__, "esrgan"))
    weights = _shared.Checkpoint(options.checkpoint)
    net = weights.convert(ESRGAN(weights), options.model, (1, 3, 16, 16))

    picture = _shared.read_picture(options.picture)
    x = _shared.to_array(picture)
    large = _shared.to_picture(planer.run_tiled(net, x, tile=TILE, margin=MARGIN))
    _shared.draw(options.output, picture.resize(large.size), large)


if __name__ == "__main__":
    main()
