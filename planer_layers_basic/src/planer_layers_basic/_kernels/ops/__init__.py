"""The kernels other than convolution, and the arithmetic that convolutions share with them."""
