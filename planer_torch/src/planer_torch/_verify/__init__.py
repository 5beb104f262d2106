"""Compares a converted net with PyTorch, and finds the cause of a mismatch."""
