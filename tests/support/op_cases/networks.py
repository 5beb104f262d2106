"""Cases for the ops of torch.nn."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from support.op_cases.parts import (
    Applied,
    aten,
    each,
    ints,
    line,
    on,
    same,
    tokens,
    volume,
    weights,
    with_statistics,
)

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
