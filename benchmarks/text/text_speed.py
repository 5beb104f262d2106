"""Transcribing and embedding, from text or a sound file to the result, beside peers.

Each engine has its own process, since idle threads spin, and they take turns on the same cores.
The peers run under bare NumPy loops, so that they pay for neither PyTorch nor transformers.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from samples import FOLDER, MODELS, SENTENCES, converted, speech

sys.path.append(str(Path(__file__).parents[1]))
from speed_worker import peak_megabytes

PEERS = {
    "whisper": ["onnxruntime", "ctranslate2"],
    "minilm": ["onnxruntime", "openvino"],
}
PAUSE = 0.25  # seconds in which the last engine's threads stop spinning
ERROR_LIMIT = 3e-4
Work = dict[str, Callable[[], Any]]  # by the name of its row


def described(name: str) -> dict[str, Any]:
    """The tokenizer and settings, which the peers share with Planer."""
    return json.loads((FOLDER / f"{name}.text.json").read_bytes())


def vocabulary(name: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(described(name)["tokenizer"])


def session(path: Path) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)  # errors only
    return onnxruntime.InferenceSession(path)


def whisper(engine: str) -> Work:
    if engine == "planer":
        import planer

        net = planer.read_net(converted("whisper"))
        return {
            f"{n} s": lambda n=n: planer.predict(net, speech(n), language="en") for n in (30, 7)
        }

    from planer_text._sound import log_mel, waveform

    own, words = described("whisper"), vocabulary("whisper")
    names = "startoftranscript", "en", "transcribe", "notimestamps"
    prompt = [words.token_to_id(f"<|{name}|>") for name in names]
    search = globals()[f"whisper_on_{engine}"](prompt, own["generation"])

    def transcript(path: Path) -> str:
        wave = waveform(path, 16000, None)[:480_000]
        bands = log_mel(np.pad(wave, (0, 480_000 - len(wave))), own["sound"]["mel"])
        return words.decode(search(bands[None])).strip()

    return {f"{n} s": lambda n=n: transcript(speech(n)) for n in (30, 7)}


def whisper_on_onnxruntime(prompt: list[int], rules: dict[str, Any]) -> Callable[..., list[int]]:
    names = "encoder_model", "decoder_model_merged"
    encoder, decoder = (session(FOLDER / "whisper.onnx" / f"{name}.onnx") for name in names)
    past = [each for each in decoder.get_inputs() if each.name.startswith("past")]

    def search(bands: np.ndarray) -> list[int]:
        feeds = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in past}
        [feeds["encoder_hidden_states"]] = encoder.run(None, {"input_features": bands})
        tokens, new = [], prompt
        while True:
            feeds |= {"input_ids": np.array([new]), "use_cache_branch": np.array([bool(tokens)])}
            logits, *cache = decoder.run(None, feeds)
            pairs = zip(past, cache, strict=True)
            feeds |= {x.name: held for x, held in pairs if "decoder" in x.name or not tokens}
            logits[0, -1, rules["suppress_tokens"]] = -np.inf
            new = [int(logits[0, -1].argmax())]
            if new[0] == rules["eos_token_id"]:
                return tokens
            tokens += new

    return search


def whisper_on_ctranslate2(prompt: list[int], _: dict[str, Any]) -> Callable[..., list[int]]:
    sys.modules.update(torch=None, transformers=None)  # its converters would import them
    import ctranslate2

    model = ctranslate2.models.Whisper(str(FOLDER / "whisper.ct2"), compute_type="float32")

    def search(bands: np.ndarray) -> list[int]:
        features = ctranslate2.StorageView.from_array(bands)
        return model.generate(features, [prompt], beam_size=1)[0].sequences_ids[0]

    return search


def minilm(engine: str) -> Work:
    words, random = " ".join(SENTENCES).split(), np.random.default_rng(0)

    def texts(count: int, least: int, most: int) -> list[str]:
        return [" ".join(random.choice(words, n)) for n in random.integers(least, most, count)]

    if engine == "planer":
        import planer

        net = planer.read_net(converted("minilm"))

        def embed(given: list[str]) -> np.ndarray:
            return planer.predict(net, given)
    else:
        embed = embedder(engine)
    queries, sentences, abstracts = texts(50, 3, 20), texts(128, 4, 40), texts(16, 100, 200)
    return {
        "50 queries, one at a time": lambda: np.concatenate([embed([text]) for text in queries]),
        "128 sentences": lambda: embed(sentences),
        "16 abstracts": lambda: embed(abstracts),
    }


def embedder(engine: str) -> Callable[[list[str]], np.ndarray]:
    """Batches of 8 like lengths, which suit these peers better than the usual 32."""
    words, path = vocabulary("minilm"), described("minilm")["onnx"]
    words.enable_truncation(256)
    words.enable_padding()
    if engine == "openvino":
        sys.modules["openvino_telemetry"] = None  # it then sends no statistics
        import openvino

        run = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    else:
        model = session(path)

        def run(feeds: dict[str, np.ndarray]) -> Any:
            return model.run(None, feeds)

    def embed(texts: list[str]) -> np.ndarray:
        order, vectors = np.argsort([len(text) for text in texts]), np.empty((len(texts), 384))
        for start in range(0, len(texts), 8):
            batch = words.encode_batch([texts[n] for n in order[start : start + 8]])
            ids, mask = np.array([(x.ids, x.attention_mask) for x in batch]).swapaxes(0, 1).copy()
            states = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            vectors[order[start : start + 8]] = (states * mask[..., None].astype("f")).sum(1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def prepare(name: str) -> None:
    import planer

    own = planer.read_net(converted(name)).meta["text"]
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        own["onnx"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    else:
        speech(30), speech(7)
    (FOLDER / f"{name}.text.json").write_text(json.dumps(own))


def work(name: str, engine: str) -> None:
    """Does each row's work once to warm up, and once for each line of input."""
    rows = globals()[name](engine)
    print(json.dumps({row: np.asarray(run()).tolist() for row, run in rows.items()}), flush=True)
    for _ in sys.stdin:
        report = {}
        for row, run in rows.items():
            start = time.perf_counter()
            run()
            report[row] = 1e3 * (time.perf_counter() - start)
        print(json.dumps(report | {"peak memory": peak_megabytes()}), flush=True)


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, str):
        return ours == theirs != ""
    return bool(np.abs(np.subtract(ours, theirs)).max() <= ERROR_LIMIT * np.abs(theirs).max())


