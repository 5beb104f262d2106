"""Seeded mutations of model files. As a script, it runs them under caps on memory and time."""

import copy
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import planer
from support.model_files import FIXTURES

VALUES = [
    *(None, True, False, "", "x", "relu", "constant", "float32", "crc32:00000000\n", "$x"),
    *(0, 1, -1, 2, 3, 1.0, 0.5, 1e308, 10**5, 10**9, 2**31, 2**63, 10**30, -(10**9)),
    *([], [[]], [0, 0], ["x"], [10**9] * 4, [1] * 100, {}, {"list": []}, {"dict": [["a", "x"]]}),
    *({"$input": 0}, {"$input": 9}, {"$input": -1}, {"$float": "nan"}, {"$float": 1}),
    *({"$tuple": [1]}, {"$tuple": 1}),
    *({"$weights": {}}, {"$weights": {"bias": {"$input": 0}}}, {"$weights": [0]}),
]


def places(item):
    """Every (container, key) in a document."""
    if isinstance(item, (dict, list)):
        for key in item if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from places(item[key])


def mutated(document, rng):
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        everywhere = list(places(document))
        (holder, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
        value = copy.deepcopy(rng.choice(VALUES) if rng.random() < 0.7 else other[other_key])
        action = rng.random()
        if action < 0.1:
            del holder[key]
        elif action > 0.2:
            holder[key] = value
        elif isinstance(holder, list):
            holder.insert(key, value)
        else:
            holder[str(other_key)] = value
    return document


def damaged(data, rng):
    start, length = rng.randrange(len(data)), rng.choice([0, 1, 1, 4, 50])
    return data[:start] + rng.randbytes(rng.choice([0, length])) + data[start + length :]


def outcome(graph, weights, inputs):
    try:
        net = planer.read_net(graph, weights)
    except planer.PlanerError as error:
        while error := error.__cause__:
            assert not isinstance(error, MemoryError), "it allocated before it checked"
        return "refused"
    try:
        net(*inputs)
    except planer.PlanerError:
        return "failed to run"
    return "ran"


def main(folder, count, second_format):
    import resource

    np.save(folder / "old.npy", np.ones(103, np.float32))
    models = [
        (FIXTURES / "format1.json", FIXTURES / "format1.npy", [np.ones((1, 2, 3, 4)), [0]]),
        (FIXTURES / "planer_2020.json", folder / "old.npy", [np.ones((1, 2, 8, 8))]),
    ]
    if second_format:
        models = [(FIXTURES / "format2.json", FIXTURES / "format2.npy", [np.ones((1, 2)), 2, []])]
    assert {outcome(*model) for model in models} == {"ran"}
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
    tally = Counter()
    for seed in range(count):
        rng = random.Random(seed)
        graph, weights, inputs = rng.choice(models)
        graph, weights, target = graph.read_bytes(), weights.read_bytes(), rng.random()
        if target < 0.8:
            graph = json.dumps(mutated(json.loads(graph), rng)).encode()
        elif target < 0.9:
            graph = damaged(graph, rng)
        else:
            weights = damaged(weights, rng)
        # A guard against hangs, far above the milliseconds that a case takes: the kernel kills.
        limit = int(time.process_time()) + 10
        resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
        print("seed", seed, file=sys.stderr)
        tally[outcome(graph, weights, inputs)] += 1
    print(json.dumps(tally))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "2")
