"""Runs the tiles one after another, and joins their results into blocks of the outputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from planer_core import Array, Net
from planer_tools._tiling import storage
from planer_tools._tiling.blended import Disagreement
from planer_tools._tiling.growth import Tracks, output_tracks
from planer_tools._tiling.layout import Index, join
from planer_tools._tiling.padding import Padding
from planer_tools._tiling.planning import Tiling
from planer_tools._tiling.results import flatten, run_on_host
from planer_tools._tiling.storage import Where

Progress: TypeAlias = Callable[[int, int], object]

_WINDOWS_AGREE = 1e-3


class TiledRun:
    """One pass over some inputs. The first tile runs at once, which shows what the outputs are.

    Attributes:
        sample: That tile's result.
        shapes: The whole outputs' shapes, without their padding.
        kept: Where those lie in the padded outputs.
    """

    def __init__(
        self, net: Net, inputs: Sequence[Any], tiling: Tiling, fills: Sequence[Any] = ()
    ) -> None:
        """`fills` has each input's value for constant padding."""
        self._fills = fills or [0] * len(inputs)
        self._net, self._inputs, self._tiling, self._layout = net, inputs, tiling, tiling.layout
        self.sample = self._tile(next(self._layout.indices()))
        self._first = flatten(self.sample)
        self._edges = [self._layout.edges(k, y.shape) for k, y in enumerate(self._first)]
        self.kept = [self._unpadded(k) for k in range(len(self._first))]
        self.shapes = [tuple(storage.sizes(kept)) for kept in self.kept]
        self.dtypes = [y.dtype for y in self._first]
        is_blended = self._layout.blend and any(cut.axis for cut in self._layout.cuts)
        self._seams = [Disagreement(self._layout, k) for k in range(len(self._first) * is_blended)]

    @cached_property
    def tracks(self) -> list[Tracks]:
        """Where each output has the spatial axes. The lengths are those in one tile."""
        shapes = [y.shape for y in self._first]
        return output_tracks(self._net, self._tiling.graph, self._layout.tile, shapes)

    def _unpadded(self, output: int) -> Where:
        """The part of an output that the image itself gave."""
        kept = [slice(0, edges[-1]) for edges in self._edges[output]]
        cut_tracks = {cut.axis: cut.tracks[output] for cut in self._layout.cuts}
        for axis in self._layout.frame.spatial:
            halo = self._tiling.halo.get(axis, 0)
            padding = self._layout.frame.shape[axis] - self._tiling.given.shape[axis] + halo
            if padding and (track := cut_tracks.get(axis) or self.tracks[output].get(axis)):
                start, stop = track.pixels(halo), kept[track.axis].stop - track.pixels(padding)
                kept[track.axis] = slice(start, max(start, stop))
        return tuple(kept)

    def _tile(self, index: Index) -> Any:
        tiles, windows = [], self._layout.window(index, self._tiling.halo)
        for x, where, fill in zip(self._inputs, windows, self._fills, strict=True):
            padding = Padding(tuple(x.shape), where, self._tiling.sizing.padding)
            tiles.append(padding.added(storage.read(x, padding.inside), fill))
        return run_on_host(self._net, tiles)

    def blocks(self, progress: Progress | None) -> Iterator[tuple[int, Where, Array]]:
        """Each block once, with its output and its place there."""
        layout = self._layout
        tails: dict[tuple[int, Index], list[Array]] = {}
        for done, index in enumerate(layout.indices(), 1):
            results = self._first if done == 1 else flatten(self._tile(index))
            for output, result in enumerate(results):
                pieces = layout.pieces(output, index, result)
                block = join(pieces.pop(index), tails.pop((output, index), []))
                for later, tail in pieces.items():
                    tails.setdefault((output, later), []).append(tail)
                if self._seams:
                    self._seams[output].add(index, result)
                position = layout.position(output, index, result.ndim)
                where, inner = [], []
                for edges, k, kept in zip(
                    self._edges[output], position, self.kept[output], strict=True
                ):
                    start, stop = max(edges[k], kept.start), min(edges[k + 1], kept.stop)
                    where.append(slice(start - kept.start, stop - kept.start))
                    inner.append(slice(start - edges[k], stop - edges[k]))
                if all(part.start < part.stop for part in where):
                    yield output, tuple(where), block[(*inner, ...)]
            if progress is not None:
                progress(done, layout.count)

    def warning(self, is_done: bool = True) -> str | None:
        """What the user must know of blended tiles. Windows that agree are as the user asked."""
        if not self._seams:
            return None
        worst = max(self._seams, key=lambda each: each.share)
        if self._tiling.sizing.window is not None and worst.share < _WINDOWS_AGREE:
            return None
        figures = f"; {worst}" if is_done else ""
        return f"tiles are blended, so the result is approximate: {self._tiling.inexact}{figures}"
