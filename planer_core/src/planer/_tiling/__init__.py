"""Runs a net on an array too large for one call, a tile at a time."""

from planer._tiling.run import run_tiled

__all__ = ["run_tiled"]
