"""Compiled kernels for Planer. Installing the package is all that it takes to use them."""

from planer_native._runtime.library import library

__all__ = ["instruction_set"]


def instruction_set() -> str:
    """The build in use: "sse2", "avx2", "avx512", "avx512vnni", "neon", "neondot" or "wasm".

    It raises a PluginError if there is none for this system.
    """
    return library().name
