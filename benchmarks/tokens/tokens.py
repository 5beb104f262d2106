"""SmolLM2's tokens and prompts, through a session and `planer.generate`, against ONNX Runtime.

Each engine has its own process, since idle threads spin, and they take turns on the same cores.
Planer opens converted files, as one who deploys it would. Times are medians. Peak memory and the
count of plans cover a process's whole life up to that row.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from decoder_models import KINDS, NAME, decode, onnx_file

sys.path.append(str(BENCHMARKS := Path(__file__).parents[1]))
from speed_worker import peak_megabytes

GENERATE, SESSION, PEER = "planer.generate", "planer.onnxruntime", "onnxruntime"
PAUSE = 0.15  # seconds in which the last engine's threads stop spinning
COMPARED, LONG = 8, 1000  # tokens. A long prompt takes seconds, so it gets only two turns.
TEXT = "".join(
    f"Sample {n} held {n * 37 % 101} cells, of which some were dead. " for n in range(600)
)


def generated(net, prompt: str, count: int) -> tuple[str, list[float]]:
    """As `decode`, for texts. The text is ASCII, so that each piece is one token."""
    import planer

    text, seconds, start = "", [], time.perf_counter()
    for piece in planer.generate(net, prompt, count, temperature=0):
        text += piece
        seconds.append(time.perf_counter() - start)
        start += seconds[-1]
    return text, seconds


def work(engine: str, path: str) -> None:
    """Generate once for each line of input."""
    if engine == GENERATE:
        run, model = generated, importlib.import_module("planer").read_net(path)
    else:
        run, model = decode, importlib.import_module(engine).InferenceSession(path)
    plans = []
    if engine != PEER:
        from planer_core._run.planning import _Stages

        planning = _Stages._new_template
        _Stages._new_template = lambda *given: (plans.append(None), planning(*given))[1]
    print("ready", flush=True)
    for line in sys.stdin:
        made, seconds = run(model, *json.loads(line))
        report = {"made": made, "seconds": seconds, "plans": len(plans), "peak": peak_megabytes()}
        print(json.dumps(report), flush=True)


def files(kind: str, options: argparse.Namespace) -> dict[str, Path]:
    """For each engine."""
    source = onnx_file(kind, options.folder / "models")
    paths = {SESSION: source.with_suffix(".planer"), PEER: source}
    if kind == "float32":
        paths[GENERATE] = options.folder / "text" / "smollm2.planer"
    for engine, origin in (SESSION, source), (GENERATE, f"hf:{NAME}"):
        if engine in paths and not (options.reuse and paths[engine].exists()):
            paths[engine].parent.mkdir(exist_ok=True)
            command = [sys.executable, "-m", "planer", "convert", origin, "-o", paths[engine]]
            subprocess.run(command, check=True, stdout=sys.stderr)
    return paths


def started(engine: str, path: Path) -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    worker = subprocess.Popen([sys.executable, __file__, "--work", engine, path], **pipes)
    if worker.stdout.readline() != "ready\n":
        sys.exit(f"{engine} could not open {path}")
    return worker


def cells(own: list[dict], peer: list[dict]) -> list[str]:
    """The first turn may plan, for its prompt and for its next token, so those have a column."""

    def seconds(reports: list[dict]) -> tuple[float, float, float]:
        token = statistics.median(s for each in reports for s in each["seconds"][1:])
        prompt = statistics.median(each["seconds"][0] for each in reports[1:])
        return token, prompt, sum(reports[0]["seconds"][:2])

    pairs = zip(seconds(own), seconds(peer), strict=True)
    times = [f"{1e3 * a:.1f} / {1e3 * b:.1f} ms = {a / b:.2f}" for a, b in pairs]
    a, b = own[-1]["peak"], peer[-1]["peak"]
    return [*times, f"{a:.0f} / {b:.0f} MB = {a / b:.2f}", str(own[-1]["plans"])]


def measure(kind: str, tokenizer, options: argparse.Namespace) -> None:
    workers = {engine: started(engine, path) for engine, path in files(kind, options).items()}
    for length in options.lengths:
        tokens = tokenizer.encode(TEXT).ids[:length]
        reports = {engine: [] for engine in workers}
        for turn in range(options.turns if length < LONG else 2):
            count = options.count if turn or length != options.lengths[0] else options.first_count
            for engine, worker in workers.items():
                time.sleep(PAUSE)
                prompt = tokenizer.decode(tokens) if engine == GENERATE else tokens
                print(json.dumps([prompt, count + 1]), file=worker.stdin, flush=True)
                reports[engine].append(json.loads(worker.stdout.readline()))
        peer = reports.pop(PEER)
        expected = tokenizer.decode(peer[0]["made"][:COMPARED])
        for engine, own in reports.items():
            text = own[0]["made"] if engine == GENERATE else tokenizer.decode(own[0]["made"])
            # Quantised networks round, so a close choice may go either way.
            if kind in ("float32", "all_bits") and not text.startswith(expected):
                sys.exit(f"{engine} wrote {text[:40]!r}, and ONNX Runtime {expected!r}")
            row = [kind, "a session" if engine == SESSION else f"`{engine}`", f"{length:,}"]
            print(f"| {' | '.join(row + cells(own, peer))} |", flush=True)
    for worker in workers.values():
        worker.communicate()


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--lengths", nargs="+", type=int, default=[16, 128, 2000], help="of the prompt, rising")
    add("--count", type=int, default=30, help="tokens in a turn")
    add("--first-count", type=int, default=200, help="tokens in the very first turn")
    add("--turns", type=int, default=4, help="2 or more")
    add("--folder", type=Path, default=BENCHMARKS.parent / "build")
    add("--reuse", action="store_true", help="the files of an earlier conversion")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(NAME)
    print("\n### SmolLM2: Planer / ONNX Runtime\n")
    print("| Weights | Through | Prompt | A token | The prompt | At first, both | Memory | Plans |")
    print("|---" * 8 + "|")
    for kind in options.kinds:
        measure(kind, tokenizer, options)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
