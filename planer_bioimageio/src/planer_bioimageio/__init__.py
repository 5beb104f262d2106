"""Planer's reader for bioimage.io model packages. `read_net` and `planer convert` call it."""

__all__: list[str] = []
