"""Reads sound as one channel at a model's rate, and makes Whisper's spectrogram of it."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from planer_core import Array, InputError, MissingFileError
from planer_core.tools import require

RATES = (1000, 768_000)
_BLOCK = 2**18  # samples
_FRAMES = 512  # at once, so that they stay in the processor's cache


def waveform(given: Any, rate: int, given_rate: int | None) -> Array:
    """Samples from -1 to 1, from a path, a file, its bytes, or an array at `given_rate`."""
    if isinstance(given, (bytes, str, os.PathLike)) or hasattr(given, "read"):
        return _read(io.BytesIO(given) if isinstance(given, bytes) else given, rate)
    samples = np.asarray(given if not isinstance(given, (list, tuple)) else None)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2):
        raise InputError(f"sound is one file, or an array of samples, and not {given!r:.60}")
    if samples.dtype.kind != "f":
        if samples.dtype.name not in ("uint8", "int16", "int32"):
            raise InputError(f"samples of {samples.dtype} have no scale: give floats from -1 to 1")
        half = 2 ** (8 * samples.itemsize - 1)
        samples = samples.astype(np.float32) / half - (samples.dtype.kind == "u")
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    channels = samples[:, None] if samples.ndim == 1 else samples
    return _mixed([channels] if channels.size else [], given_rate or rate, rate)


def _read(file: Any, rate: int) -> Array:
    soundfile = require("soundfile", "reading sound")
    is_path = isinstance(file, (str, os.PathLike))
    if is_path and not os.path.exists(file):
        raise MissingFileError(f"{os.fspath(file):.300}: no such file")
    try:
        with soundfile.SoundFile(file) as sound:
            if not RATES[0] <= sound.samplerate <= RATES[1]:
                raise InputError(f"the file is damaged: it has {sound.samplerate} samples a second")

            def blocks() -> Iterable[Array]:  # a header may promise more than there is
                while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                    yield block

            return _mixed(blocks(), sound.samplerate, rate)
    except (soundfile.LibsndfileError, TypeError) as error:
        raise InputError(
            f"{os.fspath(file) if is_path else 'the file'} is damaged, or is not sound in a format "
            f"such as WAV, FLAC, Ogg or MP3 ({getattr(error, 'error_string', error)})"
        ) from None


def _mixed(blocks: Iterable[Array], given_rate: int, rate: int) -> Array:
    parts, nothing = [], np.zeros(0, np.float32)
    soxr = require("soxr", "reading sound")
    resampler = soxr.ResampleStream(given_rate, rate, 1) if given_rate != rate else None
    for block in blocks:
        mono = block.mean(1, dtype=np.float32)
        if not np.isfinite(mono).all():
            raise InputError("the sound is damaged: some of its samples are not finite")
        parts.append(resampler.resample_chunk(mono) if resampler else mono)
    last = resampler.resample_chunk(nothing, last=True) if resampler else nothing
    return np.concatenate([*parts, last])


def normalized(wave: Array) -> Array:
    return (wave - wave.mean()) / np.sqrt(wave.var() + np.float32(1e-7))


def log_mel(wave: Array, mel: Mapping[str, Any]) -> Array:
    """A row for each filter, and a column for each `hop` samples. It spans at most 80 dB."""
    size, hop = mel["size"], mel["hop"]
    filters = [(first, np.array(weights, np.float32)[:, None]) for first, weights in mel["filters"]]
    frames = sliding_window_view(np.pad(wave, size // 2, "reflect"), size)[::hop][:-1]
    window, bands = np.hanning(size + 1)[:-1], np.empty((len(filters), len(frames)), np.float32)
    for start in range(0, len(frames), _FRAMES):
        spectrum = np.fft.rfft(frames[start : start + _FRAMES] * window)
        power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T, np.float32)
        # Filter by filter: a matrix product would wake BLAS's threads, which then spin.
        for band, (first, weights) in zip(bands, filters, strict=True):
            band[start : start + _FRAMES] = (weights * power[first : first + len(weights)]).sum(0)
    np.log10(np.maximum(bands, 1e-10, out=bands), out=bands)
    return (np.maximum(bands, bands.max() - 8, out=bands) + 4) / 4
