"""Real applications, unmodified, on Planer and on ONNX Runtime: do they give the same results?

Each runs once in a process for each engine. Planer's process calls `planer.onnxruntime.install()`.
"""

import argparse
import importlib.util
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ERROR_LIMIT = 3e-4
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = "Planer runs neural networks in plain arrays. Does it sound the same, or different?"


def rapidocr() -> dict:
    import skimage.data
    from rapidocr import RapidOCR

    engine, found = RapidOCR(params={"Global.log_level": "error"}), {}
    page = skimage.data.page()
    for name, picture in {"page": page, "turned": page[::-1, ::-1].copy()}.items():
        result = engine(picture)
        found[name] = list(result.txts)
        found[f"{name} boxes"], found[f"{name} scores"] = result.boxes, np.array(result.scores)
    return found


def magika() -> dict:
    from magika import Magika

    root = Path(__file__).parents[2]
    names = "README.md Makefile LICENSE pyproject.toml examples/demo.py examples/nuclei.png"
    results = Magika().identify_paths([root / name for name in names.split()])
    return {
        "labels": [str(result.output.label) for result in results],
        "scores": np.array([result.score for result in results]),
    }


def speech() -> tuple[np.ndarray, int]:
    """The sentences as piper speaks them with its noise off, and the sampling rate."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    model, config = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    voice = PiperVoice.load(model, config)
    chunks = voice.synthesize(SENTENCES, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks]), voice.config.sample_rate


def piper() -> dict:
    return {"audio": speech()[0]}


def silero_vad() -> dict:
    import torch
    from scipy.signal import resample_poly
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, found = load_silero_vad(onnx=True), {}
    spoken, spoken_rate = np.load("speech.npz").values()
    for rate in 8000, 16000:
        words, pause = resample_poly(spoken, rate, int(spoken_rate)), np.zeros(rate)
        audio = torch.tensor(np.concatenate([pause, words, pause, words / 4]), dtype=torch.float32)
        found[f"spans at {rate}"] = get_speech_timestamps(audio, model, sampling_rate=rate)
        found[f"chances at {rate}"] = model.audio_forward(audio[None], rate).numpy()
    return found


def fastembed() -> dict:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    return {"vectors": np.stack(list(TextEmbedding(name).embed(SENTENCES.split("."))))}


APPLICATIONS = {f.__name__: f for f in (rapidocr, magika, piper, silero_vad, fastembed)}


def run_here(name: str, engine: str) -> None:
    if engine == "planer":
        import planer.onnxruntime

        planer.onnxruntime.install()
    found = APPLICATIONS[name]()
    if not sys.modules["onnxruntime"].__name__.startswith(engine):
        sys.exit(f"{name} did not run on {engine}")
    Path(f"{engine}.pickle").write_bytes(pickle.dumps(found))


def run_apart(name: str, engine: str, folder: str) -> tuple[dict, float]:
    began = time.perf_counter()
    command = [sys.executable, Path(__file__).resolve(), name, "--engine", engine]
    subprocess.run(command, cwd=folder, check=True)
    return pickle.loads(Path(folder, f"{engine}.pickle").read_bytes()), time.perf_counter() - began


def error(ours: object, theirs: object) -> float:
    """Arrays are compared by their largest difference, and anything else must be equal."""
    if not len(theirs):
        sys.exit("an application found nothing, so there is nothing to compare")
    if isinstance(theirs, np.ndarray) and ours.shape == theirs.shape:
        return float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    return 0.0 if not isinstance(theirs, np.ndarray) and ours == theirs else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(APPLICATIONS))
    parser.add_argument("--engine", choices=["planer", "onnxruntime"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine:
        return run_here(options.names[0], options.engine)
    if absent := [name for name in options.names if not importlib.util.find_spec(name)]:
        sys.exit(f"install {', '.join(absent)}, or run `make check-stand-in`")
    failed = False
    print("| Application | Error | Planer, s | ONNX Runtime, s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if "silero_vad" in options.names:
            np.savez(Path(folder, "speech.npz"), *speech())
        for name in options.names:
            theirs, their_time = run_apart(name, "onnxruntime", folder)
            ours, our_time = run_apart(name, "planer", folder)
            errors = {key: error(ours[key], value) for key, value in theirs.items()}
            wrong = [key for key, size in errors.items() if not size <= ERROR_LIMIT]
            note = f", WRONG in {wrong}" if wrong else ""
            worst = max(errors.values())
            print(f"| {name} | {worst:.0e}{note} | {our_time:.1f} | {their_time:.1f} |", flush=True)
            failed |= bool(wrong)
    sys.exit(failed)


if __name__ == "__main__":
    main()
