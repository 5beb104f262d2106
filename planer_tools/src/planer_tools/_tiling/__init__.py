"""Runs a net on arrays of any size: padded to its stride, and a tile at a time."""

from planer_tools._tiling.results import narrowed
from planer_tools._tiling.run import run_tiled
from planer_tools._tiling.sizing import Sizing

__all__ = ["Sizing", "narrowed", "run_tiled"]
