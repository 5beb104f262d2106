"""Finds out whether a model's result depends on what earlier calls left in it."""
