"""Keeps gigabytes out of a program that only runs models. One that needs these imports them."""

excludedimports = ["planer_torch", "torch", "dask", "distributed"]
