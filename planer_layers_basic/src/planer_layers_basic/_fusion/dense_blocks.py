"""Finds convolutions in a row that each read the input of the one before, and more channels."""

from __future__ import annotations

from itertools import pairwise

from planer_core import Graph, Node
from planer_layers_basic._fusion.fused import Weighted
from planer_layers_basic._kernels.conv.winograd import DenseBlock
from planer_layers_basic._layers.nn.conv import Conv2d

_LIGHT = 9 << 15  # weights; with more, the product outweighs the transforms


def share_transforms(graph: Graph) -> None:
    """Tell such layers that they can share one transform of each feature."""
    blocks: list[list[Node]] = []
    for earlier, later in pairwise(graph.nodes):
        if _extends(earlier, later):
            if not blocks or blocks[-1][-1] is not earlier:
                blocks.append([earlier])
            blocks[-1].append(later)
    for block in blocks:
        layers = [node.layer for node in block if isinstance(node.layer, Weighted)]
        widths = [layer.weights.weight.shape[1] for layer in layers]
        for layer, known in zip(layers, [0, *widths], strict=False):
            layer.block = DenseBlock(known, widths[-1])


def _extends(earlier: Node, later: Node) -> bool:
    first, second = earlier.layer, later.layer
    if not (
        isinstance(first, Weighted) and isinstance(second, Weighted) and first.parts < second.parts
    ):
        return False
    a, b = first.main, second.main
    return (
        type(a) is Conv2d
        and type(b) is Conv2d
        and (a.kernel, a.stride, a.dilation, a.padding)
        == (b.kernel, b.stride, b.dilation, b.padding)
        and a.groups == b.groups == 1
        and max(a.weight.size, b.weight.size) <= _LIGHT
        and earlier.inputs[: first.parts] == later.inputs[: first.parts]
        # Only layers with known shapes run in one chain, and so can share their carryover.
        and None not in (earlier.outputs[0].shape, later.outputs[0].shape)
    )
