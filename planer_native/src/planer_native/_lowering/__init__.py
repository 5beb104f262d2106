"""Turns layers into operations of the C code. `RULES` has every layer that can be."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

import planer_layers_basic as basic
from planer_core import Node
from planer_layers_basic import fused
from planer_native._caches import Append
from planer_native._lowering import (
    convolution,
    elementwise,
    integers,
    layout,
    lookup,
    norms,
    products,
    projections,
    recurrent,
    reductions,
    resampling,
)
from planer_native._lowering.builder import FLOAT32, Builder
from planer_native._lowering.levels import Rescaling

FLOATS = (FLOAT32,)
_NUMBERS = "f4", "f2", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"
ANY_TYPE = tuple(map(np.dtype, (*_NUMBERS, "bool")))


class Work(Enum):
    """What a layer does, which decides when it is worth taking from NumPy."""

    VIEW = auto()
    COPY = auto()
    ARITHMETIC = auto()


class Rule(NamedTuple):
    """`accepts` sees nodes whose values have known shapes, none of them empty.

    It must refuse whatever `lower` cannot do safely. NumPy then does it, or explains the fault.
    `types` has those that each input may have. Its last entry serves any further inputs.
    """

    lower: Callable[[Builder, Node, Any], None]
    work: Work = Work.ARITHMETIC
    accepts: Callable[[Node, Any], bool] | None = None
    types: tuple[tuple[np.dtype[Any], ...], ...] = (FLOATS,)


def _view(lower: Callable[..., None], accepts: Callable[..., bool] | None = None) -> Rule:
    return Rule(lower, Work.VIEW, accepts, (ANY_TYPE, FLOATS))


_RESHAPE = _view(layout.lower_reshape)
_PIXELS = Rule(layout.lower_pixels, Work.COPY, layout.accepts_pixels)
_OPERATOR = Rule(elementwise.lower_operator, accepts=elementwise.accepts_operator)
_RECURRENT = Rule(recurrent.lower, accepts=recurrent.accepts)
_POOL = Rule(resampling.lower_pool, accepts=resampling.accepts_pool)
_SOFTMAX = Rule(norms.lower_softmax, accepts=norms.accepts_softmax)

# By exact type, since a subclass may compute anything.
RULES: dict[type, Rule] = {
    fused.FusedConv: Rule(convolution.lower, accepts=convolution.accepts),
    fused.FusedDense: Rule(products.lower_dense),
    fused.FusedInteger: Rule(integers.lower, accepts=integers.accepts),
    Rescaling: Rule(integers.lower),  # which takes the place of each of those
    fused.FusedAttention: Rule(
        products.lower_attention,
        accepts=products.accepts_attention,
        types=(FLOATS, FLOATS, FLOATS, (FLOAT32, np.dtype(bool)), FLOATS),
    ),
    fused.FusedElementwise: Rule(elementwise.lower_elementwise),
    fused.FusedGate: Rule(elementwise.lower_gate, accepts=elementwise.accepts_image),
    fused.FusedNorm: Rule(norms.lower_norm, accepts=norms.accepts_norm),
    fused.FusedShuffle: Rule(layout.lower_shuffle, Work.COPY, layout.accepts_shuffle),
    **dict.fromkeys(elementwise.OPERATORS, _OPERATOR),
    basic.MatMul: Rule(products.lower_matmul, accepts=products.accepts_matmul),
    **dict.fromkeys((basic.RNN, basic.GRU, basic.LSTM), _RECURRENT),
    basic.RoundBlocks: Rule(projections.lower_rounding, accepts=projections.accepts_rounding),
    basic.Softmax: _SOFTMAX,
    basic.LogSoftmax: _SOFTMAX,
    basic.Reduce: Rule(reductions.lower_reduce, accepts=reductions.accepts_reduce),
    basic.GlobalPool: Rule(reductions.lower_global_pool, accepts=elementwise.accepts_image),
    basic.Maxpool: _POOL,
    basic.Avgpool: _POOL,
    basic.AdaptivePool: Rule(
        resampling.lower_adaptive_pool, accepts=resampling.accepts_adaptive_pool
    ),
    basic.UpSample: Rule(resampling.lower_resize, accepts=resampling.accepts_resize),
    basic.Concatenate: Rule(layout.lower_concatenate, Work.COPY, layout.has_one_type, (ANY_TYPE,)),
    basic.Embedding: Rule(lookup.lower_rows, Work.COPY, lookup.accepts_rows, (lookup.INDICES,)),
    basic.Gather: Rule(lookup.lower_rows, Work.COPY, lookup.accepts_rows, (FLOATS, lookup.INDICES)),
    Append: Rule(lookup.lower_append, Work.COPY, types=(FLOATS, FLOATS, lookup.INDICES)),
    basic.Pad: Rule(layout.lower_pad, Work.COPY, layout.accepts_pad),
    basic.Roll: Rule(layout.lower_roll, Work.COPY, layout.accepts_axes),
    basic.PixelShuffle: _PIXELS,
    basic.PixelUnshuffle: _PIXELS,
    basic.Reshape: _RESHAPE,
    basic.Flatten: _RESHAPE,
    basic.Squeeze: _RESHAPE,
    basic.Unsqueeze: _RESHAPE,
    basic.Permute: _view(layout.lower_permute),
    basic.Expand: _view(layout.lower_expand),
    basic.Flip: _view(layout.lower_flip, layout.accepts_axes),
    basic.Index: _view(layout.lower_index),
    basic.Split: _view(layout.lower_split),
}
