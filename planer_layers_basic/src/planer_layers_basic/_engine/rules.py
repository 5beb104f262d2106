"""The table of the layers that can run in a chain."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from planer_core import Node
from planer_layers_basic._engine import products, shapes, values
from planer_layers_basic._engine.builder import Builder
from planer_layers_basic._engine.views import View
from planer_layers_basic._fusion import layers as fused
from planer_layers_basic._layers.nn.activations import Softmax
from planer_layers_basic._layers.nn.pooling import Avgpool, GlobalPool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.padding import Pad
from planer_layers_basic._layers.tensor.shapes import Flatten, Permute, Reshape, Squeeze, Unsqueeze
from planer_layers_basic._layers.tensor.slicing import Concatenate, Index, Split

_SMALL = 1 << 15  # values for which a plain layer is done before a chain has started


def _rank(node: Node) -> int:
    return len(node.inputs[0].shape or ())


class Rule(NamedTuple):
    """How to `add` a layer's kernels to a schedule, and whether it `fits` them at these shapes.

    A layer starts a chain only if its result has `fewest` values. Any layer can continue one.
    """

    add: Callable[[Builder, Any, Node], View | list[View]]
    fits: Callable[[Any, Node], bool] = lambda layer, node: True
    fewest: float = 0


# By the exact class, since another plugin's subclass may compute anything.
RULES: dict[type, Rule] = {
    fused.FusedConv: Rule(products.convolution),
    fused.FusedDense: Rule(products.dense),
    fused.FusedGate: Rule(products.gate),
    fused.FusedAttention: Rule(products.attention, products.attention_fits),
    fused.FusedNorm: Rule(values.norm, values.norm_fits),
    fused.FusedElementwise: Rule(
        values.elementwise, lambda layer, node: layer.scale is None or _rank(node) > 2, _SMALL
    ),
    fused.FusedShuffle: Rule(shapes.shuffle, fewest=_SMALL),
    Softmax: Rule(
        values.softmax, lambda layer, node: -_rank(node) <= layer.axis < _rank(node), _SMALL
    ),
    Maxpool: Rule(shapes.resample, shapes.pool_fits),
    Avgpool: Rule(shapes.resample, shapes.pool_fits),
    UpSample: Rule(shapes.resample, shapes.resize_fits),
    GlobalPool: Rule(
        shapes.global_pool,
        lambda layer, node: layer.mode == "average" and _rank(node) > 2,
        math.inf,
    ),
    Concatenate: Rule(shapes.concatenate, fewest=math.inf),
    Pad: Rule(shapes.pad, shapes.pad_fits, math.inf),
    Split: Rule(shapes.split, fewest=math.inf),
    Index: Rule(shapes.index, shapes.index_fits, math.inf),
    Permute: Rule(shapes.permute, fewest=math.inf),
    **dict.fromkeys((Reshape, Flatten, Squeeze, Unsqueeze), Rule(shapes.reshape, fewest=math.inf)),
}
