"""One small function for each ATen converter and each of its arguments, by family.

Each takes a tensor of shape `SHAPE`, and must also hold at `OTHER_SHAPE`. PyTorch is the reference.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

SHAPE, OTHER_SHAPE = (2, 4, 9, 12), (3, 4, 14, 11)
aten = torch.ops.aten
_generator = torch.Generator().manual_seed(0)


def weights(*shape):
    return torch.randn(shape, generator=_generator)


class Applied(nn.Module):
    """Calls `function(x, *parts)`, where the parts are modules and constant tensors."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.count = function, len(parts)
        for number, part in enumerate(parts):
            held = part if isinstance(part, nn.Module) else nn.Parameter(part, requires_grad=False)
            setattr(self, f"part{number}", held)
            for tensor in part.parameters() if held is part else ():
                tensor.data = 0.5 * weights(*tensor.shape)

    def forward(self, x):
        return self.function(x, *(getattr(self, f"part{n}") for n in range(self.count)))


def on(prepare, module):
    return Applied(lambda x, layer: layer(prepare(x)), module)


def same(x):
    return x


def line(x):
    return x.flatten(2)


def volume(x):
    return torch.stack([x, x.flip(1), -x, x * x], 2)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def ints(x, dtype=torch.int64):
    return (x * 4).to(dtype)


def places(x):
    """Indices from 0 to 3 that depend on the data."""
    return (x.abs() * 7).long() % 4


def with_nan(x):
    return torch.where(x > 1.5, math.nan, torch.where(x < -1.5, -math.inf, x))


def with_statistics(norm):
    norm.running_mean.copy_(weights(4))
    norm.running_var.copy_(weights(4).abs() + 0.2)
    return norm


def each(names, call):
    """A case for each of these functions of torch or torch.nn.functional."""
    functions = {name: getattr(torch, name, None) or getattr(F, name) for name in names.split()}
    return {name: lambda x, f=function: call(f, x) for name, function in functions.items()}


CONVOLUTION = {
    "conv1d": on(line, nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2)),
    "conv2d": on(same, nn.Conv2d(4, 3, (3, 2), (2, 1), (1, 0), bias=False)),
    "conv3d": on(volume, nn.Conv3d(4, 2, (2, 3, 3), (1, 2, 1), 1)),
    "conv_same": on(same, nn.Conv2d(4, 2, (2, 4), padding="same", dilation=(3, 1))),
    "conv_valid": on(same, nn.Conv2d(4, 2, 3, padding="valid")),
    "conv_circular": on(same, nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular")),
    "conv_unbatched": on(lambda x: x[0], nn.Conv2d(4, 2, 3)),
    "conv_weight_norm": on(same, nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3))),
    "conv_computed_weight": lambda x: F.conv2d(x, x[:, :, :3, :2], x[:, 0, 0, 0]),
    "conv_group_for_each_sample": lambda x: F.conv2d(
        x.reshape(1, -1, *x.shape[2:]), x[:, :, :3, :3], groups=x.shape[0]
    ),
    "transposed1d": on(line, nn.ConvTranspose1d(4, 2, 3, 2, 1, 1)),
    "transposed2d": on(same, nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2), 2, dilation=2)),
    "transposed3d": on(volume, nn.ConvTranspose3d(4, 2, 2, 2, bias=False)),
    "unfold": lambda x: F.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2),
    "unfold_unbatched": lambda x: F.unfold(x[0], 2),
    "fold": lambda x: F.fold(F.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2),
}

