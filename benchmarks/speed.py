"""Planer against ONNX Runtime, PyTorch eager and ncnn: time, peak memory and cold start.

Each engine has its own process, since idle threads spin, and they take turns on the same cores.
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

HERE = Path(__file__).parent
SHOWCASE = {
    "hed": "HED",
    "craft": "CRAFT",
    "unet": "U-Net",
    "esrgan": "ESRGAN",
    "yolov3": "YOLOv3",
    "resnet18": "ResNet18",
}
NAMES = SHOWCASE | {"mobilenet_v1": "MobileNet v1"}
OTHERS = [
    "resnet50",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_b_16",
    "unet3d",
]
ENGINES = {"planer": "Planer", "onnxruntime": "ONNX Runtime", "pytorch": "PyTorch", "ncnn": "ncnn"}
ERROR_LIMIT = 3e-4
PATIENCE = 150  # seconds for pnnx, which does not finish on ESRGAN
SETTLE = 0.25  # seconds in which the last engine's threads stop spinning


def prepare(name: str, engines: list[str], folder: Path) -> list[str]:
    """Write the model's files unless they exist; return the engines that can run it."""
    command = [sys.executable, str(HERE / "speed_models.py"), name, str(folder)]
    if not (folder / f"{name}.input.npy").exists():
        subprocess.run(command, check=True)
    files = {"onnxruntime": folder / f"{name}.onnx", "ncnn": folder / "ncnn" / f"{name}.ncnn.bin"}
    tried = folder / f"{name}.pnnx.log"
    if "ncnn" in engines and name in NAMES and not tried.exists():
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
    return [engine for engine in engines if engine not in files or files[engine].exists()]


def start(engine: str, name: str, options: argparse.Namespace) -> tuple[subprocess.Popen, float]:
    """A worker with its first result, and the seconds that this took."""
    script = HERE / "speed_worker.py"
    command = [sys.executable, script, engine, name, options.folder, str(options.threads)]
    began = time.perf_counter()
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    if worker.stdout.readline() != "ready\n":
        sys.exit(f"{engine} could not run {name}")
    return worker, time.perf_counter() - began


def measure(name: str, engines: list[str], options: argparse.Namespace) -> dict[str, dict]:
    workers = {engine: start(engine, name, options)[0] for engine in engines}
    found = {engine: {"times": [], "cold": []} for engine in engines}
    for _ in range(options.turns):
        for engine, worker in workers.items():
            time.sleep(SETTLE)
            print(options.seconds, file=worker.stdin, flush=True)
            report = json.loads(worker.stdout.readline())
            if engine == "planer" and not report["error"] <= ERROR_LIMIT:
                sys.exit(f"Planer is wrong on {name}: error {report['error']:.1e}")
            found[engine] |= {**report, "times": found[engine]["times"] + report["times"]}
    for worker in workers.values():
        worker.communicate()
    # PyTorch's worker builds its model from code, so its start says nothing.
    for _ in range(options.starts if name == "resnet18" else 0):
        for engine in (engine for engine in engines if engine != "pytorch"):
            worker, seconds = start(engine, name, options)
            worker.communicate()
            found[engine]["cold"].append(seconds)
    for figures in found.values():
        low, figures["median"], high = statistics.quantiles(figures.pop("times"))
        figures["spread"] = (high - low) / 2 / figures["median"]
    return found


def ratio(found: dict[str, dict], engine: str, key: str = "median") -> float:
    return found["planer"][key] / found[engine][key]


def row(name: str, found: dict[str, dict]) -> str:
    cells = [NAMES.get(name, name)]
    for engine in ENGINES:
        figures = found.get(engine)
        cells.append(f"{figures['median'] * 1e3:.1f} ±{figures['spread']:.0%}" if figures else "")
        if figures and not figures["error"] <= ERROR_LIMIT:
            cells[-1] += f" (error {figures['error']:.0e})"
    cells += [f"{ratio(found, peer):.2f}" if peer in found else "" for peer in list(ENGINES)[1:]]
    cells.append(" / ".join(f"{found[e]['peak']:.0f}" for e in list(ENGINES)[:2] if e in found))
    return f"| {' | '.join(cells)} | {found['planer']['error']:.0e} |"


def draw(results: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    names = [name for name in NAMES if "onnxruntime" in results.get(name, ())]
    engines = [engine for engine in ENGINES if any(engine in results[name] for name in names)]
    colours = dict(zip(ENGINES, ("#0b62b5", "#555555", "#b5b5b5", "#e3b25c"), strict=True))
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(engines)
    for position, engine in enumerate(engines):
        present = [(n, results[name]) for n, name in enumerate(names) if engine in results[name]]
        heights = [found[engine]["median"] / found["onnxruntime"]["median"] for _, found in present]
        places = [n - 0.42 + width * (position + 0.5) for n, _ in present]
        bars = axes.bar(places, heights, width, label=ENGINES[engine], color=colours[engine])
        if engine == "planer":
            axes.bar_label(bars, fmt="%.2f", fontsize=7.5, color=colours[engine])
    axes.set_xticks(range(len(names)), [NAMES[name] for name in names])
    axes.set_ylabel("time / ONNX Runtime's\n(lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(engines), loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    has_ncnn = all(map(importlib.util.find_spec, ("ncnn", "pnnx")))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*NAMES, *OTHERS])
    parser.add_argument("--engines", nargs="+", default=list(ENGINES)[: 3 + has_ncnn])
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="length of a turn")
    parser.add_argument("--starts", type=int, default=9, help="cold starts of ResNet18")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "bench")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # As `pip install` does and an editable install may not, so that cold starts are a user's.
    for package in "planer", "planer_core", "planer_layers_basic":
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)
    engines = {name: prepare(name, options.engines, options.folder) for name in options.models}
    heads = [f"{label} ms" for label in ENGINES.values()]
    heads += [f"÷ {label}" for label in list(ENGINES.values())[1:]]
    print(f"| Model | {' | '.join(heads)} | Peak MB, Planer / ONNX Runtime | Error |")
    print("|---" * (len(heads) + 3) + "|")
    results = {}
    for name in options.models:
        results[name] = measure(name, engines[name], options)
        print(row(name, results[name]), flush=True)
    if all("onnxruntime" in results.get(name, ()) for name in SHOWCASE):
        mean = statistics.geometric_mean(ratio(results[name], "onnxruntime") for name in SHOWCASE)
        print(f"\nGeometric mean of the first six, Planer ÷ ONNX Runtime: {mean:.2f}")
        draw(results, options.folder / "speed.png")
        print(f"Chart: {options.folder / 'speed.png'}")
    for engine, figures in results.get("resnet18", {}).items():
        if figures["cold"]:
            cold = statistics.median(figures["cold"])
            print(f"{ENGINES[engine]}, process start to ResNet18's first result: {cold:.3f} s")
    (options.folder / "speed.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
