"""Cases for complex numbers, and for rarer ops."""

import functools

import torch
import torch.nn.functional as F
from torch import nn

from support.op_cases.parts import (
    Applied,
    aten,
    line,
    on,
    places,
    tokens,
    volume,
    weights,
)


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


def _neural_operator(x, mixing):
    spectrum = torch.fft.rfft2(x)
    kept = torch.zeros(spectrum.shape, dtype=torch.cfloat)
    kept[:, :, :2, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :3], mixing)
    return torch.fft.irfft2(kept, x.shape[2:]), spectrum.sum(1).mean(-1).imag


SPECTRA = {
    "neural_operator": Applied(_neural_operator, torch.view_as_complex(weights(4, 4, 2, 3, 2))),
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


def _named(names, call):
    """A case for each of these ATen ops, called directly."""
    return {f"aten_{n}": functools.partial(call, getattr(aten, n)) for n in names.split()}


def _unit(x):
    return x.sigmoid() * 0.9


def _as_real(x):
    return torch.view_as_real(x) if x.is_complex() else x


# Rarer ops and names, which are only traced.
RARE = {
    **_named(
        "absolute acos arcsin arcsinh arctan arctanh fix negative sgn special_erf special_erfc "
        "special_exp2 special_expit special_expm1 special_log1p special_logit special_round "
        "special_sinc conj real atleast_1d mH adjoint numpy_T frac",
        lambda op, x: op(_unit(x[0, 0])),
    ),
    **_named(
        "arctan2 divide multiply subtract float_power special_xlogy not_equal less greater_equal",
        lambda op, x: op(x.abs(), _unit(x)),
    ),
    **_named("special_softmax special_log_softmax", lambda op, x: op(x, 1)),
    **_named("special_logsumexp frobenius_norm", lambda op, x: op(x, [1, 2])),
    **_named("ger vdot linalg_matmul", lambda op, x: op(x[0, 0, 0], x[0, 1, 0])),
    **_named("moveaxis swapdims", lambda op, x: op(x, 1, -1)),
    **_named("bitwise_left_shift bitwise_right_shift", lambda op, x: op(places(x), 1)),
    **_named("vsplit dsplit", lambda op, x: op(x, [1])),
    **_named("argwhere linalg_diagonal linalg_matrix_norm", lambda op, x: op(x.relu())),
    **_named("max_pool1d_with_indices adaptive_max_pool1d", lambda op, x: op(line(x), [3])),
    **_named("max_pool3d_with_indices adaptive_max_pool3d", lambda op, x: op(volume(x), [2] * 3)),
    **_named("reflection_pad2d replication_pad2d", lambda op, x: op(x, [1, 2, 3, 0])),
    **_named("fft_ifft2 fft_fftn fft_ifftn fft_irfft", lambda op, x: _as_real(op(x))),
    "aten_kron": lambda x: torch.kron(x[0, 0], x[0, :2, :2, :3]),
    "aten_dist": lambda x: x.dist(x[0], 3),
    "aten_cartesian_prod": lambda x: torch.cartesian_prod(x[0, 0, 0], x[0, :, 0, 0]),
    "aten_fill_diagonal": lambda x: (x[0, 0] * 1).fill_diagonal_(2),
    "aten_row_stack": lambda x: torch.row_stack([x[0, 0], x[0, 0, 0]]),
    "aten_linalg_cross": lambda x: torch.linalg.cross(x[:, :3], x[:1, 1:], dim=1),
    "aten_broadcast_to": lambda x: x[0].broadcast_to(x.shape),
    "aten_nearest_exact3d": lambda x: F.interpolate(volume(x), None, 1.5, "nearest-exact"),
    "aten_lanczos": lambda x: aten._upsample_lanczos2d_aa(x, [5, 7], False),
    "aten_grid_sampler_3d": lambda x: F.grid_sample(
        volume(x), volume(x)[..., :3], align_corners=True
    ),
    "aten_rnn_relu_cell": on(lambda x: x[..., 0, 0], nn.RNNCell(4, 3, nonlinearity="relu")),
    "aten_max_unpool3d": lambda x: F.max_unpool3d(
        *F.max_pool3d(volume(x[..., :4, :4]), 2, return_indices=True), 2
    ),
}
if not hasattr(aten, "_upsample_lanczos2d_aa"):  # older releases of PyTorch lack it
    del RARE["aten_lanczos"]