POOLING = {
    "max_pool1d": lambda x: F.max_pool1d(line(x), 3, 2, 1),
    "max_pool2d": lambda x: F.max_pool2d(x, (3, 2), None, 1, (1, 2), ceil_mode=True),
    "max_pool3d": lambda x: F.max_pool3d(volume(x), 2),
    "max_pool_indices": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "max_pool_unbatched": lambda x: F.max_pool2d(x[0], 2),
    "max_unpool": lambda x: F.max_unpool2d(
        *F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:]
    ),
    "avg_pool1d": lambda x: F.avg_pool1d(line(x), 4, 3, 1, True, False),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "avg_pool3d": lambda x: F.avg_pool3d(volume(x), 2, divisor_override=3),
    "avg_pool_whole_input": lambda x: F.avg_pool2d(x, (x.shape[2], x.shape[3])),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, 3),
    "adaptive_avg1d": lambda x: F.adaptive_avg_pool1d(line(x), 5),
    "adaptive_avg2d": lambda x: F.adaptive_avg_pool2d(x, (None, 1)),
    "adaptive_avg3d": lambda x: F.adaptive_avg_pool3d(volume(x), (3, 2, 5)),
    "adaptive_max_indices": lambda x: F.adaptive_max_pool2d(x, (4, 5), return_indices=True),
    "global_avg": lambda x: F.adaptive_avg_pool2d(x, 1),
    "global_avg_unbatched": lambda x: F.adaptive_avg_pool2d(x[0], 1),
    "global_max": lambda x: F.adaptive_max_pool2d(x, 1),
}

NORMALIZATION = {
    "batch_norm": on(same, with_statistics(nn.BatchNorm2d(4, eps=0.1))),
    "batch_norm_plain": on(line, with_statistics(nn.BatchNorm1d(4, affine=False))),
    "batch_norm_without_statistics": on(same, nn.BatchNorm2d(4, track_running_stats=False)),
    "instance_norm": on(same, nn.InstanceNorm2d(4, affine=True)),
    "instance_norm_plain": lambda x: F.instance_norm(x, eps=0.1),
    "instance_norm_stored": on(same, with_statistics(nn.InstanceNorm2d(4, 0.1, 0.1, True, True))),
    "group_norm": on(same, nn.GroupNorm(2, 4)),
    "group_norm_bias_only": Applied(lambda x, b: F.group_norm(x, 2, None, b), weights(4)),
    "layer_norm": on(tokens, nn.LayerNorm(4)),
    "layer_norm_no_bias": on(tokens, nn.LayerNorm(4, bias=False)),
    "layer_norm_whole_input": lambda x: F.layer_norm(x, x.shape[1:]),
    "layer_norm_computed": lambda x: F.layer_norm(x, x.shape[2:], x[0, 0], x[1, 1]),
    "layer_norm_statistics": lambda x: torch.native_layer_norm(tokens(x), [4], None, None, 0.1),
    "rms_norm": on(tokens, nn.RMSNorm(4)),
    "rms_norm_plain": lambda x: F.rms_norm(x, x.shape[2:], eps=0.1),
    "local_response_norm": lambda x: F.local_response_norm(x, 2, alpha=0.5),
    "normalize": lambda x: (F.normalize(x), F.normalize(x, 1, -1)),
    "weight_norm_computed": lambda x: torch._weight_norm(x, x[:, :1, :1, :1], 0),
}

ACTIVATIONS = {
    **each(
        "relu relu6 sigmoid tanh silu mish hardswish hardsigmoid selu gelu logsigmoid softsign "
        "tanhshrink rrelu hardshrink",
        lambda f, x: f(x * 4),
    ),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.3),
    "prelu": on(same, nn.PReLU(4)),
    "prelu_one_slope": on(same, nn.PReLU()),
    "prelu_vector": on(torch.flatten, nn.PReLU()),
    "hardtanh": lambda x: (F.hardtanh(x, -0.5, 0.7), F.hardtanh(ints(x), -2.0, 3.0)),
    "clamp": lambda x: (x.clamp(min=0.1), x.clamp_max(0), x.clip(1, -1), ints(x).clamp(-0.5, 2)),
    "clamp_by_tensors": lambda x: (x.clamp(x.flip(1), x[0] + 1), x.clamp_min(x.mean())),
    "clamp_by_size": lambda x: ints(x * 4).clamp(0, x.shape[2] - 1),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "elu": lambda x: (F.elu(x, 0.7), F.celu(x, 0.7)),
    "softplus": lambda x: F.softplus(x, 2, 1.5),
    "threshold": lambda x: (F.threshold(x, 0.3, -2), F.threshold(ints(x), 1, -2)),
    "softshrink": lambda x: F.softshrink(x, 0.3),
    "glu": lambda x: F.glu(x, 1),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(-2), F.softmin(x, 0), x.sum().softmax(0)),
    "softmax_dtype": lambda x: ints(x).softmax(-1, dtype=torch.float64),
    "safe_softmax": lambda x: aten._safe_softmax(x.masked_fill(x[..., :1] > 0, -math.inf), -1),
}


