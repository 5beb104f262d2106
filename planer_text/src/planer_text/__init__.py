"""Text and speech from one model file. Users reach it through `planer.generate` and `predict`."""

from planer_text._generation import generate

__all__ = ["generate"]
