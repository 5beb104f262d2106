"""Layers with inputs, and what PyTorch makes of those inputs. Every layer kind needs a case here,
except Random, whose results do not repeat.

A reference takes the inputs and then the weights, as tensors.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np

import planer_layers_basic as basic
from support.models.control_flow import doubling, relu_or_negative

try:
    import torch
    import torch.nn.functional as F
except ModuleNotFoundError:  # the cases still serve the tests that need no reference
    torch = F = mock.Mock()


def noise(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) * 2
    return np.asarray(values).astype(dtype)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 2 else x


@dataclass
class Case:
    layer: object
    inputs: list
    reference: Callable | None

    def __str__(self):
        return f"{self.layer!r} on {'+'.join(x.dtype.name for x in self.inputs)}".replace(" ", "")

    def expected(self):
        import torch  # the real one

        weights = [getattr(self.layer, name) for name in self.layer._parameters]
        with torch.no_grad():
            result = self.reference(*[torch.tensor(x.copy()) for x in (*self.inputs, *weights)])
        return tuple(result) if isinstance(result, tuple) else result


def case(layer, reference, *inputs):
    """Shapes stand for noise. Weights become noise too, positive for a variance."""
    for name in layer._parameters:
        weight = noise(*getattr(layer, name).shape, seed=zlib.crc32(name.encode())) / 4
        setattr(layer, name, abs(weight) + 0.1 if name == "variance" else weight)
    arrays = [noise(*x, seed=k) if isinstance(x, tuple) else x for k, x in enumerate(inputs)]
    return Case(layer, [np.asarray(x) for x in arrays], reference)


IMAGE, VOLUME, SIGNAL = (2, 4, 9, 12), (1, 2, 5, 6, 7), (2, 3, 11)
EDGES = np.float32([-1e4, -90, -30, -3, -1, -0.5, -1e-6, 0, 0.5, 1.5, 2.5, 3, 30, 90, np.nan])
UNIT = np.float32([-0.9, -0.3, 0, 0.2, 0.95])
POSITIVE = np.float32([1e-3, 0.5, 1, 2.5, 40])
INTEGERS, DIVISORS = np.array([[-7, -1, 0, 1, 6, 9]]), np.array([[2], [-3], [1]])
MASK = noise(9, 12) > 0


def activations():
    for layer, reference in [
        (basic.ReLU(), F.relu),
        (basic.LeakyReLU(), F.leaky_relu),
        (basic.LeakyReLU(1.5), lambda x: F.leaky_relu(x, 1.5)),
        (basic.LeakyReLU(-0.5), lambda x: F.leaky_relu(x, -0.5)),
        (basic.Clip(0.0, 6.0), F.relu6),
        (basic.Clip(high=0.5), lambda x: x.clamp(max=0.5)),
        (basic.Clip(2, 1), lambda x: x.clamp(2, 1)),
        (basic.Sigmoid(), torch.sigmoid),
        (basic.Tanh(), torch.tanh),
        (basic.SiLU(), F.silu),
        (basic.GELU(), F.gelu),
        (basic.GELU("tanh"), lambda x: F.gelu(x, approximate="tanh")),
        (basic.HardSigmoid(), F.hardsigmoid),
        (basic.HardSwish(), F.hardswish),
        (basic.Mish(), F.mish),
        (basic.ELU(1.6732632, 1.050701), F.selu),
        (basic.ELU(2.0, input_scale=0.5), lambda x: F.celu(x, 2.0)),
        (basic.Softplus(2.0, 3.0), lambda x: F.softplus(x, 2.0, 3.0)),
        (basic.Threshold(0.5, -2.0), lambda x: F.threshold(x, 0.5, -2.0)),
        (basic.Shrink(), F.hardshrink),
        (basic.Shrink(1.0, 1.0), lambda x: F.softshrink(x, 1.0)),
    ]:
        yield case(layer, reference, IMAGE)
        yield case(layer, reference, EDGES)
    yield case(basic.GELU(), F.gelu, noise(5, 7, dtype="float64"))
    yield case(basic.Sigmoid(), torch.sigmoid, np.float32(0.3))
    yield case(basic.Sigmoid(), torch.sigmoid, INTEGERS)
    yield case(basic.ReLU(), F.relu, INTEGERS)
    yield case(basic.Clip(-2, 5), lambda x: x.clamp(-2, 5), INTEGERS)
    yield case(basic.Clip(0.5), lambda x: x.clamp(0.5), INTEGERS)
    yield case(basic.PReLU(), F.prelu, IMAGE)
    yield case(basic.PReLU(4), F.prelu, IMAGE)
    yield case(basic.Softmax(), lambda x: x.softmax(-1), SIGNAL)
    yield case(basic.Softmax(1), lambda x: x.softmax(1), noise(*IMAGE) * 100)
    yield case(basic.LogSoftmax(1), lambda x: x.log_softmax(1), noise(*IMAGE) * 100)


def arithmetic():
    for names, x in [
        ("abs sign floor ceil round trunc frac square isnan isfinite sin cos tanh atan", EDGES),
        ("erf erfc asinh", EDGES),
        ("asin acos atanh tan sinh cosh exp exp2 expm1 log1p", UNIT),
        ("sqrt rsqrt reciprocal log log2 log10", POSITIVE),
        ("acosh", POSITIVE + 1),
        ("abs sign floor round exp erf isnan", INTEGERS),
        ("erf erfc", noise(9, dtype="float64")),
        ("isinf isposinf isneginf", np.float32([-np.inf, 0, np.inf, np.nan])),
    ]:
        for name in names.split():
            layer = basic.Tanh() if name == "tanh" else basic.Unary(name)
            yield case(layer, getattr(torch, name), x)
    yield case(basic.Unary("softsign"), F.softsign, EDGES)
    yield case(basic.Unary("logsigmoid"), F.logsigmoid, EDGES)
    yield case(basic.Unary("not"), torch.logical_not, INTEGERS)
    yield case(basic.Unary("invert"), torch.bitwise_not, INTEGERS)
    yield case(basic.Neg(), torch.neg, IMAGE)
    yield case(basic.Cast("int32"), torch.Tensor.int, IMAGE)
    yield case(basic.Cast("bool"), torch.Tensor.bool, INTEGERS)
    for layer, reference in [
        (basic.Add(), torch.add),
        (basic.Sub(), torch.sub),
        (basic.Mul(), torch.mul),
        (basic.Div(), torch.div),
        (basic.Div("floor"), lambda a, b: a.div(b, rounding_mode="floor")),
        (basic.Div("trunc"), lambda a, b: a.div(b, rounding_mode="trunc")),
        (basic.Mod(), torch.remainder),
        (basic.Mod("trunc"), torch.fmod),
        *[(basic.Binary(n), getattr(torch, n)) for n in ("maximum", "minimum", "atan2")],
        *[(basic.Compare(n), getattr(torch, n)) for n in ("eq", "ne", "lt", "le", "gt", "ge")],
    ]:
        yield case(layer, reference, IMAGE, (4, 1, 1))
        yield case(layer, reference, INTEGERS, DIVISORS)
    yield case(basic.Add(), lambda a, b, c: a + b + c, IMAGE, IMAGE, np.int64(2))
    yield case(basic.Mul(), torch.mul, INTEGERS, np.float32(0.5))
    yield case(basic.Pow(), torch.pow, POSITIVE, UNIT)
    yield case(basic.Pow(), torch.pow, IMAGE, np.int64(3))
    yield case(basic.Pow(), torch.pow, INTEGERS, DIVISORS)
    for name in "hypot", "copysign", "logaddexp":
        yield case(basic.Binary(name), getattr(torch, name), SIGNAL, SIGNAL)
    for name in "and", "or", "xor":
        yield case(basic.Binary(name), getattr(torch, f"logical_{name}"), MASK, MASK[0])
        name = f"bitwise_{name}"
        yield case(basic.Binary(name), getattr(torch, name), INTEGERS, DIVISORS)
    for name in "left_shift", "right_shift":
        yield case(basic.Binary(name), getattr(torch, f"bitwise_{name}"), INTEGERS, abs(DIVISORS))
    yield case(basic.Where(), torch.where, MASK, IMAGE, np.int64(3))


def products():
    for a, b in [((2, 1, 3, 4), (5, 4, 6)), ((4,), (2, 4, 3)), ((3, 4), (4,)), ((4,), (4,))]:
        yield case(basic.MatMul(), torch.matmul, a, b)
    yield case(basic.MatMul(), torch.matmul, DIVISORS, INTEGERS)
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij, ...jk", (2, 1, 3, 4), (5, 4, 2)),
        ("bn,anm,bm->ba", (2, 3), (4, 3, 5), (2, 5)),
        ("...ii->...i", (2, 3, 3)),
        ("ij,kl->jk", (2, 3), (4, 5)),
        ("ij,ij", (1, 3), (4, 3)),
        ("ji", (2, 3)),
    ]:
        yield case(basic.Einsum(equation), lambda *x, e=equation: torch.einsum(e, *x), *shapes)
    attend, qkv = F.scaled_dot_product_attention, [(2, 4, 9, 8), (2, 4, 12, 8), (2, 4, 12, 5)]
    yield case(basic.Attention(), attend, *qkv)
    yield case(basic.Attention(), attend, *qkv, (9, 12))
    yield case(basic.Attention(), attend, *qkv, MASK & MASK[:, :1])  # some rows are wholly masked
    yield case(basic.Attention(0.2, True), lambda *x: attend(*x, scale=0.2, is_causal=True), *qkv)
    shared = qkv[0], (2, 2, 12, 8), (2, 2, 12, 5)
    yield case(basic.Attention(), lambda *x: attend(*x, enable_gqa=True), *shared)
    yield case(
        basic.Attention(1, softcap=3),
        lambda q, k, v: (3 * (q @ k.mT / 3).tanh()).softmax(-1) @ v,
        *qkv,
    )


def normalizations():
    def batch_norm(x, weight, bias, mean, variance):
        return F.batch_norm(x, mean, variance, weight, bias, eps=1e-2)

    yield case(basic.BatchNorm(4, 1e-2), batch_norm, IMAGE)
    yield case(basic.BatchNorm(4, 1e-2), batch_norm, (3, 4))
    yield case(basic.GroupNorm(2, 4), lambda x, *w: F.group_norm(x, 2, *w), noise(*IMAGE) + 20)
    yield case(basic.GroupNorm(2, None, affine=False), lambda x: F.group_norm(x, 2), (3, 8))
    yield case(basic.InstanceNorm(4), lambda x, *w: F.instance_norm(x, None, None, *w), IMAGE)
    yield case(basic.InstanceNorm(2, affine=False), F.instance_norm, VOLUME)
    yield case(basic.LayerNorm(12), lambda x, *w: F.layer_norm(x, [12], *w), noise(*IMAGE) + 20)
    yield case(
        basic.LayerNorm([9, 12], bias=False), lambda x, w: F.layer_norm(x, [9, 12], w), IMAGE
    )
    yield case(
        basic.LayerNorm([None], affine=False, statistics=True),
        lambda x: torch.native_layer_norm(x, [11], None, None, 1e-5),
        SIGNAL,
    )
    yield case(basic.RMSNorm(12), lambda x, w: F.rms_norm(x, [12], w), IMAGE)
    for size in 2, 3, 5:
        yield case(basic.LRN(size, 0.5), lambda x, n=size: F.local_response_norm(x, n, 0.5), IMAGE)


def pools():
    yield case(basic.Maxpool(2), lambda x: F.max_pool2d(x, 2), IMAGE)
    yield case(basic.Maxpool(3, 2, 1), lambda x: F.max_pool3d(x, 3, 2, 1), VOLUME)
    yield case(basic.Maxpool([3, 2]), lambda x: F.max_pool2d(x, [3, 2]), SIGNAL)
    yield case(basic.Maxpool(7, 3, 2), lambda x: F.max_pool2d(x, 7, 3, 2), IMAGE)
    yield case(
        basic.Maxpool(2, 1, "same_upper"),
        lambda x: F.max_pool2d(F.pad(x, [0, 1, 0, 1], value=-math.inf), 2, 1),
        IMAGE,
    )
    yield case(
        basic.Maxpool(3, 2, 1, 2, True, "spatial"),
        lambda x: F.max_pool2d(x, 3, 2, 1, 2, True, True),
        noise(*IMAGE).round(),
    )
    yield case(basic.Avgpool(2), lambda x: F.avg_pool1d(x, 2), SIGNAL)
    yield case(basic.Avgpool(3, 2, 1, 1, True), lambda x: F.avg_pool2d(x, 3, 2, 1, True), IMAGE)
    yield case(
        basic.Avgpool(3, 1, 1, count_include_pad=False),
        lambda x: F.avg_pool3d(x, 3, 1, 1, count_include_pad=False),
        VOLUME,
    )
    yield case(basic.Avgpool(2, divisor=3), lambda x: F.avg_pool2d(x, 2, divisor_override=3), IMAGE)
    for size in 3, [4, None], [11, 5]:
        yield case(basic.AdaptivePool(size), torch.nn.AdaptiveAvgPool2d(size), IMAGE)
        yield case(basic.AdaptivePool(size, "max"), torch.nn.AdaptiveMaxPool2d(size), IMAGE)
    yield case(basic.AdaptivePool(2, "max", True), torch.nn.AdaptiveMaxPool3d(2, True), VOLUME)
    yield case(basic.GlobalPool(), torch.nn.AdaptiveAvgPool2d(1), IMAGE)
    yield case(basic.GlobalPool("max"), torch.nn.AdaptiveMaxPool3d(1), VOLUME)


def resampling():
    for shape, scale, mode, options in [
        (IMAGE, 2, "nearest", {}),
        (IMAGE, 2, "bilinear", {}),
        (IMAGE, 1.5, "nearest-exact", {}),
        (IMAGE, [0.5, 2.5], "bicubic", {}),
        (IMAGE, 0.5, "bilinear", {"antialias": True}),
        (IMAGE, None, "area", {"size": [4, 6]}),
        (SIGNAL, None, "linear", {"size": 7, "align_corners": True}),
        (VOLUME, 2, "trilinear", {}),
    ]:
        yield case(
            basic.UpSample(scale, mode, **options),
            lambda x, s=scale, m=mode, o=options: F.interpolate(x, scale_factor=s, mode=m, **o),
            shape,
        )
    yield case(
        basic.UpSample(size=[3], mode="linear", coordinates="tf_crop_and_resize", roi=[0.5, 1.5]),
        lambda x: F.pad(x[..., 5::5], [0, 1]),
        SIGNAL,
    )
    for mode in "nearest", "bilinear", "bicubic":
        for padding in "zeros", "border", "reflection":
            for corners in False, True:
                yield case(
                    basic.GridSample(mode, padding, corners),
                    lambda *x, a=(mode, padding, corners): F.grid_sample(*x, *a),
                    IMAGE,
                    noise(2, 5, 7, 2) / 2,
                )
    yield case(
        basic.GridSample(),
        lambda *x: F.grid_sample(*x, align_corners=False),
        VOLUME,
        noise(1, 2, 3, 4, 3) / 3,
    )
    yield case(basic.AffineGrid(IMAGE), lambda x: F.affine_grid(x, IMAGE, False), (2, 2, 3))
    yield case(basic.AffineGrid(VOLUME, True), lambda x: F.affine_grid(x, VOLUME, True), (1, 3, 4))
    for mode in "constant", "reflect", "replicate", "circular":
        layer = basic.Pad([[2, 1], [-1, 3]], mode)
        yield case(layer, lambda x, m=mode: F.pad(x, [-1, 3, 2, 1], m), IMAGE)
    yield case(basic.Pad(1, value=2.5), lambda x: F.pad(x, [1, 1], value=2.5), SIGNAL)
    yield case(basic.Pad([[1, 2]], axes=[0]), lambda x: F.pad(x, [0, 0, 1, 2]), INTEGERS)
    yield case(basic.PixelShuffle(2), torch.nn.PixelShuffle(2), (2, 8, 5, 6))
    yield case(basic.PixelUnshuffle(3), torch.nn.PixelUnshuffle(3), IMAGE)
    yield case(
        basic.PixelShuffle(2, "dcr"),
        lambda x: F.pixel_shuffle(F.channel_shuffle(x, 4), 2),
        (2, 12, 5, 6),
    )
    yield case(
        basic.PixelUnshuffle(3, "dcr"),
        lambda x: F.channel_shuffle(F.pixel_unshuffle(x, 3), 4),
        IMAGE,
    )
    yield case(basic.ChannelShuffle(2), torch.nn.ChannelShuffle(2), (2, 6, 4, 5))
    yield case(basic.Unfold([3, 2], 2, 1, [1, 2]), torch.nn.Unfold([3, 2], [1, 2], 1, 2), IMAGE)
    yield case(basic.Fold([5, 6], 3, 2, 1), torch.nn.Fold([5, 6], 3, 1, 1, 2), (2, 18, 9))


def shapes():
    for layer, reference in [
        (basic.Identity(), lambda x: x),
        (basic.Flatten(), torch.nn.Flatten()),
        (basic.Flatten(0, 1), lambda x: x.flatten(0, 1)),
        (basic.Reshape([8, -1, 12]), lambda x: x.reshape(8, -1, 12)),
        (basic.Reshape([0, 0, 12, 9], True), lambda x: x.reshape(2, 4, 12, 9)),
        (basic.Permute([0, 2, -1, 1]), lambda x: x.permute(0, 2, 3, 1)),
        (basic.Permute(), lambda x: x.permute(3, 2, 1, 0)),
        (basic.Unsqueeze([-1, 1]), lambda x: x[:, None, ..., None]),
        (basic.Expand([3, -1, 4, 1, 12]), lambda x: x.expand(3, *IMAGE)),
        (basic.Tile([2, 1, 1, 1, 3]), lambda x: x.repeat(2, 1, 1, 1, 3)),
        (basic.Repeat(3, -2), lambda x: x.repeat_interleave(3, -2)),
        (basic.Repeat([0, 3], 0), lambda x: x.repeat_interleave(torch.tensor([0, 3]), 0)),
        (basic.Flip([1, -1]), lambda x: x.flip(1, -1)),
        (basic.Roll([1, -14], [1, 3]), lambda x: x.roll([1, -14], [1, 3])),
        (basic.Windows(2, 3, 2), lambda x: x.unfold(2, 3, 2)),
        (basic.Split(5, -1, 3), lambda x: x.split(5, -1)),
        (basic.Split([1, 0, 3], 1), lambda x: x.split([1, 0, 3], 1)),
        (basic.Split(axis=2, count=2), lambda x: x.chunk(2, 2)),
        (basic.Size(), lambda x: torch.tensor(x.shape)),
        (basic.Size(-2), lambda x: torch.tensor(x.shape[-2])),
        (basic.Require("no zeros"), lambda x: ()),
        (basic.Trilu(), torch.triu),
        (basic.Trilu(False, -2), lambda x: x.tril(-2)),
        (basic.Index([1, None, "...", [1, None, 2]]), lambda x: x[1, None, ..., 1::2]),
        (basic.Index(["...", [1, -1, None], -1]), lambda x: x[..., 1:-1, -1]),
        (basic.Index([[2**63 - 1, -(2**63), -1]]), lambda x: x.flip(0)),
        (basic.Index([0, 1, 2, 3]), lambda x: x[0, 1, 2, 3]),
    ]:
        yield case(layer, reference, IMAGE)
    yield case(basic.Squeeze(), torch.squeeze, (1, 3, 1, 4))
    yield case(basic.Squeeze([1, 2]), lambda x: x.squeeze(1, 2), (1, 3, 1, 4))
    yield case(basic.Concatenate(), lambda *x: torch.cat(x, 1), IMAGE, (2, 1, 9, 12), (0,))
    yield case(basic.Concatenate(0), lambda *x: torch.cat(x), INTEGERS, (2, 6))
    yield case(basic.Arange(7, -2, -2), lambda: torch.arange(7, -2, -2))
    yield case(basic.Arange(0, 1, 0.3, "float32"), lambda: torch.arange(0, 1, 0.3))
    yield case(basic.Full([2, 3], -math.inf), lambda: torch.full([2, 3], -math.inf))


def _assigned(x, index, values):
    x[index] = values
    return x


def indexing():
    rows, places = np.array([[0, -1], [3, 3]]), noise(2, 3, 9, 12).astype(int) % 4
    layer = basic.SetIndex([[None, None, None], [1, None, 2]])
    yield case(layer, lambda x, v: _assigned(x, np.s_[:, 1::2], v), IMAGE, (2, 9, 12))
    yield case(basic.SetIndex([0, 2]), lambda x, v: _assigned(x, (0, 2), v), INTEGERS, (1,))
    yield case(basic.Gather(1), lambda x, i: x[:, i], IMAGE, rows)
    yield case(basic.Gather(), lambda x, i: x[i], SIGNAL, np.int32(1))
    yield case(basic.Gather(), lambda x, i: x[i], SIGNAL, rows[0, :0])
    yield case(basic.GatherElements(1), lambda x, i: x.gather(1, i), IMAGE, places)
    yield case(basic.GatherElements(-1), lambda x, i: x.gather(-1, i), IMAGE, places[:, :, :2])
    yield case(basic.Scatter(1), lambda x, i, v: x.scatter(1, i, v), IMAGE, places, IMAGE)
    for reduce in "sum", "prod", "max", "min", "mean":
        name = f"a{reduce}" if reduce in ("max", "min") else reduce
        for own in True, False:
            yield case(
                basic.Scatter(1, reduce, own),
                lambda x, i, v, n=name, o=own: x.scatter_reduce(1, i, v, n, include_self=o),
                IMAGE,
                places,
                IMAGE,
            )
    yield case(basic.ArrayIndex([1, 2]), lambda x, i, j: x[:, i, j], IMAGE, rows, rows[0])
    yield case(basic.ArrayIndex([1, 3]), lambda x, i, j: x[:, i, :, j], IMAGE, rows, rows[0])
    yield case(basic.ArrayIndex([2]), lambda x, mask: x[:, :, mask], IMAGE, MASK)
    yield case(basic.ArrayIndex(), lambda x, mask: x[mask], (9, 12), MASK & ~MASK)
    pairs = np.array([[[1, -1], [0, 2], [1, 0]]])
    yield case(basic.ArrayIndex(tuples=True), lambda x, i: x[i[..., 0], i[..., 1]], IMAGE, pairs)
    yield case(basic.SetArrayIndex(), _assigned, (9, 12, 2), MASK, (2,))
    yield case(
        basic.SetArrayIndex(reduce="sum"),
        lambda x, i, v: x.index_put((i,), v, accumulate=True),
        (4, 3),
        rows,
        (2, 2, 3),
    )
    yield case(basic.Embedding(4, 5), F.embedding, places[0])
    yield case(basic.NonZero(), torch.nonzero, MASK)
    yield case(basic.NonZero(), torch.nonzero, np.float32(2))


def reductions():
    for function, reference in [
        *[(name, getattr(torch, name)) for name in ("sum", "mean", "logsumexp", "any", "all")],
        ("max", torch.amax),
        ("min", torch.amin),
        ("var", lambda x, axes, keepdim: x.var(axes, keepdim=keepdim)),
        ("std", lambda x, axes, keepdim: x.std(axes, keepdim=keepdim)),
        ("l1", lambda x, axes, keepdim: x.norm(1, axes, keepdim)),
        ("l2", lambda x, axes, keepdim: x.norm(2, axes, keepdim)),
    ]:
        for axes, keep in ([1], False), ([0, -1], True):
            layer = basic.Reduce(function, axes, keep, correction=1)
            yield case(layer, lambda x, f=reference, a=axes, k=keep: f(x, a, keepdim=k), IMAGE)
    ties = noise(*IMAGE).round()
    yield case(basic.Reduce("prod", 1), lambda x: x.prod(1), IMAGE)
    yield case(basic.Reduce("sum"), torch.sum, MASK)
    yield case(basic.Reduce("max"), torch.max, EDGES)
    yield case(basic.Reduce("l2", []), torch.abs, SIGNAL)
    yield case(basic.Reduce("max", 1), lambda x: torch.full([2], -math.inf), (2, 0))
    yield case(basic.ArgMax(1), lambda x: x.argmax(1), ties)
    yield case(basic.ArgMax(), torch.argmax, EDGES)
    yield case(basic.ArgMin(-1, True, True), lambda x: 11 - x.flip(-1).argmin(-1, True), ties)
    yield case(basic.Accumulate(axis=1), lambda x: x.cumsum(1), IMAGE)
    yield case(basic.Accumulate("prod", -1), lambda x: x.cumprod(-1), SIGNAL)
    yield case(basic.Accumulate("sum", 0, True, True), lambda x: x.sum(0) - x.cumsum(0), MASK)
    yield case(basic.TopK(2, 1), lambda x: x.topk(2, 1), IMAGE)
    yield case(basic.TopK(), lambda x: x.sort(stable=True, descending=True), EDGES.round())
    yield case(basic.TopK(largest=False), lambda x: x.sort(stable=True), ties)


def _like_pytorch(layer, **options):
    """The PyTorch module with this layer's weights, as a reference."""

    def reference(x, *rest):
        both = layer.direction == "bidirectional"
        module = getattr(torch.nn, type(layer).__name__)(
            5, 6, bidirectional=both, batch_first=layer.batch_first, **options
        )
        for name, weight in module.named_parameters():
            weight[:] = torch.tensor(getattr(layer, name.split("_l0")[0])[int("reverse" in name)])
        states = list(rest[: -len(layer._parameters)])
        if layer.lengths:
            x = torch.nn.utils.rnn.pack_padded_sequence(x, states.pop(), enforce_sorted=False)
        y, last = module(x, tuple(states) if len(states) > 1 else next(iter(states), None))
        y = torch.nn.utils.rnn.pad_packed_sequence(y)[0] if layer.lengths else y
        return (y, *last) if isinstance(last, tuple) else (y, last)

    return layer, reference


