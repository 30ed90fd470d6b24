"""Recurrent networks, and their kernels."""
