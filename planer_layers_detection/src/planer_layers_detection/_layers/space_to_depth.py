"""Space to depth, in the channel orders that detectors use."""

from __future__ import annotations

from planer_core import Array, Footprint, LayerError, Shape, check_shape
from planer_layers_basic.arguments import choice, integer
from planer_layers_detection._layers.base import DetectionLayer

# Where the output's channels come from, in an input seen as (batch, channel, y, dy, x, dx).
_CHANNEL_AXES = {"dcr": (3, 5, 1), "crd": (1, 3, 5), "focus": (5, 3, 1), "reorg": (3, 5, 1)}


class SpaceToDepth(DetectionLayer):
    """Moves patches into channels, from (N, C, H * b, W * b) to (N, C * b * b, H, W).

    Args:
        block: b, the side of a patch.
        order: "dcr" (ONNX, TensorFlow), "crd" (PyTorch's pixel_unshuffle), "focus" (YOLOv5's
            stem) or "reorg" (Darknet's, which also moves values between distant positions).
    """

    name = "space_to_depth"
    family = "resampling"

    def __init__(self, block: int = 2, order: str = "dcr") -> None:
        self.block, self.order = integer("block", block, 1), choice("order", order, _CHANNEL_AXES)

    def forward(self, x: Array) -> Array:
        shape, block = self.output_shape(x.shape), self.block
        batch, channels, height, width = x.shape
        if self.order == "reorg":
            # Darknet reads the input's memory as a larger map with fewer channels.
            patches = x.reshape(batch, channels // block**2, height, block, width, block)
        else:
            patches = x.reshape(batch, channels, shape[2], block, shape[3], block)
        return patches.transpose(0, *_CHANNEL_AXES[self.order], 2, 4).reshape(shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (None,) * 4)
        (batch, channels, height, width), block = shapes[0], self.block
        if height % block or width % block:
            raise LayerError(f"the height and width must be multiples of {block}")
        if self.order == "reorg" and channels % block**2:
            raise LayerError(f"the channels must be a multiple of {block**2}")
        return batch, channels * block**2, height // block, width // block

    def flops(self, *shapes: Shape) -> int:
        return 0

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        if self.order == "reorg" or axis < -2:
            return None
        return Footprint(step=self.block, after=self.block - 1)