def _resize(prepare=same, **options):
    return lambda x: F.interpolate(prepare(x), **options)


def _grid(x):
    return x[:, :2].permute(0, 2, 3, 1)


RESAMPLING = {
    "nearest1d": _resize(line, size=50),
    "nearest2d": _resize(scale_factor=(1.2, 2.5)),
    "nearest3d": _resize(volume, scale_factor=2),
    "nearest_exact": _resize(size=(7, 20), mode="nearest-exact"),
    "linear1d": _resize(line, scale_factor=0.7, mode="linear"),
    "bilinear": _resize(scale_factor=1.7, mode="bilinear"),
    "bilinear_recomputed": _resize(scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
    "bilinear_antialiased": _resize(size=(4, 5), mode="bilinear", antialias=True),
    "bicubic": _resize(size=(7, 20), mode="bicubic", align_corners=True),
    "bicubic_antialiased": _resize(scale_factor=0.6, mode="bicubic", antialias=True),
    "trilinear": _resize(volume, size=(3, 7, 15), mode="trilinear"),
    "area": _resize(size=(4, 5), mode="area"),
    "resize_like": lambda x: F.interpolate(x[:, :, ::2, ::3], x.shape[2:], mode="bilinear"),
    "size_and_scales": lambda x: aten.upsample_nearest2d(
        x, [x.shape[2] * 2, x.shape[3] * 3], 2.0, 3.0
    ),
    "pad_constant": lambda x: F.pad(x, (1, -2, 0, 3, 2, 0), value=1.5),
    "pad_integers": lambda x: F.pad(ints(x), (1, 2), value=7),
    "pad_to_multiple": lambda x: F.pad(x, (0, -x.shape[3] % 5, 0, -x.shape[2] % 5)),
    "pad_modes": lambda x: [
        F.pad(x, (1, 2, 3, 0), m) for m in ("reflect", "replicate", "circular")
    ],
    "pad_ops": lambda x: (
        aten.reflection_pad1d(line(x), [2, 1]),
        aten.replication_pad3d(volume(x), [1, 0, 2, 1, 0, 2]),
    ),
    "pixel_shuffle": lambda x: (F.pixel_shuffle(x, 2), F.pixel_shuffle(x[0], 2)),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x[..., :9, :9], 3),
    "channel_shuffle": lambda x: F.channel_shuffle(x.repeat(1, 2, 1, 1), 2),
    "grid_sample": lambda x: F.grid_sample(x, _grid(x), align_corners=False),
    "grid_sample_modes": lambda x: (
        F.grid_sample(x, _grid(x), "nearest", "border", True),
        F.grid_sample(x, _grid(x), "bicubic", "reflection", False),
    ),
    "affine_grid": lambda x: F.affine_grid(x[:, 0, :2, :3], x.shape, align_corners=False),
}

