"""Reads and writes Planer's model files."""
