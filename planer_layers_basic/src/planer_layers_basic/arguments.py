"""The checks that the standard layers make on their arguments, for other plugins' layers too."""

from planer_layers_basic._support.arguments import choice, flag, integer, integers, number, pairs

__all__ = ["choice", "flag", "integer", "integers", "number", "pairs"]
