"""Calls the C code. Nothing here knows of layers or graphs."""
