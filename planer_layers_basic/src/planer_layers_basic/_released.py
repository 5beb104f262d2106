"""The modules that the pickles of release 0.1.0 name."""

FORMER_MODULES = (
    *("_activations", "_arithmetic", "_conv", "_dense", "_gather", "_kernels.convolution"),
    *("_normalization", "_padding", "_patches", "_pooling", "_products", "_recurrent"),
    *("_reductions", "_resize", "_sampling", "_shapes", "_sizes", "_slicing"),
)
