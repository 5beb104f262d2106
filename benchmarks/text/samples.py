"""The hub's models of text and speech as converted files, and what they are given."""

import wave
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "text"
MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The first microscopes were little more than a bead of glass in a metal plate.",
    "With them, a patient observer could watch small animals swim in a drop of pond water.",
    "Nobody knew at the time that every living thing is made of cells.",
    "Two centuries later, better lenses and new dyes revealed the nucleus.",
    "What does it do?",
    "It holds the instructions from which the cell builds its proteins.",
    "Today a camera takes thousands of pictures in a single night, far more than any student "
    "could look at in a year.",
    "So we teach computers to find the cells, to count them, and to follow them as they divide.",
    "The results are not always right.",
    "A speck of dust can pass for a nucleus, and two neighbours may be taken for one.",
    "That is why a careful scientist still checks some of the pictures by eye.",
    "The train to the coast was late again this morning, and the coffee was cold.",
    "Still, the weather was wonderful, and we walked along the beach until the sun went down.",
    "On the way home we talked about the next experiment, and about who would feed the cat.",
]


def converted(name: str) -> Path:
    from planer.__main__ import main

    path = FOLDER / f"{name}.planer"
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not path.exists() and main(["convert", f"hf:{MODELS[name]}", "-o", str(path)]):
        raise SystemExit(f"could not convert {MODELS[name]}")
    return path


def speech(seconds: int) -> Path:
    """The start of the sentences, as Piper speaks them with its noise off."""
    whole, path = FOLDER / "speech.wav", FOLDER / f"speech{seconds}.wav"
    if not whole.exists():
        from huggingface_hub import hf_hub_download
        from piper import PiperVoice, SynthesisConfig

        files = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
        voice, settings = PiperVoice.load(*files), SynthesisConfig(noise_scale=0, noise_w_scale=0)
        with wave.open(str(whole), "wb") as file:
            voice.synthesize_wav(" ".join(SENTENCES), file, settings)
    if not path.exists():
        import soundfile

        samples, rate = soundfile.read(whole, dtype="int16")
        if len(samples) < seconds * rate:
            raise SystemExit(f"the sentences take less than {seconds} s")
        soundfile.write(path, samples[: seconds * rate], rate)
    return path
