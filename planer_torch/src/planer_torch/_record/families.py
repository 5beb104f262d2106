"""Groups of ATen ops, and the kind of table that holds a rule for each group."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

PADS = "pad constant_pad_nd reflection_padNd replication_padNd"
POOLS = "max_poolNd max_poolNd_with_indices avg_poolNd"
RESIZES = (
    "adaptive_avg_poolNd _adaptive_avg_poolNd upsample_nearestNd _upsample_nearest_exactNd "
    "upsample_linearNd upsample_bilinearNd upsample_bicubicNd upsample_trilinearNd "
    "_upsample_bilinearNd_aa _upsample_bicubicNd_aa"
)
FACTORIES = "zeros ones full empty new_zeros new_ones new_full new_empty"
END = 2**63 - 1  # how ATen writes the open end of a slice


def family(op: str) -> str:
    """An op's name without `aten::`, and with `Nd` for 1d, 2d or 3d."""
    return re.sub(r"[123]d(?=_|$)", "Nd", op.removeprefix("aten::"))


class Rules(dict[str, Callable[..., Any]]):
    """Functions by family. `@rules("slice select")` adds one."""

    def __call__(self, *families: str) -> Callable[[_Rule], _Rule]:
        def add(rule: _Rule) -> _Rule:
            self.update(dict.fromkeys(" ".join(families).split(), rule))
            return rule

        return add


def is_whole_slice(args: dict[str, Any], size: Any) -> bool:
    """Whether `aten::slice` with these arguments keeps all of an axis of this size."""
    return args["start"] in (None, 0) and args["end"] in (None, END, size) and args["step"] == 1
