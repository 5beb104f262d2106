"""Runs a net on arrays of any size: padded to its stride, and a tile at a time."""

from planer._tiling.results import narrowed
from planer._tiling.run import run_tiled
from planer._tiling.sizing import Sizing

__all__ = ["Sizing", "narrowed", "run_tiled"]
