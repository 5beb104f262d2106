"""Quantised ONNX files, in Planer and in ONNX Runtime: time, peak memory and error.

A name is MODEL.KIND. ONNX Runtime's own tools make all files but the published one. The error is
the distance from ONNX Runtime without its graph optimisations. As rounding lets one flipped step
grow, its limit is the distance between that and the float model.
"""

import argparse
import logging
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import shipped_models
import speed

MAIN = [
    "minilm.published",
    "minilm.four_bit",
    "vit_small_patch16_224.dynamic",
    "resnet50.qdq",
    "mobilenetv2_100.qdq",
    "resnet18.qoperator",
]
QUERIES = "minilm_queries.published"
OTHERS = [
    "minilm.signed_qdq",
    "vit_small_patch16_224.qdq",
    "efficientnet_b0.qdq",
    "mobilenetv3_large_100.qdq",
    "mobilenetv2_100.qoperator",
    "densenet121.qdq",
    "resnet18.signed_qdq",
    "resnet18.dynamic_convolutions",
    "ocr_det.signed_qdq",
]
PUBLISHED = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"


def quantize(source: Path, target: Path, kind: str, feeds: dict[str, np.ndarray]) -> None:
    import onnx
    from onnxruntime import quantization as tools

    from stand_in.onnx_files import Samples, dynamically, from_hub

    if kind == "published":
        from_hub(*PUBLISHED, target)
    elif kind == "dynamic":
        tools.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "Gemm"])
    elif kind == "dynamic_convolutions":
        dynamically(source, target)
    elif kind == "four_bit":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        options = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
        quantizer = MatMulNBitsQuantizer(onnx.load(source), **options)
        quantizer.process()
        onnx.save(quantizer.model.model, target)
    else:
        tools.quantize_static(
            source,
            target,
            Samples([feeds]),
            tools.QuantFormat["QOperator" if kind == "qoperator" else "QDQ"],
            per_channel=kind != "signed_qdq",
            activation_type=tools.QuantType["QInt8" if kind == "signed_qdq" else "QUInt8"],
        )


def write(name: str, folder: Path) -> None:
    """The files that `speed_worker.py` reads, and the limit of the error."""
    import planer
    from stand_in.onnx_files import distance, reference

    stem, (model, kind) = folder / name, name.replace("_queries", "").split(".")
    if not Path(f"{stem}.feeds.npz").exists():
        source = shipped_models.onnx_file(model, folder / "sources")
        feeds = shipped_models.feeds(model)
        quantize(source, Path(f"{stem}.onnx"), kind, feeds)
        if name == QUERIES:
            speed.prepare("minilm_queries", [], folder)
            shutil.copy(folder / "minilm_queries.series.npz", f"{stem}.series.npz")
            feeds = dict(np.load(folder / "minilm_queries.feeds.npz"))
        expected = reference(f"{stem}.onnx", feeds)
        np.savez(f"{stem}.expected.npz", *expected)
        Path(f"{stem}.limit").write_text(str(distance(expected, reference(source, feeds))))
        np.savez(f"{stem}.feeds.npz", **feeds)
    planer.read_net(f"{stem}.onnx").save(stem)


def measure(name: str, options: argparse.Namespace) -> dict[str, dict]:
    """The figures of ONNX Runtime and of each build. A series is new to each of its processes."""
    found: dict[str, dict] = {column: {"times": []} for column in ("onnxruntime", *options.builds)}
    is_series = name == QUERIES
    for _ in range(options.turns if is_series else 1):
        workers = {}
        for column in found:
            engine = column if column in ("onnxruntime", "numpy") else "native"
            os.environ["PLANER_NATIVE_BUILD"] = column if engine == "native" else ""
            workers[column] = speed.start(engine, name, options)[0]
        for _ in range(1 if is_series else options.turns):
            for column, worker in workers.items():
                speed.take_turn(worker, "series" if is_series else options.seconds, found[column])
        for worker in workers.values():
            speed.stop(worker)
    return found


def table(names: list[str], options: argparse.Namespace) -> list[str]:
    """Prints the rows, and returns those whose error is beyond its limit."""
    print(f"\n| File | ONNX Runtime | {' | '.join(options.builds)} | Error | Limit |")
    print("|---" * (4 + len(options.builds)) + "|")
    ratios: dict[str, list[float]] = {build: [] for build in options.builds}
    wrong = []
    for name in names:
        found = measure(name, options)
        base = found.pop("onnxruntime")
        seconds = statistics.median(base["times"])
        cells = [f"{seconds * 1e3:.2f} ms ({base['peak']:.0f} MB)"]
        for build, figures in found.items():
            ratios[build].append(statistics.median(figures["times"]) / seconds)
            cells.append(f"{ratios[build][-1]:.2f} ({figures['peak'] / base['peak']:.2f})")
        error = np.max([figures["error"] for figures in found.values()])
        limit = float((options.folder / f"{name}.limit").read_text())
        wrong += [] if error <= limit else [name]
        print(f"| {name} | {' | '.join(cells)} | {error:.1e} | {limit:.1e} |", flush=True)
    if len(names) > 1:
        means = (f"{statistics.geometric_mean(column):.2f}" for column in ratios.values())
        print(f"| Geometric mean | | {' | '.join(means)} | | |")
    return wrong


def main() -> None:
    from planer_native._runtime.library import usable_builds

    builds = [path.stem for path in usable_builds()]
    usual = list(dict.fromkeys([builds[-1], *({"avx2"} & set(builds))]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MAIN, QUERIES])
    parser.add_argument("--others", action="store_true", help="also other models and kinds")
    parser.add_argument("--builds", nargs="+", choices=[*builds, "numpy"], default=usual)
    parser.add_argument("--only", choices=("write", "time"), help="make the files, or time them")
    speed.add_timing_options(parser)
    options = parser.parse_args()
    names = [*options.models, *OTHERS * options.others]
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.only == "write":
        logging.disable(logging.WARNING)  # ONNX Runtime's tools log each node
        for name in names:
            write(name, options.folder)
        return
    if not options.only:  # in a process that ends, so that its threads are gone for the timing
        subprocess.run([sys.executable, __file__, *sys.argv[1:], "--only", "write"], check=True)
    print("\n### Quantised files: time over ONNX Runtime's, and (peak memory over its)")
    groups = MAIN, [QUERIES], [name for name in names if name not in (*MAIN, QUERIES)]
    chosen = [[name for name in group if name in names] for group in groups]
    wrong = [name for group in chosen if group for name in table(group, options)]
    sys.exit(f"the error is beyond its limit: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