MATRICES = {
    "linear": on(tokens, nn.Linear(4, 5)),
    "linear_computed": lambda x: (F.linear(x, x[0, 0], x[0, 0, :, 0]), F.linear(x, x[0, 0, 0])),
    "matmul_constant": Applied(lambda x, w: (tokens(x) @ w, w.T @ line(x)), weights(4, 3)),
    "matmul": lambda x: (x @ x.mT, torch.bmm(x[0], x[1].mT), x[0, 0].mm(x[0, 1].t())),
    "vectors": lambda x: (x[0, 0].mv(x[0, 0, 0]), x[0, 0, 0].dot(x[0, 1, 0]), x.inner(x[0])),
    "addmm": Applied(
        lambda x, w, b: (torch.addmm(b, x.mean((2, 3)), w), torch.addmm(b[:1], x[:, :, 0, 0], w)),
        weights(4, 3),
        weights(3),
    ),
    "addmm_scaled": lambda x: torch.addmm(x[0, 0], x[0, 1] @ x[0, 2].T, x[1, 0], beta=2, alpha=0.5),
    "baddbmm_ignores_input": lambda x: torch.baddbmm(x.sum() * math.nan, x[0], x[1].mT, beta=0),
    "addbmm": lambda x: torch.addbmm(x[0, 0, :, :1], x[0], x[1].mT, alpha=2),
    "addmv": lambda x: torch.addmv(x[0, 0, :, 0], x[0, 1], x[0, 2, 0], beta=-1),
    "outer": lambda x: (x[0, 0, 0].outer(x[0, 0, :, 0]), x[0, 0].addr(x[0, 1, :, 0], x[0, 1, 0])),
    "einsum": lambda x: torch.einsum("b c h w, ...kw, bc -> bkh", x, x[0, 0], x[:, :, 0, 0]),
    "tensordot": lambda x: torch.tensordot(x, x[0], ([3, 1], [2, 0])),
    "bilinear_form": Applied(lambda x, f: f(tokens(x), tokens(x)[..., :3]), nn.Bilinear(4, 3, 2)),
    "cross": lambda x: torch.cross(x[:, :3], x[:, 1:], dim=1),
}


def _padding_mask(x):
    return F.pad(tokens(x)[:, 1:, 0] > 0, (1, 0))


def _encoder(**options):
    layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)


