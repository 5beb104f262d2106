"""One engine in a process of its own: `python speed_worker.py ENGINE NAME FOLDER THREADS`.

It prints a line when its first result is ready. Then each line of input asks for a turn of that
many seconds, and gets the times of the calls, the error and the peak memory as a line of JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Runner = Callable[[np.ndarray], Any]


def load_planer(stem: str, threads: int) -> Runner:
    import planer

    planer.configure(threads=threads)
    return planer.read_net(stem)


def load_onnxruntime(stem: str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def load_pytorch(stem: str, threads: int) -> Runner:
    import torch

    from speed_models import build

    torch.set_num_threads(threads)
    model = build(stem.rpartition("/")[2])[0]
    return torch.inference_mode()(lambda x: model(torch.from_numpy(x)))


def load_ncnn(stem: str, threads: int) -> Runner:
    import ncnn

    net, (folder, _, name) = ncnn.Net(), stem.rpartition("/")
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for option in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{option}", False)
    net.load_param(f"{folder}/ncnn/{name}.ncnn.param")
    net.load_model(f"{folder}/ncnn/{name}.ncnn.bin")

    def run(x: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]).clone())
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
    results = result if isinstance(result, (tuple, list)) else [result]
    pairs = zip(map(np.asarray, results), np.load(f"{stem}.expected.npz").values(), strict=True)
    return float(np.max([abs(y - true).max() / abs(true).max() for y, true in pairs]))


def main(engine: str, name: str, folder: str, threads: str) -> None:
    stem = f"{folder}/{name}"
    run, x = globals()[f"load_{engine}"](stem, int(threads)), np.load(f"{stem}.input.npy")
    result = run(x)
    print("ready", flush=True)
    for line in sys.stdin:
        run(x)  # the other engines have had the caches since the last turn
        times, end = [], time.perf_counter() + float(line)
        while len(times) < 2 or time.perf_counter() < end:
            start = time.perf_counter()
            result = run(x)
            times.append(time.perf_counter() - start)
        report = {"times": times, "peak": peak_megabytes(), "error": largest_error(result, stem)}
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
