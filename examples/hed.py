"""Find the edges in a picture with HED (Xie and Tu, 2015).

    python examples/hed.py hed_pretrained_bsds.caffemodel photo.jpg

The checkpoint is the Caffe model of github.com/s9xie/hed, or network-bsds500.pytorch, its port at
github.com/sniklaus/pytorch-hed. Both run as that port does: the side outputs are resized, where
Caffe pads the picture and crops them.
"""

from __future__ import annotations

from pathlib import Path

import _caffe
import _shared
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

BGR_MEAN = np.float32([104.00698793, 116.66876762, 122.67891434]).reshape(3, 1, 1)
STAGES = {"One": (0, 2), "Two": (1, 3), "Thr": (1, 3, 5), "Fou": (1, 3, 5), "Fiv": (1, 3, 5)}


class HED(nn.Module):
    """Takes blue, green and red from 0 to 255, less their means."""

    def __init__(self, weights: _shared.Checkpoint) -> None:
        super().__init__()
        prefix = "net" if "netVggOne.0" in weights else "module"
        self.stages = nn.ModuleList()
        for stage, positions in STAGES.items():
            layers = [nn.MaxPool2d(2)] if self.stages else []
            for position in positions:
                layers += [weights.conv(f"{prefix}Vgg{stage}.{position}"), nn.ReLU()]
            self.stages.append(nn.Sequential(*layers))
        self.sides = nn.ModuleList(weights.conv(f"{prefix}Score{stage}") for stage in STAGES)
        self.fuse = weights.conv(f"{prefix}Combine.0")

    def forward(self, x: Tensor) -> Tensor:
        size, edges = x.shape[2:], []
        for stage, side in zip(self.stages, self.sides, strict=True):
            x = stage(x)
            edges.append(F.interpolate(side(x), size, mode="bilinear"))
        return self.fuse(torch.cat(edges, 1)).sigmoid()


def from_caffe(path: Path) -> dict[str, Tensor]:
    """The Caffe model's weights under the port's names."""
    layers = {"new-score-weighting": ("moduleCombine.0", 1)}
    for number, (stage, positions) in enumerate(STAGES.items(), 1):
        layers[f"score-dsn{number}"] = f"moduleScore{stage}", 1
        for depth, position in enumerate(positions, 1):
            layers[f"conv{number}_{depth}"] = f"moduleVgg{stage}.{position}", 3
    state = {}
    for layer, blobs in _caffe.read_blobs(path).items():
        if layer in layers:
            (name, kernel), (weight, bias) = layers[layer], map(torch.tensor, blobs)
            state[f"{name}.weight"] = weight.view(len(bias), -1, kernel, kernel)
            state[f"{name}.bias"] = bias
    return state


def main() -> None:
    options = _shared.parse(_shared.parser(__doc__, "hed"))
    path = options.checkpoint
    weights = _shared.Checkpoint(path, from_caffe(path) if path.suffix == ".caffemodel" else None)
    net = weights.convert(HED(weights), options.model, (1, 3, 64, 64))

    picture = _shared.read_picture(options.picture)
    edges = net(_shared.to_array(picture)[:, ::-1] * 255 - BGR_MEAN)
    _shared.draw(options.output, picture, _shared.to_picture(1 - edges))


if __name__ == "__main__":
    main()
