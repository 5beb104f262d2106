"""Finds and loads plugins, array libraries and optional packages."""
