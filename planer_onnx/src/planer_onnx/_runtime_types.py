"""The types of the results of ONNX Runtime's own ops, for which onnx has no schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto

from planer_onnx._types import Type


class _Result(NamedTuple):
    """A result has the type of the input at `like`, or else `code`.

    Its rank is `rank`, or else the highest of the inputs at `broadcasts`. Its sizes stay unknown.
    """

    like: int | None = 0
    rank: int | None = None
    broadcasts: tuple[int, ...] = ()
    code: int = TensorProto.FLOAT


_AS_FIRST = _Result(broadcasts=(0,))
_LENGTHS = _Result(None, 1, code=TensorProto.INT32)
_FAMILIES: dict[str, tuple[_Result, ...]] = {
    "Gelu BiasGelu FastGelu QuickGelu FusedConv FusedGemm MatMulNBits MatMulBnb4 "
    "RotaryEmbedding "
    "SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization "
    "QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConv QLinearAveragePool "
    "QLinearGlobalAveragePool": (_AS_FIRST,) * 4,
    "FusedMatMul TransposeMatMul DynamicQuantizeMatMul": (_Result(),),
    "Attention": (_Result(rank=3), _Result(rank=5)),
    "QAttention": (_Result(2, 3), _Result(2, 5)),
    "MultiHeadAttention GroupQueryAttention": (_Result(rank=3), _Result(rank=4), _Result(rank=4)),
    "EmbedLayerNormalization": (_Result(2, 3), _LENGTHS, _Result(2, 3)),
    "QEmbedLayerNormalization": (_Result(None, 3), _LENGTHS),
    "QuantizeLinear": (_Result(2, broadcasts=(0,), code=TensorProto.UINT8),),
    "DequantizeLinear": (_Result(1, broadcasts=(0,)),),
    "QLinearAdd QLinearMul": (_Result(broadcasts=(0, 3)),),
    "QLinearConcat": (_Result(2, broadcasts=(2,)),),
    "QLinearWhere": (_Result(1, broadcasts=(0, 1, 4)),),
    "QGemm": (_Result(8, 2),),
    "MatMulIntegerToFloat GatherBlockQuantized": (_Result(2),),
    "DynamicQuantizeLSTM": (_Result(rank=4), _Result(rank=3), _Result(rank=3)),
}
_RESULTS = {op: results for ops, results in _FAMILIES.items() for op in ops.split()}


def runtime_types(op: str, domain: str, inputs: Sequence[Type | None], count: int) -> list[Type]:
    """The types of `count` results. Nothing is known of those of any other op."""
    results = _RESULTS.get(op, ()) if domain in ("com.microsoft", "") else ()
    given = {position: known for position, known in enumerate(inputs) if known is not None}

    def described(result: _Result) -> Type:
        shapes = [given.get(position, Type()).shape for position in result.broadcasts]
        rank = result.rank
        if shapes and None not in shapes:
            rank = max(len(shape or ()) for shape in shapes)
        code = given[result.like].code if result.like in given else result.code
        return Type(code, None if rank is None else (None,) * rank)

    return [*map(described, results), *[Type()] * count][:count]
