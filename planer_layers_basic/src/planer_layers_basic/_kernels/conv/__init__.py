"""The algorithms for convolution, and the choice among them. `convolution` is the way in."""
