"""Convolution and pooling, and their kernels."""
