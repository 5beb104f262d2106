"""Presents plain data as text tables and as diagrams. It imports nothing of Planer."""

from planer_drawing._cards import Node
from planer_drawing._diagram import Diagram
from planer_drawing._text import Report, argument_texts, elided, printable, shapes_text, table

__all__ = [
    "Diagram",
    "Node",
    "Report",
    "argument_texts",
    "elided",
    "printable",
    "shapes_text",
    "table",
]
