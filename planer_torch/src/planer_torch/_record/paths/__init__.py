"""Removes the conditions of branches whose sides can be shown to compute the same thing."""
