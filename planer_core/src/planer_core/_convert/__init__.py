"""Builds graphs of layers, and converts an importer's source ops into them."""