def recurrent():
    sequence, state, lengths = (4, 3, 5), (2, 3, 6), np.array([2, 4, 1])
    both = {"direction": "bidirectional"}
    yield case(*_like_pytorch(basic.RNN(5, 6, activations=["relu"]), nonlinearity="relu"), sequence)
    yield case(*_like_pytorch(basic.GRU(5, 6, **both)), sequence, state)
    yield case(*_like_pytorch(basic.LSTM(5, 6, batch_first=True)), sequence)
    yield case(*_like_pytorch(basic.LSTM(5, 6, projection=2, **both), proj_size=2), sequence)
    layer = basic.LSTM(5, 6, lengths=True, **both)
    yield case(*_like_pytorch(layer), sequence, state, state, lengths)
    # PyTorch has no such forms; ONNX's node tests are their reference.
    yield case(basic.GRU(5, 6, linear_before_reset=False, direction="reverse"), None, sequence)
    yield case(basic.LSTM(5, 6, peepholes=True, clip=1.0), None, sequence)
    functions = [["hardsigmoid", 0.2, 0.5], ["elu", 0.5], "softsign"]
    yield case(basic.LSTM(5, 6, activations=functions, coupled=True), None, sequence)
    yield case(basic.LSTM(5, 6, quantized=True), None, sequence)


