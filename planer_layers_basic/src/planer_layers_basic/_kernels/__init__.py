"""The fast float32 code for NumPy. `runtime` runs kernels, and `ops` and `conv` hold them.

Images are channels-last here, and sizes count values unless they say bytes. The words that these
modules share (kernel, band, task, stage and a few more) are defined in docs/kernels.md.
"""
