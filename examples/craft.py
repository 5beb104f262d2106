"""Find the words in a picture with CRAFT (Baek et al., 2019).

    python examples/craft.py craft_mlt_25k.pth page.png

The checkpoint is one of those that github.com/clovaai/CRAFT-pytorch publishes.
"""

from __future__ import annotations

import _shared
import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageDraw
from scipy import ndimage
from torch import Tensor, nn

FAINT, SURE = 0.4, 0.7  # a word is a patch of faint scores that holds a sure character


class CRAFT(nn.Module):
    """Gives two maps at half size: the centres of characters, and the links between them."""

    def __init__(self, weights: _shared.Checkpoint) -> None:
        super().__init__()

        def vgg(part: int, before: tuple[int, ...], after: tuple[int, ...]) -> nn.Sequential:
            name = f"basenet.slice{part}"
            first, second = (weights.conv_norm_relu(name, *each) for each in (before, after))
            return nn.Sequential(*first, nn.MaxPool2d(2), *second)

        # The published net rectifies its first three skips in place, but never the last one.
        last = vgg(4, (30,), (34, 37))[:-1]
        self.stages = nn.ModuleList(
            [vgg(1, (0, 3), (7, 10)), vgg(2, (), (14, 17)), vgg(3, (20,), (24, 27)), last]
        )
        self.context = nn.Sequential(
            nn.MaxPool2d(3, 1, 1),
            weights.conv("basenet.slice5.1", dilation=6),
            weights.conv("basenet.slice5.2"),
        )
        self.ups = nn.ModuleList(
            weights.conv_norm_relu(f"upconv{level}.conv", 0, 3) for level in (1, 2, 3, 4)
        )
        self.head = nn.Sequential(weights.conv("conv_cls.0"))
        for position in 2, 4, 6, 8:
            self.head.extend([nn.ReLU(), weights.conv(f"conv_cls.{position}")])

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        x = self.context(x)
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            x = up(torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1))
        return self.head(x)


def words(characters: np.ndarray, links: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Left, top, right and bottom of each word, in the picture's pixels."""
    patches, _ = ndimage.label((characters > FAINT) | (links > FAINT))
    boxes = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(patches), 1):
        if characters[rows, columns][patches[rows, columns] == label].max() > SURE:
            grow = min(rows.stop - rows.start, columns.stop - columns.start) // 2
            left, top, right, bottom = columns.start, rows.start, columns.stop, rows.stop
            boxes.append((2 * left - grow, 2 * top - grow, 2 * right + grow, 2 * bottom + grow))
    return boxes


def main() -> None:
    parser = _shared.parser(__doc__, "craft")
    parser.add_argument("--zoom", type=float, default=1.5, help="enlarge small print first")
    options = _shared.parse(parser)
    weights = _shared.Checkpoint(options.checkpoint)
    net = weights.convert(CRAFT(weights), options.model, (1, 3, 64, 64))

    picture = _shared.read_picture(options.picture)
    picture = picture.resize([round(side * options.zoom) for side in picture.size])
    scores = net((_shared.to_array(picture) - _shared.IMAGENET_MEAN) / _shared.IMAGENET_STD)

    boxes = words(*scores[0])
    print(f"found {len(boxes)} words")
    for box in boxes:
        ImageDraw.Draw(picture).rectangle(box, outline="#e03131", width=2)
    _shared.draw(options.output, picture, _shared.to_picture(scores[:, :1]).resize(picture.size))


if __name__ == "__main__":
    main()
