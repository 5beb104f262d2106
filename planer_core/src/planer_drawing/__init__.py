"""Draws a list of nodes and edges as SVG, as PNG or in a window. It imports nothing of Planer."""

from planer_drawing._cards import Node
from planer_drawing._diagram import Diagram

__all__ = ["Diagram", "Node"]
