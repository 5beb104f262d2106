"""Callers that compete for the team, each with its own number of threads, for ThreadSanitizer.

`python -m support.native.races SEEDS`
"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from planer_core import Graph, Plan
from planer_layers_basic import settings
from planer_native import _runs
from support.native import cases


def results(plan, arrays, threads):
    with settings.use_threads(threads):
        return [y.tobytes() for y in plan.run(arrays)]


def check(kind, seed, callers):
    case = cases.Case(seed)
    kind(case)
    graph = Graph(list(case.inputs), case.nodes, list(case.nodes[-1].outputs))
    plan, arrays = Plan(_runs.with_native_runs(graph)), list(case.inputs.values())
    expected = results(plan, arrays, 1)
    for found in callers.map(lambda threads: results(plan, arrays, threads), (4, 2, 3, 5)):
        assert found == expected, f"{kind.__name__}, seed {seed}"


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        for each in itertools.product(cases.KINDS, range(int(sys.argv[1]))):
            check(*each, pool)
    print("cases passed")
