"""`planer bench`: times a model."""

import argparse
import json
import statistics
import time
from typing import Any

from planer_core import InputError, read_net, use_backend
from planer_layers_basic.graphs import with_shapes
from planer_tools._cli import options
from planer_tools._console import Progress
from planer_tools._drawing import shapes_text
from planer_tools._tasks.timing import random_input, time_calls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_shape(parser, "the input shape")
    parser.add_argument(
        "--repeat", type=options.count, metavar="N", help="timed calls (default: about 2 s worth)"
    )
    parser.add_argument("--profile", action="store_true", help="add the time by layer and by kind")
    parser.add_argument("--json", action="store_true", help="print JSON, with times in seconds")
    options.add_backend(parser)


def run(arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    net = read_net(arguments.model, arguments.weights)
    loading = time.perf_counter() - start
    graph = with_shapes(net.graph, arguments.shape)
    shapes: list[Any] = [value.shape for value in graph.inputs]
    if any(shape is None or None in shape for shape in shapes):
        raise InputError("no usual input size suits this model: give one with --shape")
    inputs = [random_input(s, v.dtype) for s, v in zip(shapes, graph.inputs, strict=True)]

    with use_backend(arguments.backend), Progress("first call") as progress:
        first, times = time_calls(net, inputs, arguments.repeat, progress.report)
        progress.report(1, "profiling")
        profile = net.profile(*inputs, repeat=min(len(times), 9)) if arguments.profile else None

    median = statistics.median(times)
    if arguments.json:
        figures = {"shapes": shapes, "load": loading, "first": first, "median": median}
        layers = {"layers": [row._asdict() for row in profile.layers]} if profile else {}
        print(json.dumps({**figures, "times": times, **layers}, indent=2))
        return
    if profile:
        print(profile, end="\n\n")
    assumed = not arguments.shape and shapes != [value.shape for value in net.graph.inputs]
    print(f"Input:      {shapes_text(shapes)}{' (assumed; set it with --shape)' * assumed}")
    print(f"Load:       {loading * 1e3:.1f} ms")
    print(f"First call: {first * 1e3:.2f} ms")
    print(
        f"Median:     {median * 1e3:.2f} ms "
        f"({min(times) * 1e3:.2f} to {max(times) * 1e3:.2f} ms over {len(times)} calls)"
    )
