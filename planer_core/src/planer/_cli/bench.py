"""`planer bench`: times a model."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from typing import Any

from planer._cli import _options
from planer._cli._console import Progress
from planer_core import InputError, use_backend
from planer_core._reports.shapes import sized
from planer_core._reports.text import shapes_text

_DEFAULT_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 2.0, 3, 100


def add_parser(subparsers: Any) -> None:
    about = "time a model on random input"
    parser = subparsers.add_parser("bench", help=about, description=about)
    _options.add_model(parser)
    _options.add_shape(parser, "the input shape")
    parser.add_argument(
        "--repeat", type=_options.count, metavar="N", help="timed calls (default: about 2 s worth)"
    )
    parser.add_argument("--profile", action="store_true", help="add the time by layer and by kind")
    parser.add_argument("--json", action="store_true", help="print JSON, with times in seconds")
    _options.add_backend(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    net = _options.open_model(arguments)
    loading = time.perf_counter() - start
    graph, assumed = sized(net.graph, arguments.shape)
    shapes: list[Any] = [value.shape for value in graph.inputs]
    if any(shape is None or None in shape for shape in shapes):
        raise InputError("no usual input size suits this model: give one with --shape")
    inputs = [_options.random_input(s, v.dtype) for s, v in zip(shapes, graph.inputs, strict=True)]

    def call() -> float:
        start = time.perf_counter()
        net(*inputs)
        return time.perf_counter() - start

    with use_backend(arguments.backend), Progress("first call") as progress:
        first, times = call(), [call()]
        fitting = min(max(int(_DEFAULT_SECONDS / (times[0] + 1e-9)), _FEWEST_CALLS), _MOST_CALLS)
        repeat = arguments.repeat or fitting
        while len(times) < repeat:
            progress.status = f"call {len(times) + 1} of {repeat}"
            times.append(call())
        progress.status = "profiling"
        profile = net.profile(*inputs, repeat=min(repeat, 9)) if arguments.profile else None

    median = statistics.median(times)
    if arguments.json:
        figures = {"shapes": shapes, "load": loading, "first": first, "median": median}
        layers = {"layers": [row._asdict() for row in profile.layers]} if profile else {}
        print(json.dumps({**figures, "times": times, **layers}, indent=2))
        return
    if profile:
        print(profile, end="\n\n")
    print(f"Input:      {shapes_text(shapes)}{' (assumed; set it with --shape)' * assumed}")
    print(f"Load:       {loading * 1e3:.1f} ms")
    print(f"First call: {first * 1e3:.2f} ms")
    print(
        f"Median:     {median * 1e3:.2f} ms "
        f"({min(times) * 1e3:.2f} to {max(times) * 1e3:.2f} ms over {repeat} calls)"
    )
