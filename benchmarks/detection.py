"""What decoding and NMS add to YOLOv3 at 416x416, and how NMS's memory grows with the box count.

Exits with 1 if they take 5% of the network's time or more, or if memory grows faster than linearly.
"""

from __future__ import annotations

import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import planer
import reference_models
from planer_layers_basic import Concatenate
from planer_layers_detection import NMS, Detector, YoloDecode

SIDE, CLASSES, TARGET = 416, 80, 0.05
ANCHORS = {
    32: [(116, 90), (156, 198), (373, 326)],
    16: [(30, 61), (62, 45), (59, 119)],
    8: [(10, 13), (16, 30), (33, 23)],
}


def median_ms(call: Callable[[], object], repeats: int) -> float:
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


class Heads(planer.Net):
    """Ignores its input and decodes made-up maps, in which `likely` boxes score above 0.25.

    Their classes follow Zipf's law, as people lead in photographs.
    """

    def __init__(self, likely: int) -> None:
        rng = np.random.default_rng(0)
        counts = [3 * (SIDE // stride) ** 2 for stride in ANCHORS]
        rows = rng.normal(0, 0.5, (sum(counts), 5 + CLASSES)).astype(np.float32)
        rows[:, 4:] -= 6
        chosen = rng.choice(len(rows), likely, replace=False)
        rows[chosen, 4] += 9
        rows[chosen, 5 + (rng.zipf(1.5, likely) - 1) % CLASSES] += 9
        self.maps = [
            part.reshape(1, SIDE // stride, SIDE // stride, -1).transpose(0, 3, 1, 2)
            for stride, part in zip(ANCHORS, np.split(rows, np.cumsum(counts)[:-1]), strict=True)
        ]
        self.heads = [YoloDecode(ANCHORS[s], CLASSES, s, order="cell") for s in ANCHORS]
        self.join = Concatenate(1)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self.join([head(raw) for head, raw in zip(self.heads, self.maps, strict=True)])


def nms_peak_mb(count: int) -> float:
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, SIDE, (count, 2))
    boxes = np.hstack([corner, corner + rng.uniform(10, 100, (count, 2))]).astype(np.float32)
    scores = rng.random(count, np.float32)
    tracemalloc.start()
    NMS(0.45)(boxes, scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> int:
    model, example = reference_models.build("yolov3")
    net, x = planer.torch2planer(model, None, example, verify=False), example.numpy()
    network = median_ms(lambda: net(x), 7)
    print(f"YOLOv3 at {SIDE}x{SIDE}: {network:.0f} ms")
    picture, shares = np.zeros((SIDE, SIDE, 3), np.uint8), []
    for likely in 100, 1000:
        detect = Detector(Heads(likely), SIDE)
        spent = median_ms(lambda detect=detect: detect(picture), 31)
        shares.append(spent / network)
        print(
            f"Letterboxing, decoding and NMS, {likely} of 10,647 boxes above the threshold, "
            f"{len(detect(picture).boxes)} kept: {spent:.1f} ms, {shares[-1]:.1%} of that"
        )
    peaks = {count: nms_peak_mb(count) for count in (10_647, 4 * 10_647)}
    for count, peak in peaks.items():
        print(f"NMS on {count:,} boxes: peak {peak:.1f} MB")
    return int(max(shares) >= TARGET or max(peaks.values()) > 4.4 * min(peaks.values()))


if __name__ == "__main__":
    sys.exit(main())
