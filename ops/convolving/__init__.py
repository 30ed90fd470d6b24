"""The kernels behind convolution and pooling."""
