"""Planer against ONNX Runtime, and on request ncnn and PyTorch: time, start-up and memory.

Each engine has its own process, since idle threads spin, and they take turns on the same cores.
Models are written once and then reused. A run replaces its own rows in `speed.json`, and the chart
is drawn once that has every group.
"""

import argparse
import compileall
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from speed_report import ENGINES, OTHERS, OURS, REFERENCE, SERIES, SHIPPED, draw, head, means, row

HERE = Path(__file__).parent
NEW_SIZES = "ocr_rec", "minilm"
START_UP = "resnet18", "ocr_rec", "magika", "minilm"
ON_ONE_THREAD = ("silero_vad",)  # as its own package runs it
# Each group's title, how it is measured, and its models.
GROUPS = {
    "reference": ("The reference networks", "warm", REFERENCE),
    "shipped": ("The shipped models", "warm", SHIPPED),
    "others": ("Other architectures", "warm", OTHERS),
    "sizes": ("A new size on each call", "sizes", NEW_SIZES),
    "series": ("A series of calls through a session", "series", SERIES),
    "start": ("Process start to first result", "start", START_UP),
}
# The modules that each engine needs, where it may be absent.
NEEDS = {"native": ["planer_native"], "ncnn": ["ncnn", "pnnx"]}
ERROR_LIMIT = 3e-4
PATIENCE = 150  # seconds for pnnx, which does not finish on ESRGAN
PAUSE = 0.15  # seconds in which the last engine's threads stop spinning


def prepare(name: str, engines: list[str], folder: Path) -> list[str]:
    """Write the model's files unless they exist; return the engines that can run it."""
    command = [sys.executable, str(HERE / "speed_models.py"), name, str(folder)]
    if not (folder / f"{name}.feeds.npz").exists():
        subprocess.run(command, check=True)
    tried = folder / f"{name}.pnnx.log"
    if "ncnn" in engines and name in REFERENCE and not tried.exists():
        with tried.open("w") as log:
            pnnx = subprocess.Popen(
                [*command, "--ncnn"], stdout=log, stderr=log, start_new_session=True
            )
            try:
                pnnx.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                print(f"pnnx did not convert {name} in {PATIENCE} s", file=sys.stderr)
            finally:
                if pnnx.poll() is None:
                    os.killpg(pnnx.pid, signal.SIGKILL)
    able = {
        "ncnn": (folder / "ncnn" / f"{name}.ncnn.bin").exists(),
        "pytorch": name not in SHIPPED | SERIES,
    }
    return [engine for engine in engines if able.get(engine, True)]


def start(engine: str, name: str, options: argparse.Namespace) -> tuple[subprocess.Popen, float]:
    """A worker with its first result, and the seconds that this took."""
    script = HERE / "speed_worker.py"
    threads = 1 if name in ON_ONE_THREAD else options.threads
    command = [sys.executable, script, engine, name, options.folder, str(threads)]
    began = time.perf_counter()
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    if worker.stdout.readline() != "ready\n":
        sys.exit(f"{engine} could not run {name}")
    return worker, time.perf_counter() - began


def stop(worker: subprocess.Popen) -> None:
    worker.kill()  # it has nothing to save, and an orderly exit takes as long as a turn
    worker.communicate()


def take_turn(worker: subprocess.Popen, request: object, figures: dict) -> None:
    time.sleep(PAUSE)
    print(request, file=worker.stdin, flush=True)
    report = json.loads(worker.stdout.readline())
    figures |= {**report, "times": figures["times"] + report["times"]}


def measure(part: str, name: str, engines: list[str], options: argparse.Namespace) -> dict:
    """For each engine: the median time and its spread, and perhaps the error and the memory."""
    if part != "warm":  # PyTorch's worker builds its model from code, so its start says nothing
        engines = [engine for engine in engines if engine != "pytorch"]
    found = {engine: {"times": []} for engine in engines}
    if part == "warm":
        workers = {engine: start(engine, name, options)[0] for engine in engines}
        for _ in range(options.turns):
            for engine, worker in workers.items():
                take_turn(worker, options.seconds, found[engine])
        for worker in workers.values():
            stop(worker)
    else:
        for _ in range(options.starts if part == "start" else options.turns):
            for engine in engines:
                worker, seconds = start(engine, name, options)
                if part == "start":
                    found[engine]["times"].append(seconds)
                else:
                    take_turn(worker, part, found[engine])
                stop(worker)
    for figures in found.values():
        low, figures["median"], high = statistics.quantiles(figures.pop("times") * 2)
        figures["spread"] = (high - low) / 2 / figures["median"]
    return found


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="length of a turn")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "bench")


def read_options() -> argparse.Namespace:
    installed = [e for e in ENGINES if all(map(importlib.util.find_spec, NEEDS.get(e, ())))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*REFERENCE, *SHIPPED, *OTHERS, *SERIES])
    usual = [engine for engine in installed if engine in (*OURS, "onnxruntime")]
    parser.add_argument("--engines", nargs="+", choices=installed, default=usual)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--convert", action="store_true", help="convert the ONNX files again")
    add_timing_options(parser)
    parser.add_argument("--starts", type=int, default=7, help="process starts for each model")
    parser.add_argument("--chart", type=Path, help="by default, speed.png in the folder")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    # As `pip install` does and an editable install may not, so that start-up is a user's.
    for source in HERE.parent.glob("planer_*/src"):
        compileall.compile_dir(source, quiet=1)
    chosen = {g: [n for n in GROUPS[g][2] if n in options.models] for g in options.groups}
    names = dict.fromkeys(name for members in chosen.values() for name in members)
    engines = {name: prepare(name, options.engines, options.folder) for name in names}
    if options.convert:
        command = [sys.executable, HERE / "speed_models.py", "--convert", options.folder, *names]
        subprocess.run(command, check=True)
    record = options.folder / "speed.json"
    results, wrong = json.loads(record.read_text()) if record.exists() else {}, []
    for group in filter(chosen.get, chosen):
        (title, part, _), table = GROUPS[group], {}
        print(f"\n### {title}\n\n{head(options.engines)}")
        for name in chosen[group]:
            table[name] = found = measure(part, name, engines[name], options)
            print(row(name, found, options.engines), flush=True)
            errors = {engine: found.get(engine, {}).get("error", 0) for engine in OURS}
            wrong += [f"{name} on {e}" for e, error in errors.items() if not error <= ERROR_LIMIT]
        print(means(table, options.engines))
        results[title] = results.get(title, {}) | table
        record.write_text(json.dumps(results, indent=1))
    titles = [title for title, *_ in GROUPS.values()]
    if results.keys() >= set(titles) and "onnxruntime" in options.engines:
        chart = options.chart or options.folder / "speed.png"
        draw({title: results[title] for title in titles}, chart)
        print(f"\nChart: {chart}")
    if wrong:
        sys.exit(f"the error is above {ERROR_LIMIT}: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
