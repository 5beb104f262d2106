"""Runs a graph: checks its inputs, plans it for their shapes, and executes the plan."""
