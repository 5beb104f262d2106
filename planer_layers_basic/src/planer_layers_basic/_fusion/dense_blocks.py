"""Finds convolutions in a row that each read the input of the one before, and more channels."""

from __future__ import annotations

from itertools import pairwise

from planer_core import Graph, Node
from planer_layers_basic._fusion.links import Fused
from planer_layers_basic._kernels.conv.winograd import Shared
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
        links = [node.layer for node in block if isinstance(node.layer, Fused)]
        widths = [link.weights.weight.shape[1] for link in links]
        for link, known in zip(links, [0, *widths], strict=False):
            link.shared = Shared(known, widths[-1])


def _extends(earlier: Node, later: Node) -> bool:
    first, second = earlier.layer, later.layer
    if not (isinstance(first, Fused) and isinstance(second, Fused) and first.parts < second.parts):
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
        # Only layers with known shapes run in one chain, and so can hand the store on.
        and None not in (earlier.outputs[0].shape, later.outputs[0].shape)
    )
