"""A token and a prompt of SmolLM2 through a session, against ONNX Runtime: time and peak memory.

Each engine has its own process, since idle threads spin, and they take turns on the same cores.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from decoder_models import KINDS, decode, onnx_file

sys.path.append(str(BENCHMARKS := Path(__file__).parents[1]))
from speed_worker import peak_megabytes

ENGINES = "planer.onnxruntime", "onnxruntime"
PAUSE = 0.25  # seconds in which the last engine's threads stop spinning
COMPARED = 8  # tokens


def work(engine: str, path: str, length: str, count: str, threads: str) -> None:
    """Generate once for each line of input."""
    runtime = importlib.import_module(engine)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = runtime.InferenceSession(path, options)
    prompt = np.random.default_rng(0).integers(100, 9000, int(length)).tolist()
    plans = mock.Mock()
    if engine != "onnxruntime":
        from planer_core._run.planning import _Stages

        planning = _Stages._new_template
        _Stages._new_template = lambda *given: (plans(), planning(*given))[1]
    print("ready", flush=True)
    for _ in sys.stdin:
        tokens, seconds = decode(session, prompt, int(count) + 1)
        report = {
            "tokens": tokens,
            "seconds": seconds,
            "plans": plans.call_count,
            "peak": peak_megabytes(),
        }
        print(json.dumps(report), flush=True)


def measure(kind: str, length: int, options: argparse.Namespace) -> str:
    """The row of the table. Planer opens the converted file, as one who deploys it would."""
    import planer

    source = onnx_file(kind, options.folder)
    converted = source.with_suffix(".planer")
    if not (options.reuse and converted.exists()):
        planer.read_net(source).save(converted)
    workers, reports = [], [[] for _ in ENGINES]
    for engine, path in zip(ENGINES, (converted, source), strict=True):
        given = map(str, ("--work", engine, path, length, options.count, options.threads))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen([sys.executable, __file__, *given], **pipes))
        if workers[-1].stdout.readline() != "ready\n":
            sys.exit(f"{engine} could not open {path}")
    for _ in range(options.turns):
        for worker, own in zip(workers, reports, strict=True):
            time.sleep(PAUSE)
            print(file=worker.stdin, flush=True)
            own.append(json.loads(worker.stdout.readline()))
    for worker in workers:
        worker.communicate()
    # Quantised networks round, so a close choice may go either way.
    if kind == "float32" and len({tuple(own[0]["tokens"][:COMPARED]) for own in reports}) > 1:
        sys.exit("Planer's tokens differ from ONNX Runtime's")
    token = [statistics.median(s for each in own for s in each["seconds"][1:]) for own in reports]
    prompt = [min(each["seconds"][0] for each in own) for own in reports]
    memory = reports[0][-1]["peak"] / reports[1][-1]["peak"]
    times = (f"{1e3 * a:.1f} / {1e3 * b:.1f} ms = {a / b:.2f}" for a, b in (token, prompt))
    return f"| {kind} | {length} | {' | '.join(times)} | {memory:.2f} | {reports[0][-1]['plans']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument(
        "--lengths", nargs="+", type=int, default=[16, 128, 2000], help="of the prompt"
    )
    parser.add_argument("--count", type=int, default=70, help="tokens in a turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--threads", type=int, default=0, help="0 lets each engine choose")
    parser.add_argument("--folder", type=Path, default=BENCHMARKS.parent / "build" / "models")
    parser.add_argument("--reuse", action="store_true", help="the files of an earlier conversion")
    options = parser.parse_args()
    print("\n### SmolLM2 through a session: Planer / ONNX Runtime\n")
    print("| Weights | Length of the prompt | A token | The prompt | Peak memory | Plans |")
    print("|---" * 6 + "|")
    for kind in options.kinds:
        for length in options.lengths:
            print(measure(kind, length, options), flush=True)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
