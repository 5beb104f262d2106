"""Fusion, which knows no hardware: replaces groups of layers by the public fused layers."""
