"""What plugins build on: errors, arrays, layers, graphs, patterns, converters and hooks."""
