"""How convolution and its neighbours are computed: one algorithm a file."""
