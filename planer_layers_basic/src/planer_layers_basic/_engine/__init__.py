"""The last stage of planning, which gives NumPy kernels to the layers that no optimizer took.

A chain is a series of such layers that runs as one schedule. It exists only in a plan.
"""