ATTENTION = {
    "attention": lambda x: F.scaled_dot_product_attention(x, x[:, :, 2:], x[:, :, 2:, 1:]),
    "causal": lambda x: F.scaled_dot_product_attention(x, -x, x, is_causal=True, scale=0.3),
    "boolean_mask": lambda x: F.scaled_dot_product_attention(x, x, x, x[0, 0] @ x[0, 1].T > 0),
    "additive_mask": lambda x: F.scaled_dot_product_attention(x, x, x, x[:, :1] @ x[0, 1].T),
    "grouped": lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    "multi_head": Applied(
        lambda x, f: f(tokens(x), tokens(x)[:, 3:, :3], tokens(x)[:, 3:, :2]),
        nn.MultiheadAttention(4, 2, kdim=3, vdim=2, add_bias_kv=True, batch_first=True),
    ),
    "self_attention": Applied(
        lambda x, f: f(*[tokens(x)] * 3, key_padding_mask=_padding_mask(x)),
        nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "encoder": on(tokens, _encoder()),
    "encoder_masked": Applied(
        lambda x, f: f(tokens(x), src_key_padding_mask=_padding_mask(x)),
        _encoder(norm_first=True, activation="gelu"),
    ),
}


def _steps(x):
    """A short sequence, since decomposing unrolls it."""
    return x[:, :, 0, 9:].mT


RECURRENT = {
    "lstm": on(_steps, nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)),
    "lstm_projected": on(_steps, nn.LSTM(4, 5, bias=False, proj_size=2)),
    "gru": Applied(lambda x, f: f(_steps(x), _steps(x)[:2, :, :3]), nn.GRU(4, 3, 2)),
    "rnn_tanh": on(lambda x: _steps(x)[0], nn.RNN(4, 3, bidirectional=True)),
    "rnn_relu": on(_steps, nn.RNN(4, 3, nonlinearity="relu")),
    "lstm_cell": Applied(lambda x, f: f(x[..., 0, 0], f(x[..., 1, 1])), nn.LSTMCell(4, 3)),
    "gru_cell": Applied(lambda x, f: f(x[..., 0, 0], x[:, :3, 1, 1]), nn.GRUCell(4, 3)),
    "rnn_cell": on(lambda x: x[..., 0, 0], nn.RNNCell(4, 3, bias=False)),
}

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
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "quantile": lambda x: (
        x.quantile(0.3),
        x.quantile(torch.tensor([0.1, 0.85]), 2, keepdim=True),
        with_nan(x.abs()).quantile(0.4, -1, interpolation="midpoint"),
        x.quantile(0.4, 1, interpolation="higher"),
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


def _fourier_unit(x, conv):
    """The spectral convolution of inpainting networks."""
    spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
    real, imaginary = conv(torch.cat([spectrum.real, spectrum.imag], 1)).chunk(2, 1)
    return torch.fft.irfftn(torch.complex(real, imaginary), x.shape[-2:], (-2, -1), "ortho")


def _rotary(x):
    pairs = torch.view_as_complex(tokens(x).unflatten(-1, (2, 2)).contiguous())
    angles = torch.arange(pairs.shape[1]).float()
    turns = torch.polar(torch.ones_like(angles), angles).view(1, -1, 1)
    return torch.view_as_real(pairs * turns).flatten(2)


def _complex_arithmetic(x):
    z = torch.complex(x, x[0])
    return torch.view_as_real((z.conj() * 2j - x) / (z[:, :1].transpose(0, 1)[0, 0] + 9)), z.angle()


SPECTRA = {
    "fourier_unit": Applied(_fourier_unit, nn.Conv2d(8, 8, 1)),
    "rotary": _rotary,
    "complex_arithmetic": _complex_arithmetic,
    "global_filter": Applied(
        lambda x, w: torch.fft.irfft2(torch.fft.rfft2(x) * torch.view_as_complex(w)),
        weights(4, 1, 1, 2),
    ),
    "padded_and_cropped": lambda x: (
        torch.view_as_real(torch.fft.fft(x, 16, 2, "forward")),
        torch.fft.ifft(torch.fft.rfft(x, 7), dim=1).imag,
    ),
    "shifted_magnitude": lambda x: torch.fft.fftshift(torch.fft.fft2(x), (2, 3)).abs(),
    "unshifted": lambda x: torch.fft.ifftshift(x),
}

DATA_DEPENDENT_SHAPES = {
    "mask": lambda x: (x[x > 0], x[:, x[0] > 0], x.masked_select(x[0] > 1)),
    "nonzero": lambda x: ((x > 1).nonzero(), torch.where(x > 1), ints(x).nonzero(as_tuple=True)),
    "masked_scatter": lambda x: x.masked_scatter(x[0] > 0, x.flip(1)),
    "put_by_mask": _assigned(lambda y, x: y.__setitem__(x > 0, -x[x > 0])),
    "repeat_by_counts": lambda x: x.repeat_interleave(places(x)[0, :, 0, 0] + 1, 1),
}

FAMILIES = {
    "convolution": CONVOLUTION,
    "pooling": POOLING,
    "normalization": NORMALIZATION,
    "activations": ACTIVATIONS,
    "resampling": RESAMPLING,
    "matrices": MATRICES,
    "attention": ATTENTION,
    "recurrent": RECURRENT,
    "arithmetic": ARITHMETIC,
    "logic": LOGIC,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "joining": JOINING,
    "indexing": INDEXING,
    "factories": FACTORIES,
    "spectra": SPECTRA,
    "data_dependent_shapes": DATA_DEPENDENT_SHAPES,
}


def as_module(case):
    return (case if isinstance(case, nn.Module) else Applied(case)).eval()