def measure(name: str, turns: int) -> None:
    engines, workers, results = ["planer", *PEERS[name]], [], []
    for engine in engines:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(
            subprocess.Popen([sys.executable, __file__, "--work", name, engine], **pipes)
        )
        results.append(json.loads(workers[-1].stdout.readline()))
        if wrong := [row for row, y in results[-1].items() if not agree(results[0][row], y)]:
            sys.exit(f"Planer and {engine} differ on {name}: {', '.join(wrong)}")
    reports = [[] for _ in engines]
    for _ in range(turns):
        for worker, own in zip(workers, reports, strict=True):
            time.sleep(PAUSE)
            print(file=worker.stdin, flush=True)
            own.append(json.loads(worker.stdout.readline()))
    for worker in workers:
        worker.communicate()
    for row in reports[0][0]:
        ours, *others = (statistics.median(each[row] for each in own) for own in reports)
        unit, peers = "MB" if row == "peak memory" else "ms", zip(engines[1:], others, strict=True)
        cells = "; ".join(f"{ours / x:.2f} of {peer}'s {x:.0f}" for peer, x in peers)
        print(f"| {MODELS[name].partition('/')[2]}, {row} | {ours:.0f} {unit} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PEERS))
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    print(
        "\n### Text and speech, in float32\n\n| Work | Planer | Beside the peers |\n|---|---|---|"
    )
    for name in options.names:
        prepare(name)
        measure(name, options.turns)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