def fourier():
    def paired(transform, **options):
        def reference(x):
            y = transform(torch.view_as_complex(x) if x.shape[-1] == 2 else x[..., 0], **options)
            return torch.view_as_real(y) if y.is_complex() else y[..., None]

        return reference

    real, pairs = (2, 3, 11, 1), (2, 3, 6, 2)
    yield case(basic.DFT(), paired(torch.fft.fft), pairs)
    yield case(basic.DFT(1, 5, inverse=True), paired(torch.fft.ifft, n=5, dim=1), pairs)
    yield case(basic.DFT(length=8, onesided=True), paired(torch.fft.rfft, n=8), real)
    yield case(basic.DFT(inverse=True, onesided=True), paired(torch.fft.irfft), pairs)


def quantization():
    zeros, scales = np.int8([3, -7, 0]), np.float32([0.01, 0.1, 0.5])
    levels = (noise(*SIGNAL) * 20).astype(np.int8)

    def by_channel(x, zeros, scales):
        return torch.fake_quantize_per_channel_affine(x, scales, zeros.int(), 1, -128, 127)

    def quantized(x, zeros, scales):
        return (by_channel(x, zeros, scales) / scales[:, None] + zeros[:, None]).round().char()

    def in_blocks(x, zeros, scales):
        return (x.float() - zeros) * scales.repeat_interleave(4, -1)[..., :11]

    yield case(basic.Quantize(), quantized, SIGNAL, zeros, scales)
    yield case(
        basic.Quantize(bits=4),
        lambda x, z: (x + z).round().clamp(0, 15).byte(),
        SIGNAL,
        np.uint8(8),
    )
    yield case(basic.Dequantize(-1, 4), in_blocks, levels, np.int8(5), (2, 3, 3))
    yield case(basic.Calibrate(), None, SIGNAL)
    yield case(basic.RoundBlocks(4), None, SIGNAL)
    for layer, product, shape in (
        (basic.IntegerDense(11, 5), F.linear, SIGNAL),
        (basic.IntegerConv(4, 6, [3, 3], padding=0), F.conv2d, IMAGE),
    ):
        layer.weight = (noise(*layer.weight.shape) * 12).astype(np.int8)
        layer.zero_point = (noise(len(layer.weight)) * 4).astype(np.int8)

        def sums(x, zero, weight, zero_point, product=product):
            rows = weight.double() - zero_point.reshape(-1, *[1] * (weight.ndim - 1))
            return product(x.double() - zero, rows).int()

        yield Case(layer, [(abs(noise(*shape)) * 24).astype(np.uint8), np.array(7, np.uint8)], sums)
    for layer, shape in (basic.Dense(11, 5), SIGNAL), (basic.Conv2d(4, 6, 3), IMAGE):
        floats = case(layer, None, shape)  # tests/tools/test_quantize.py holds them to an error
        yield Case(basic.with_integer_weights(layer, 16), floats.inputs, None)
    octets = np.uint8([0x2F, 0x87, 0x01])
    yield case(
        basic.Unpack([5], signed=True), lambda x: torch.tensor([-1, 2, 7, -8, 1]).char(), octets
    )
    yield case(basic.Unpack([1, 4], 2), lambda x: torch.tensor([[3, 3, 2, 0]]).byte(), octets[:1])


def control():
    for flag in True, False:
        yield case(relu_or_negative(), lambda c, x: x.relu() if c else -x, np.array(flag), (2, 3))

    def twice(count, go, x, step):
        return 4 * x + 3 * step, torch.stack([x, 2 * x + step])

    yield case(doubling(), twice, np.array(2), np.array(True), (2, 3), (3,))
    yield case(basic.SequenceOp("get"), lambda x: x, (2, 3))


FAMILIES = [
    control,
    activations,
    arithmetic,
    products,
    normalizations,
    pools,
    resampling,
    shapes,
    indexing,
    reductions,
    recurrent,
    fourier,
    quantization,
]
CASES = [each for family in FAMILIES for each in family()]
