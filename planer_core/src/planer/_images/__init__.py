"""Reads and prepares pictures and arrays for a net, and finishes and writes its results."""
