"""Cases for the ops on tensors."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from support.op_cases.parts import (
    Applied,
    each,
    ints,
    line,
    on,
    places,
    with_nan,
)

ARITHMETIC = {
    **each(
        "abs neg sign floor ceil round trunc frac square exp exp2 expm1 sin cos sinh cosh atan "
        "asinh erf erfc deg2rad rad2deg sinc",
        lambda f, x: f(x * 2),
    ),
    **each(
        "sqrt rsqrt reciprocal log log2 log10 log1p tan asin arccos atanh",
        lambda f, x: f(x.sigmoid() * 0.9),
    ),
    **each(
        "maximum minimum atan2 hypot copysign logaddexp true_divide", lambda f, x: f(x, x[0] + 3)
    ),
    **each("fmax fmin", lambda f, x: f(with_nan(x), with_nan(x.flip(3)))),
    **each("bitwise_and bitwise_or bitwise_xor", lambda f, x: (f(ints(x), 6), f(x > 0, x < 1))),
    "acosh": lambda x: (x.abs() + 1).acosh(),
    "shifts": lambda x: (places(x) << 2, ints(x) >> places(x), ~ints(x), ~(x > 0)),
    "alpha": lambda x: (x.add(x[0], alpha=-2), x.sub(3, alpha=2), torch.rsub(x, x[0], alpha=3)),
    "scalar_first": lambda x: (2 - x, 2 / (x.abs() + 1), 2**x, 7 % (places(x) + 1)),
    "division": lambda x: (x // 0.3, x.div(0.3, rounding_mode="trunc"), x % -0.7, x.fmod(0.7)),
    "integer_division": lambda x: (ints(x) // -3, ints(x) / 3, ints(x) % 3, ints(x).fmod(3)),
    "powers": lambda x: (x**2, x**3, x.abs() ** x, ints(x) ** 2, places(x) ** 0.5),
    "round_decimals": lambda x: (x.round(decimals=1), (x * 99).round(decimals=-1)),
    "addcmul": lambda x: (x.addcmul(x, x[0], value=2), x.addcdiv(x, x.abs() + 1, value=-1)),
    "lerp": lambda x: (x.lerp(x[0], 0.3), x.lerp(x[0], x[1])),
    "ldexp": lambda x: x.ldexp(places(x)),
    "logit": lambda x: (x.sigmoid().logit(), x.logit(0.1)),
    "xlogy": lambda x: torch.xlogy(x.relu(), x.relu()),
    "heaviside": lambda x: x.round().heaviside(x[0]),
    "nan_to_num": lambda x: (with_nan(x).nan_to_num(), with_nan(x).nan_to_num(1, 2, 3)),
    "fake_quantize": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 3, 0, 15),
    "fake_quantize_channels": Applied(
        lambda x, step, zero: torch.fake_quantize_per_channel_affine(x, step, zero, 1, -8, 7),
        torch.tensor([0.1, 0.2, 0.3, 0.4]),
        torch.tensor([0, 1, -2, 3], dtype=torch.int32),
    ),
    "by_sizes": lambda x: (x / x.shape[2], x * x.shape[3] ** -0.5, x + x.numel() // 7),
    "promotion": lambda x: (
        ints(x, torch.int32) + 1,
        ints(x, torch.int32) * 0.5,
        ints(x, torch.int16) * ints(x).sum(),
        ints(x) * x.double().sum(),
        x * x.double().sum(),
        x + x.double(),
        places(x).to(torch.uint8) + ints(x, torch.int8),
        places(x).to(torch.uint8) - 2,
        (x > 0) + (x > 1),
        (x > 0) * 2,
        (x > 0) * x,
        ints(x).sin(),
        ints(x).sigmoid(),
    ),
}

LOGIC = {
    **each("eq ne lt le gt ge greater less_equal", lambda f, x: f(ints(x), ints(x[0]))),
    **each("isnan isinf isneginf isposinf isfinite", lambda f, x: f(with_nan(x))),
    **each("logical_and logical_or logical_xor", lambda f, x: f(ints(x), x[0].relu())),
    "mixed_comparison": lambda x: (ints(x) > 0.5, ints(x) / 10 == 0.1, (x > 0) == 1, x < ints(x)),
    "logical_not": lambda x: ints(x).logical_not(),
    "signbit": lambda x: (x.round() * 0).signbit(),
    "where": lambda x: (torch.where(x > 0, ints(x), x), torch.where(x > 0, 1, 0.5)),
    "masked_fill": lambda x: (x.masked_fill(x[0] > 0, -math.inf), x.masked_fill(x > 0, x.min())),
    "isclose": lambda x: torch.isclose(with_nan(x), with_nan(x.flip(3)), 0.5, 0.1, True),
    "isin": Applied(lambda x, of: torch.isin(ints(x), of, invert=True), torch.tensor([1, -3])),
    "bucketize": Applied(
        lambda x, edges: [torch.bucketize(x.round(), edges, right=side) for side in (False, True)],
        torch.tensor([-1.0, 0.0, 0.5]),
    ),
    "searchsorted": lambda x: torch.searchsorted(x.sort().values, x[..., :3], out_int32=True),
}

REDUCTIONS = {
    **each(
        "sum mean amax amin logsumexp var std var_mean std_mean",
        lambda f, x: (f(x, (1, 3)), f(x, -1, keepdim=True)),
    ),
    **each(
        "max min argmax argmin median prod",
        lambda f, x: (f(x[..., :1, :2]), f(x, 1), f(x, -2, keepdim=True)),
    ),
    **each("any all", lambda f, x: (f(x > 0), f(ints(x), 1), f(x > 0, (0, 1), keepdim=True))),
    "whole": lambda x: (x.sum(), x.mean(), x.var(), x.std(False), x.sum(()), x.sum().sum(0)),
    "typed_sums": lambda x: (
        (x > 0).sum(1),
        ints(x, torch.int8).sum(1),
        (x * 4).sum(1, dtype=torch.int32),
        ints(x).mean(1, dtype=torch.float32),
    ),
    "correction": lambda x: (x.var(1, correction=2), x.std(1, unbiased=False)),
    "nan_sums": lambda x: (with_nan(x.abs()).nansum(2), with_nan(x.abs()).nanmean((2, 3))),
    "median_of_nan": lambda x: with_nan(x).median(1).values,
    "elementwise_max": lambda x: (torch.max(x, x[0]), torch.min(x, ints(x))),
    "aminmax": lambda x: x.aminmax(dim=1),
    "count_nonzero": lambda x: (ints(x).count_nonzero(), x.relu().count_nonzero((1, 2))),
    "norms": lambda x: [x.norm(p, (1, 2)) for p in (1, 2, 3, math.inf, -math.inf, "fro")],
    "zero_norm": lambda x: torch.linalg.vector_norm(x.relu(), 0, 1, True),
    "matrix_norms": lambda x: [torch.linalg.norm(x, p, (1, 3)) for p in (None, 1, -math.inf)],
    "cosine_similarity": lambda x: F.cosine_similarity(x, x[:1, :1], 1),
    "pairwise_distance": lambda x: F.pairwise_distance(x, x[0].flip(0), 1.5, keepdim=True),
    "cdist": lambda x: (torch.cdist(x, x[0, :, 2:] + 1), torch.cdist(x, x[:, :, 3:], 1)),
    "accumulate": lambda x: (x.cumsum(2), x.cumprod(1), (x > 0).cumsum(1, dtype=torch.int32)),
    "topk": lambda x: (x.topk(3), x.topk(x.shape[2] // 2, 2, largest=False)),
    "sort": lambda x: (x.sort(1), ints(x).sort(descending=True, stable=True), x.argsort(2)),
    "running_extremes": lambda x: (x.cummax(2), ints(x).cummin(-1)),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "quantile": lambda x: (
        x.quantile(0.3),
        x.quantile(torch.tensor([0.1, 0.85]), 2, keepdim=True),
        with_nan(x.abs()).quantile(0.43, -1, interpolation="midpoint"),
        x.quantile(0.43, 1, interpolation="higher"),
    ),
    "kthvalue": lambda x: x.kthvalue(3, 2),
}

SHAPES = {
    "reshape": lambda x: (x.view(x.shape[0], 2, -1, x.shape[3]), x.ravel(), x.mT.reshape_as(x)),
    "flatten": lambda x: (x.flatten(), x.flatten(1, -2), x.sum().flatten()),
    "unflatten": lambda x: (x.unflatten(1, (2, -1)), line(x).unflatten(-1, x.shape[2:])),
    "squeeze": lambda x: (x[:, :1].squeeze(1), x[:, :1, :1].squeeze((1, 2)), x.unsqueeze(-2)),
    "at_least": lambda x: (torch.atleast_3d(x[0, 0, 0]), torch.atleast_2d(x.sum())),
    "permute": lambda x: (x.permute(0, -1, 1, 2), x[0, 0].T, x.transpose(-1, 1), x.swapaxes(0, 2)),
    "movedim": lambda x: (x.movedim(1, -1), x.movedim((0, 3), (2, 0))),
    "expand": lambda x: (x[:, :1].expand(2, -1, 3, -1, -1), x[0].expand_as(x)),
    "broadcast_tensors": lambda x: torch.broadcast_tensors(x[:, :1, :1], x[0, :, :, :1], x.sum()),
    "meshgrid": lambda x: [
        torch.meshgrid(x[0, 0, 0], x[0, 0, :, 0], x[0, :, 0, 0], indexing=how)
        for how in ("ij", "xy")
    ],
    "repeat": lambda x: (x.repeat(2, 1, 2, 1, 1), x.tile(2, 1), x[0, 0].repeat(x.shape[0], 1)),
    "repeat_interleave": lambda x: (x.repeat_interleave(2, 1), x.repeat_interleave(3)),
    "flip": lambda x: (x.flip(1, -1), x.fliplr(), x.flipud()),
    "rot90": lambda x: [x.rot90(k, (2, 3)) for k in (-1, 0, 1, 2)],
    "roll": lambda x: (x.roll((2, -3), (2, 3)), x.roll(5), x.roll(x.shape[2] // 2, 2)),
    "windows": lambda x: x.unfold(2, 3, 2),
    "shape_as_tensor": lambda x: torch._shape_as_tensor(x),
}

JOINING = {
    "cat": lambda x: (torch.cat([x, ints(x), x[:, :1]], 1), torch.cat([x.new_zeros(0), x], -1)),
    "stack": lambda x: (torch.stack([x, -x], -1), torch.stack([x], 1)),
    **each(
        "hstack vstack dstack column_stack",
        lambda f, x: (f([x, -x]), f([x[0, 0, 0], x[0, 1, 0]])),
    ),
    "split": lambda x: (x.split(3, 1), x.split([1, 3], 1), x.split([2, x.shape[2] - 2], 2)),
    "chunk": lambda x: (x.chunk(2, -1), x.chunk(3, 1), x.chunk(1)),
    "unbind": lambda x: x.unbind(1),
    "tensor_split": lambda x: (x.tensor_split(4, 2), x.tensor_split([2, 5], -1), x.hsplit(2)),
    "diff": lambda x: (x.diff(2), x.diff(dim=1, prepend=x[:, :1]), (x > 0).diff()),
}


def _assigned(write):
    def case(x):
        y = x * 1
        write(y, x)
        return y

    return case


_ROWS = torch.tensor([3, 0, 3])

INDEXING = {
    "slices": lambda x: (x[:, 1:, -4:, ::3], x[..., : x.shape[3] // 2], x.narrow(2, -3, 2)),
    "select": lambda x: (x[-1, :, 2], x[:, :, x.shape[2] // 2], x[0, 0, 0, 0]),
    "slice_scatter": lambda x: x.slice_scatter(-x[:, :, 1:7:2], 2, 1, 7, 2),
    "select_scatter": lambda x: x.select_scatter(x[..., 0], -1, -2),
    "index": lambda x: (x[:, places(x)[0, 0]], x[:, [0, 3], :, [1, -1]], x[:, [[0], [1]], [2, 3]]),
    "put_number": _assigned(lambda y, x: y.__setitem__(x[:, :, 0, 0] > 0, 2.0)),
    "put_rows": _assigned(lambda y, x: y.__setitem__((slice(None), [3, 1]), x[:, :2])),
    "put_accumulate": Applied(
        lambda x, rows: x[0].index_put((rows,), x[1, :3], accumulate=True), _ROWS
    ),
    "index_select": Applied(lambda x, i: (x.index_select(1, i), x.index_select(2, i[0])), _ROWS),
    "index_updates": Applied(
        lambda x, rows: (
            x.index_add(1, rows, x[:, :3], alpha=2),
            x.index_copy(2, rows[:2], x[:, :, 5:7]),
            x.index_fill(-1, rows, 3),
        ),
        _ROWS,
    ),
    "embedding": on(places, nn.Embedding(4, 3, padding_idx=1)),
    "embedding_computed": lambda x: F.embedding(places(x), x[0, 0]),
    "one_hot": lambda x: F.one_hot(places(x), 5),
    "gather": lambda x: (x.gather(2, places(x)[:, :2]), x.take(places(x))),
    "take_along_dim": lambda x: (x.take_along_dim(places(x)[:1], 1), x.take_along_dim(places(x))),
    "scatter": lambda x: (x.scatter(1, x.argsort(1)[:, :2], -x), x.scatter(2, places(x), 2)),
    "scatter_add": lambda x: x.scatter_add(1, places(x), x),
    "scatter_reduce": lambda x: [
        x.scatter_reduce(2, places(x), x, how, include_self=own)
        for how, own in (("amax", True), ("mean", False), ("prod", True))
    ],
    "triangles": lambda x: (x.tril(), x.triu(2), (x > 0).tril(-1)),
    "diagonal": lambda x: (x.diagonal(1, 3, 1), x[0, 0].diag(-2), x[0, 0].trace()),
    "diag_embed": lambda x: (x[0].diag_embed(1, 0, 2), x[0, 0, 0].diag()),
    "diagonal_scatter": lambda x: x.diagonal_scatter(-x.diagonal(-1, 1, 2), -1, 1, 2),
}

FACTORIES = {
    "like": lambda x: (torch.zeros_like(x), torch.ones_like(x, dtype=bool), torch.full_like(x, 2)),
    "new": lambda x: (x.new_ones(x.shape[2], 2), ints(x).new_full((x.shape[0],), 2.7)),
    "sized": lambda x: (torch.zeros(x.shape[2:]), torch.full((x.shape[3],), 3)),
    "empty_then_filled": lambda x: (torch.empty_like(x).copy_(ints(x[0])), (x * 1).fill_(x.max())),
    "arange": lambda x: (
        torch.arange(x.shape[2]),
        torch.arange(x.shape[3], 0, -3, dtype=torch.float32),
        torch.arange(0.5, x.shape[3], 0.7),
    ),
    "linspace": lambda x: torch.linspace(-1, 1, x.shape[2]),
    "eye": lambda x: (torch.eye(x.shape[2]), torch.eye(x.shape[2], x.shape[3], dtype=torch.int32)),
}


DATA_DEPENDENT_SHAPES = {
    "mask": lambda x: (x[x > 0], x[:, x[0] > 0], x.masked_select(x[0] > 1)),
    "nonzero": lambda x: ((x > 1).nonzero(), torch.where(x > 1), ints(x).nonzero(as_tuple=True)),
    "masked_scatter": lambda x: x.masked_scatter(x[0] > 0, x.flip(1)),
    "put_by_mask": _assigned(lambda y, x: y.__setitem__(x > 0, -x[x > 0])),
    "repeat_by_counts": lambda x: x.repeat_interleave(places(x)[0, :, 0, 0] + 1, 1),
}
