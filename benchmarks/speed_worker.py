"""One engine in a process of its own: `python speed_worker.py ENGINE NAME FOLDER THREADS`.

It prints a line when its first result is ready. Then each line of input asks for a turn of that
many seconds, for new "sizes" or for the model's "series" of inputs. It gets the times of the calls,
the error and the peak memory as a line of JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], Any]
NEW_SIZES = 40


def load_native(stem: str, threads: int) -> Runner:
    import planer

    planer.configure(threads=threads)
    if os.path.exists(f"{stem}.series.npz"):
        session = planer.InferenceSession(stem)
        return lambda feeds: session.run(None, feeds)
    net = planer.read_net(stem)
    return lambda feeds: net(*feeds.values())


def load_numpy(stem: str, threads: int) -> Runner:
    os.environ["PLANER_OPTIMIZERS_OFF"] = "native"
    return load_native(stem, threads)


def load_onnxruntime(stem: str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3  # errors only
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def load_openvino(stem: str, threads: int) -> Runner:
    sys.modules["openvino_telemetry"] = None  # it then sends no statistics
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    model = openvino.Core().compile_model(f"{stem}.onnx", "CPU", settings)
    return lambda feeds: model(feeds).to_tuple()


def load_pytorch(stem: str, threads: int) -> Runner:
    import torch

    from speed_models import build

    torch.set_num_threads(threads)
    model = build(stem.rpartition("/")[2])[0]
    return torch.inference_mode()(lambda feeds: model(torch.from_numpy(feeds["x"])))


def load_ncnn(stem: str, threads: int) -> Runner:
    import ncnn

    net, (folder, _, name) = ncnn.Net(), stem.rpartition("/")
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for option in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{option}", False)
    net.load_param(f"{folder}/ncnn/{name}.ncnn.param")
    net.load_model(f"{folder}/ncnn/{name}.ncnn.bin")

    def run(feeds: Feeds) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(feeds["x"][0]).clone())
            return [np.array(extractor.extract(n)[1])[None] for n in sorted(net.output_names())]

    return run


def peak_megabytes() -> float:
    """Not `getrusage`, which on Linux starts from the parent's peak."""
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024
    except OSError:
        return float("nan")


def largest_error(result: Any, stem: str) -> float:
    results = list(result.values()) if isinstance(result, dict) else result
    results = results if isinstance(results, (tuple, list)) else [results]
    pairs = zip(map(np.asarray, results), np.load(f"{stem}.expected.npz").values(), strict=True)
    return float(np.max([abs(y - true).max() / abs(true).max() for y, true in pairs]))


def other_lengths(feeds: Feeds) -> list[Feeds]:
    """Inputs at batch 1 with ever shorter last axes, down to 3/8, in a seeded order."""
    full = next(iter(feeds.values())).shape[-1]
    lengths = np.linspace(full * 3 // 8, full - 1, NEW_SIZES).astype(int)
    return [
        {name: x[:1, ..., :length].copy() for name, x in feeds.items()}
        for length in np.random.default_rng(0).permutation(lengths)
    ]


def series(stem: str, names: list[str]) -> list[Feeds]:
    arrays = list(np.load(f"{stem}.series.npz").values())
    return [dict(zip(names, arrays[n:], strict=False)) for n in range(0, len(arrays), len(names))]


def seconds_for(run: Runner, feeds: Feeds) -> float:
    start = time.perf_counter()
    run(feeds)
    return time.perf_counter() - start


def main(engine: str, name: str, folder: str, threads: str) -> None:
    stem = f"{folder}/{name}"
    run, feeds = globals()[f"load_{engine}"](stem, int(threads)), dict(np.load(f"{stem}.feeds.npz"))
    run(feeds)
    print("ready", flush=True)
    for line in sys.stdin:
        result = run(feeds)  # also warms the caches, which the other engines have had
        if (request := line.strip()) in ("sizes", "series"):
            inputs = other_lengths(feeds) if request == "sizes" else series(stem, list(feeds))
            times = [sum(seconds_for(run, each) for each in inputs) / len(inputs)]
        else:
            times, end = [], time.perf_counter() + float(line)
            while len(times) < 2 or time.perf_counter() < end:
                times.append(seconds_for(run, feeds))
        report = {"times": times, "peak": peak_megabytes(), "error": largest_error(result, stem)}
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
