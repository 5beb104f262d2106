"""The rules of fusion. Each module is a table of patterns, beside their callbacks."""
