"""Reads the Python code that a model runs: whose it is, and what it does with a value."""
