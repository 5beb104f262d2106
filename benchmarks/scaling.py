"""How time and memory grow with the pixels, the batch, and the number of different sizes.

Memory is the peak of a fresh process. Run `speed.py` first, or let this write the models.
"""

import argparse
import multiprocessing
import statistics
import time
from pathlib import Path

import numpy as np

import planer
from speed import HERE, prepare
from speed_report import REFERENCE
from speed_worker import peak_megabytes


def serve(stem: Path, shape: tuple[int, ...], pipe) -> None:
    net, x = planer.read_net(stem), np.random.default_rng(0).normal(size=shape).astype("float32")
    while calls := pipe.recv():
        start = time.perf_counter()
        for _ in range(calls):
            net(x)
        pipe.send(((time.perf_counter() - start) / calls, peak_megabytes()))


def growth(stem: Path, turns: int) -> str:
    batch, channels, height, width = np.load(f"{stem}.feeds.npz")["x"].shape
    shapes = [
        (n * batch, channels, h * height, w * width)
        for n, h, w in ((1, 1, 1), (1, 2, 5), (10, 1, 1))
    ]
    pipes, reports = [], [[] for _ in shapes]
    for shape in shapes:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(stem, shape, theirs)).start()
        pipes.append(ours)
    for _ in range(2 + turns):  # they take turns, so that a slow spell of the machine hits all
        for pipe, calls, found in zip(pipes, (6, 1, 1), reports, strict=True):
            pipe.send(calls)
            found.append(pipe.recv())
    for pipe in pipes:
        pipe.send(0)
    (seconds, peak), *larger = ((statistics.median(t for t, _ in r[2:]), r[-1][1]) for r in reports)
    return " | ".join(f"{t / seconds:.1f} | {m / peak:.1f}" for t, m in larger)


def many_sizes(stem: Path) -> list[float]:
    """The peak after every 50 of 200 different sizes."""
    net, rng = planer.read_net(stem), np.random.default_rng(0)
    channels = np.load(f"{stem}.feeds.npz")["x"].shape[1]
    peaks = []
    for count, number in enumerate(rng.permutation(200), 1):
        shape = 1, channels, 64 + 9 * (number // 10), 64 + 19 * (number % 10)
        net(rng.normal(size=shape))
        if count % 50 == 0:
            peaks.append(peak_megabytes())
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(REFERENCE))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "bench")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | 10x pixels: time | memory | 10x batch: time | memory |\n" + "|---" * 5 + "|")
    for name in options.models:
        prepare(name, ["numpy"], options.folder)
        print(f"| {REFERENCE[name]} | {growth(options.folder / name, options.turns)} |", flush=True)
    for name in (name for name in ("resnet18", "unet") if name in options.models):
        with multiprocessing.Pool(1) as pool:
            peaks = pool.apply(many_sizes, (options.folder / name,))
        shown = ", ".join(f"{peak:.0f}" for peak in peaks)
        print(f"{REFERENCE[name]}, peak MB after 50, 100, 150 and 200 sizes: {shown}")


if __name__ == "__main__":
    main()
