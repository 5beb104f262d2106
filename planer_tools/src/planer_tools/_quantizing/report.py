"""What `quantize` tells: each layer's type, the error and the size."""

from __future__ import annotations

from collections import Counter

from planer_core import Net
from planer_core.tools import nested_nodes, stored_weights
from planer_tools._drawing import elided, table
from planer_tools._quantizing.costs import FLOAT
from planer_tools._quantizing.search import Search

_TYPES = {8: "int8", 16: "int16", FLOAT: "float32"}


def report(before: Net, after: Net, search: Search) -> str:
    products = [product for group in search.groups for product in group]
    bits = {product: search.choice.get(product, FLOAT) for product in products}
    total = sum(product.cycles(FLOAT) for product in products) or 1
    rows = [
        (elided(p.label, 56), p.layer.name, _TYPES[bits[p]], f"{p.cycles(FLOAT) / total:.1%}")
        for p in products
    ]
    counts, figures = Counter(bits.values()), search.figures()
    error = f"{figures['error']:.1e} on the {len(search.choosing)} example(s) that chose the types"
    if search.held_out:
        error += f", and {figures['held_out_error']:.1e} on {len(search.held_out)} held out"
    lines = [table(("Layer", "Kind", "Type", "Share of work"), rows, 1), ""] if rows else []
    lines += [
        f"Layers:  {', '.join(f'{counts[n]} in {name}' for n, name in _TYPES.items())}",
        f"Error:   {error}; the limit is {search.budget:.1e}",
        f"Weights: {_megabytes(after):.1f} MB, from {_megabytes(before):.1f}",
    ]
    if counts[FLOAT] == len(products):
        lines.append("No layer would be both quicker in integers and within the limit.")
    if not search.held_out:
        lines.append("One example says little of other inputs: give several, to check the choice.")
    if search.failed_check is not None:
        lines.append(
            f"A first choice had an error of {search.failed_check:.1e} on the held-out examples, "
            "so they were used to choose too. Give more, to check this one."
        )
    if 0 < search.label_count < 1 / search.budget:
        lines.append(
            f"The examples give {search.label_count} integer results, too few to show a share of "
            f"{search.budget:.1e}: give more."
        )
    return "\n".join(lines)


def _megabytes(net: Net) -> float:
    nodes = list(nested_nodes(net.graph))
    arrays = [x.constant for node in nodes for x in node.inputs if x.constant is not None]
    arrays += [array for node in nodes if node.layer for array in stored_weights(node.layer)]
    return sum({array.ctypes.data: array.nbytes for array in arrays}.values()) / 1e6
