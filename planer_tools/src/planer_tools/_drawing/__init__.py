"""Presents plain data as text tables and as diagrams."""

from planer_tools._drawing._cards import Node
from planer_tools._drawing._diagram import Diagram
from planer_tools._drawing._text import Report, argument_texts, elided, shapes_text, table

__all__ = [
    "Diagram",
    "Node",
    "Report",
    "argument_texts",
    "elided",
    "shapes_text",
    "table",
]
