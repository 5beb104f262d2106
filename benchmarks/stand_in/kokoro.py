"""Speaks 20 sentences with the published Kokoro file, unchanged, in zero and in random styles.

Kokoro takes the angles of bins that are nearly empty, so rounding decides its samples. The sound
must be finite and as long as ONNX Runtime's. The distance between their spectra may be twice that
by which ONNX Runtime's own spectrum moves when the style changes by 1e-7.
"""

# ruff: noqa: RUF001 - phonetic letters look like others
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.signal import stft

import planer

REPOSITORY, LARGEST_RATIO = "onnx-community/Kokoro-82M-v1.0-ONNX", 2
# In Kokoro's phonemes: "Hello.", "No, thanks.", "Yes." and so on.
SENTENCES = [
    "həlˈO.", "nˈO, θˈæŋks.", "jˈɛs.", "stˈɑp!", "hˈu ɪz ɪt?",
    "ɡʊd nˈIt.", "sˈɪt dˈWn.", "wˈI nˈɑt?", "kˈʌm ˈɪn.", "ɪt ɹˈAnz.",
    "ʃˈi lˈɛft.", "wˈʌn, tˈu.", "ɡˈO hˈOm.", "ˈI sˈi.", "wˈɛl… nˈO.",
    "tˈu lˈAt.", "lˈʊk ˈʌp!", "ˈɔl dˈʌn.", "ʧˈiz, plˈiz.", "sˈi ju.",
]  # fmt: skip


def decibels_apart(sound, reference):
    """The mean difference of two spectrograms' levels."""
    if sound.shape != reference.shape:
        return np.inf
    first, second = (np.abs(stft(each, nperseg=1024)[2]) + 1e-7 for each in (sound, reference))
    return np.abs(20 * np.log10(first / second)).mean()


def main():
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    ours, theirs = planer.InferenceSession(path), onnxruntime.InferenceSession(path, options)
    random, failed = np.random.default_rng(0), False
    for name, spread in ("zero", 0), ("random", 0.1):
        finite, distances = 0, []
        for sentence in SENTENCES:
            ids = [0, *(tokenizer["model"]["vocab"][symbol] for symbol in sentence), 0]
            style = np.float32(random.normal(0, spread, (1, 256)))
            feeds = {"input_ids": np.int64([ids]), "style": style, "speed": np.float32([1])}
            (sound,), (reference,) = ours.run(None, feeds), theirs.run(None, feeds)
            (nudged,) = theirs.run(None, feeds | {"style": style + np.float32(1e-7)})
            finite += bool(np.isfinite(sound).all())
            distances.append([decibels_apart(each, reference) for each in (sound, nudged)])
        distance, own = np.mean(distances, axis=0)
        failed |= finite < len(SENTENCES) or not distance <= LARGEST_RATIO * own < np.inf
        print(
            f"{name} styles: {finite} of {len(SENTENCES)} finite, {distance:.1f} dB from "
            f"ONNX Runtime, which is {own:.1f} dB from itself",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
