"""Runs a net from input files to result files."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planer._files import make_parent
from planer._images.finishing import Finishing, applied
from planer._images.preparing import Preparation, Preparer
from planer._images.writing import write_arrays
from planer._tasks.jobs import Job
from planer._tiling import run_tiled
from planer_core import Graph, InputError, Net, Shape, named_leaves


def narrowed(net: Net, name: str) -> Net:
    """The net with one output only: that of this key or position, or the result of this layer."""
    graph = net.graph
    known = {node.name: node.outputs[0] for node in graph.nodes if node.outputs}
    outputs = dict(named_leaves(graph.outputs))
    known |= {str(position): value for position, value in enumerate(graph.results)} | outputs
    if name not in known:
        near = [*filter(None, outputs), *difflib.get_close_matches(name, known, 3)]
        hint = f": try {', '.join(dict.fromkeys(near))}" if near else ""
        raise InputError(f"the model has no output or layer named {name!r}{hint}")
    return Net.from_graph(Graph(graph.inputs, graph.nodes, known[name]).pruned())


@dataclass
class Runner:
    net: Net
    preparation: Preparation
    finishing: Finishing
    tile: Shape | None = None
    margin: int | None = None

    def __post_init__(self) -> None:
        graph, is_tiled = self.net.graph, bool(self.tile)
        self.outputs = [name or "output" for name, _ in named_leaves(graph.outputs)]
        self._preparers = [Preparer(graph, v, self.preparation, is_tiled) for v in graph.inputs]
        if self.finishing.top and len(self.outputs) > 1:
            raise InputError(f"pick the class scores with --select: {', '.join(self.outputs)}")
        if is_tiled and len(graph.inputs) > 1:
            raise InputError("--tile needs a model with one input")

    def run(self, job: Job, on_tile: Callable[[int, int], None]) -> list[dict[str, Any]]:
        """Write the job's files. Return a row for each of its best classes, if those are wanted."""
        inputs = [each.read(path) for each, path in zip(self._preparers, job.sources, strict=True)]
        if self.tile:
            tile = self.tile[0] if len(self.tile) == 1 else self.tile
            first, out = next(iter(job.targets), Path()), None
            if len(self.outputs) == 1 and first.suffix == ".npy" and not self.finishing.apply:
                make_parent(out := first)  # from disk to disk, however large
            result = run_tiled(
                self.net, inputs[0], tile, margin=self.margin, out=out, progress=on_tile
            )
            if out is not None:
                return []
        else:
            result = self.net(*inputs)
        arrays = {
            name or "output": applied(y, self.finishing.apply) for name, y in named_leaves(result)
        }
        for path, names in job.targets.items():
            write_arrays(path, {name: arrays[name] for name in names}, self.finishing.range)
        rows = self.finishing.best_classes(arrays[self.outputs[0]]) if self.finishing.top else []
        return [{"file": job.label, **row} for row in rows]
