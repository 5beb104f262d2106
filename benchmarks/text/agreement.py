"""Do the hub's models give transformers' results, in an environment without PyTorch?"""

import argparse
import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from samples import MODELS, SENTENCES, converted, speech

ERROR_LIMIT = 3e-4
TOKENS = 40
QUESTION = "What does the nucleus of a cell do?"
CHAT = [{"role": "user", "content": "Say “good morning” in Japanese, with an emoji."}]
PROMPTS = {
    "smollm2": [SENTENCES[0], CHAT],
    "distilgpt2": [SENTENCES[0], " ".join(SENTENCES)],
    "t5": [f"translate English to German: {SENTENCES[1]}", f"summarize: {' '.join(SENTENCES)}"],
}
# The input of `planer.predict`, its options, and what transformers gives.
Case = tuple[Any, dict[str, Any], Any]


def generated(name: str, library: Any) -> Iterator[Case]:
    vocabulary = library.AutoTokenizer.from_pretrained(MODELS[name])
    auto = library.AutoModelForSeq2SeqLM if name == "t5" else library.AutoModelForCausalLM
    model = auto.from_pretrained(MODELS[name], dtype="float32")
    for prompt in PROMPTS[name]:
        if prompt is CHAT:
            options = {"add_generation_prompt": True, "return_tensors": "pt"}
            given = vocabulary.apply_chat_template(prompt, **options)
        else:
            given = vocabulary(prompt, return_tensors="pt")
        [tokens] = model.generate(**given, max_new_tokens=TOKENS, do_sample=False)
        new = tokens if name == "t5" else tokens[given["input_ids"].shape[1] :]
        # The last token may be half a character, which Planer never gives.
        text = vocabulary.decode(new, skip_special_tokens=True).rstrip("\ufffd")
        yield prompt, {"max_tokens": TOKENS, "temperature": 0}, text


def transcribed(name: str, library: Any) -> Iterator[Case]:
    import soundfile
    import soxr

    processor = library.AutoProcessor.from_pretrained(MODELS[name])
    auto = library.AutoModelForCTC if name == "wav2vec2" else library.AutoModelForSpeechSeq2Seq
    model = auto.from_pretrained(MODELS[name], dtype="float32")
    for seconds in 7, 60:
        wave = soxr.resample(*soundfile.read(speech(seconds), dtype="float32"), 16000)
        whole = {"truncation": False, "padding": "longest"} if seconds > 30 else {}
        given = processor.feature_extractor(wave, sampling_rate=16000, return_tensors="pt", **whole)
        if name == "wav2vec2":
            text = processor.decode(model(**given).logits[0].argmax(-1))
        else:
            [tokens] = model.generate(**given, return_timestamps=seconds > 30)
            text = processor.decode(tokens, skip_special_tokens=True)
        yield str(speech(seconds)), {}, text.strip()


def read(name: str, library: Any) -> Iterator[Case]:
    """One text at a time, so that the reference pads nothing."""
    vocabulary = library.AutoTokenizer.from_pretrained(MODELS[name])
    auto = library.AutoModel if name == "minilm" else library.AutoModelForSequenceClassification
    model, texts = (
        auto.from_pretrained(MODELS[name], dtype="float32"),
        [*SENTENCES, "", "naïve 細胞"],
    )

    def result(*text: str, **options: Any) -> Any:
        return model(**vocabulary(*([x] for x in text), return_tensors="pt", **options))[0][0]

    if name == "minilm":
        texts.append(" ".join(SENTENCES * 2))  # past the 256 tokens that its settings allow
        means = [result(text, truncation=True, max_length=256).mean(0) for text in texts]
        yield texts, {}, [(mean / mean.norm()).tolist() for mean in means]
    elif name == "reranker":
        yield texts, {"query": QUESTION}, [result(QUESTION, text).item() for text in texts]
    else:
        yield texts, {}, [model.config.id2label[int(result(text).argmax())] for text in texts]


def verdict(ours: Any, theirs: Any) -> str:
    if isinstance(ours, np.ndarray):
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        return f"{'within' if error <= ERROR_LIMIT else 'WRONG by'} {error:.0e}"
    ours = ours if isinstance(ours, str) else [row["label"] for row in ours]
    return f"equal: {ours!r:.60}" if ours == theirs and ours else f"WRONG: {ours!r} for {theirs!r}"


def compare(path: str) -> None:
    """Runs in the other environment, on the cases that it reads."""
    import planer

    if importlib.util.find_spec("torch") or importlib.util.find_spec("transformers"):
        sys.exit("this environment must have neither torch nor transformers")
    net, cases = planer.read_net(path), json.load(sys.stdin)
    found = [verdict(planer.predict(net, x, **options), theirs) for x, options, theirs in cases]
    print(*(f"  {line}" for line in found), sep="\n")
    sys.exit(any(line.startswith("WRONG") for line in found))


def main() -> None:
    import torch
    import transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment with Planer's text extra")
    parser.add_argument("names", nargs="*", default=list(MODELS))
    options, failed = parser.parse_args(), False
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for name in options.names:
        is_speech, path = name in ("whisper", "wav2vec2"), converted(name)
        make = generated if name in PROMPTS else transcribed if is_speech else read
        cases = json.dumps(list(make(name, transformers)))
        print(f"{MODELS[name]}, {path.stat().st_size / 1e6:.0f} MB", flush=True)
        command = options.python, __file__, "--compare", path
        failed |= bool(subprocess.run(command, input=cases, text=True, check=False).returncode)
    sys.exit(failed)


if __name__ == "__main__":
    compare(sys.argv[2]) if sys.argv[1:2] == ["--compare"] else main()
