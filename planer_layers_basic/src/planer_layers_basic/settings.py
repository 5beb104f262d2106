"""The settings in force, for a plugin that brings kernels of its own or runs nets for others."""

from planer_layers_basic._support.settings import Settings, current, use_threads

__all__ = ["Settings", "current", "use_threads"]
