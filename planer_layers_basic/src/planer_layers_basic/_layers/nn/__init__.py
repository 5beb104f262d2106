"""The layers of neural networks: convolution, pooling, norms, activations and resampling."""
