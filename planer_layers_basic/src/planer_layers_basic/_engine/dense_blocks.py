"""Finds convolutions in a row that each read the input of the one before, and more channels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from planer_core import Node
from planer_layers_basic._fusion.layers import FusedConv
from planer_layers_basic._kernels.conv.geometry import DenseBlock
from planer_layers_basic._layers.nn.conv import Conv2d

_LIGHT = 9 << 15  # weights; with more, the product outweighs the transforms


def dense_blocks(nodes: Sequence[Node]) -> dict[Node, DenseBlock]:
    """The nodes that can share one transform of each feature, and what each finds done."""
    blocks: list[list[Any]] = []
    for earlier, later in pairwise(nodes):
        if _extends(earlier, later):
            if not blocks or blocks[-1][-1] is not earlier:
                blocks.append([earlier])
            blocks[-1].append(later)
    found = {}
    for block in blocks:
        widths = [node.layer.layer.in_channels for node in block]
        for node, known in zip(block, [0, *widths], strict=False):
            found[node] = DenseBlock(known, widths[-1])
    return found


def _extends(earlier: Node, later: Node) -> bool:
    first, second = earlier.layer, later.layer
    if not (type(first) is type(second) is FusedConv and first.parts < second.parts):
        return False
    a, b = first.layer, second.layer
    return (
        type(a) is type(b) is Conv2d
        and not (first.direct or second.direct)
        and (a.kernel, a.stride, a.dilation, a.padding)
        == (b.kernel, b.stride, b.dilation, b.padding)
        and a.groups == b.groups == 1
        and max(a.weight.size, b.weight.size) <= _LIGHT
        and earlier.inputs[: first.parts] == later.inputs[: first.parts]
    )
