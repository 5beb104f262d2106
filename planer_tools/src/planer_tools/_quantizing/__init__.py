"""Quantises a net to an error: each product gets the quickest type that the budget allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from planer_core import Array, Graph, InputError, Net, use_backend
from planer_core.tools import in_order, run_on_backend
from planer_tools._console import Progress, say
from planer_tools._errors import option
from planer_tools._quantizing.report import report
from planer_tools._quantizing.search import Search
from planer_tools._tiling.results import captured


def quantize(
    net: Net, examples: Iterable[Any], max_error: float = 1e-3, *, quiet: bool = False
) -> Net:
    """A net that computes in int8, int16 or float32, whichever is quickest within `max_error`.

    Each example is an input, or a tuple or dict of inputs, like those that the net will get. Every
    fourth one is held out, to check the choice. The error is the largest change in an output over
    that output's largest value, or the share that changes where it holds integers.

    The given net stays as it is. Unless `quiet`, the progress and a report go to standard error,
    and the figures are in the new net's `meta["quantization"]`.
    """
    if not isinstance(net, Net):
        raise InputError(f"quantize takes a Net, not {type(net).__name__}: use read_net first")
    check_budget(max_error)
    if isinstance(examples, (str, Mapping)) or hasattr(examples, "shape"):
        raise InputError("examples must be a list: for a single one, write [example]")
    net = Net.from_graph(captured(net))
    calls = [_inputs(net.graph, example, number) for number, example in enumerate(examples, 1)]
    if not calls:
        raise InputError("quantize needs at least one example, to measure the error on")
    with Progress("quantising", quiet) as progress:
        search = Search(net, calls, float(max_error), progress.report)
        result = Net.from_graph(search.best())
    result.meta = net.meta | {"quantization": search.figures()}
    if not quiet:
        say(report(net, result, search))
    return result


def check_budget(max_error: Any) -> None:
    if not isinstance(max_error, Real) or not 0 < float(max_error) < 1:
        raise InputError(
            f"{option('max_error')} must be above 0 and below 1, such as 1e-3, "
            f"and is {max_error!r:.60}"
        )


def _inputs(graph: Graph, example: Any, number: int) -> list[Array]:
    """The arrays that the net's graph takes for this example, on the host."""
    is_several = isinstance(example, tuple) or (isinstance(example, list) and len(graph.inputs) > 1)
    try:
        given = in_order(graph, tuple(example) if is_several else (example,), {})
        with use_backend(np) as host:
            arrays = run_on_backend(lambda prepared, _: prepared, graph.inputs, given)
            return list(map(host.asnumpy, arrays))
    except InputError as error:
        raise InputError(f"example {number}: {error}") from error
