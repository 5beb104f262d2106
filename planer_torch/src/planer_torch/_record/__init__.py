"""Runs a model's ops one by one, and writes them down as a graph with conditions on its sizes."""
