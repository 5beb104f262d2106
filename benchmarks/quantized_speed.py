"""Nets from `planer.quantize`, and OpenVINO as it comes, against ONNX Runtime in float32.

The nets are quantised on eight examples. Times and errors are for another input.
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import shipped_models
import speed
from speed_report import LABELS, SHIPPED

DETECTORS = {"yolov8n": "YOLOv8n", "yolo11n": "YOLO11n"}
HYBRIDS = {"mobilevit_s": "MobileViT-S", "efficientformer_l1": "EfficientFormer-L1"}
OTHERS = DETECTORS | HYBRIDS | {name: LABELS[name] for name in ("resnet50", "swin_t")}
BUDGETS = dict.fromkeys(SHIPPED, ("1e-3", "3e-2")) | dict.fromkeys(OTHERS, ("3e-2",))
EXAMPLES = 8


def feeds(name: str, seed: int = 0) -> dict[str, np.ndarray]:
    if name in DETECTORS:
        return {"x": np.random.default_rng(seed).random((1, 3, 640, 640), np.float32)}
    return shipped_models.feeds(name, seed)


def detector_file(name: str, folder: Path) -> Path:
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel(f"{name}.yaml", verbose=False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    return shipped_models.exported(model, torch.rand(2, 3, 640, 640), folder / f"{name}.onnx")


def write(name: str, folder: Path, again: bool) -> None:
    """NAME.BUDGET is a model for `speed_worker.py`, with the inputs and results of NAME."""
    import onnxruntime

    import planer

    if name in LABELS:
        speed.prepare(name, [], folder)
    elif not (folder / f"{name}.feeds.npz").exists():
        export = detector_file if name in DETECTORS else shipped_models.from_timm
        path = shutil.copy(export(name, folder / "sources"), folder)
        planer.read_net(path).save(folder / name)
        expected = onnxruntime.InferenceSession(path).run(None, feeds(name))
        np.savez(folder / f"{name}.expected.npz", *expected)
        np.savez(folder / f"{name}.feeds.npz", **feeds(name))
    examples = [feeds(name, seed) for seed in range(1, 1 + EXAMPLES)]
    for budget in BUDGETS[name]:
        if again or not (folder / f"{name}.{budget}.feeds.npz").exists():
            net = planer.quantize(
                planer.read_net(folder / name), examples, float(budget), quiet=True
            )
            net.save(folder / f"{name}.{budget}")
            for part in "expected", "feeds":
                shutil.copy(folder / f"{name}.{part}.npz", folder / f"{name}.{budget}.{part}.npz")


def measure(name: str, options: argparse.Namespace) -> dict[str, dict]:
    columns = {"ONNX Runtime": ("onnxruntime", name), "float32": ("native", name)}
    columns |= {budget: ("native", f"{name}.{budget}") for budget in BUDGETS[name]}
    if importlib.util.find_spec("openvino"):
        columns["OpenVINO"] = "openvino", name
    workers = {column: speed.start(*given, options)[0] for column, given in columns.items()}
    found: dict[str, dict] = {column: {"times": []} for column in columns}
    for _ in range(options.turns):
        for column, worker in workers.items():
            speed.take_turn(worker, options.seconds, found[column])
    for worker in workers.values():
        speed.stop(worker)
    return found


def table(models: dict[str, str], options: argparse.Namespace) -> list[str]:
    """Prints the rows, and returns the nets that are beyond their budget."""
    ratios: dict[str, list[float]] = {}
    wrong = []
    for name, label in models.items():
        found = measure(name, options)
        base = statistics.median(found.pop("ONNX Runtime")["times"])
        if not ratios:
            print(f"| Model | ONNX Runtime, ms | {' | '.join(found)} |")
            print("|---" * (2 + len(found)) + "|")
        cells = []
        for column, figures in found.items():
            ratios.setdefault(column, []).append(statistics.median(figures["times"]) / base)
            cells.append(f"{ratios[column][-1]:.2f} ({figures['error']:.0e})")
        wrong += [f"{name} at {b}" for b in BUDGETS[name] if not found[b]["error"] <= float(b)]
        print(f"| {label} | {base * 1e3:.1f} | {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in ratios.values())
    print(f"| Geometric mean | | {' | '.join(means)} |")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*SHIPPED, *OTHERS])
    parser.add_argument("--again", action="store_true", help="quantise the models again")
    parser.add_argument("--write", action="store_true", help="only write the files")
    speed.add_timing_options(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.write:
        for name in options.models:
            write(name, options.folder, options.again)
        return
    # In a process that ends, so that its threads and memory are gone when the timing starts.
    subprocess.run([sys.executable, __file__, *sys.argv[1:], "--write"], check=True)
    wrong = []
    for title, group in ("The shipped models", SHIPPED), ("Other architectures", OTHERS):
        if models := {name: label for name, label in group.items() if name in options.models}:
            print(f"\n### {title}, quantised: time over ONNX Runtime's, and (error)\n")
            wrong += table(models, options)
    sys.exit(f"beyond the budget: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
