"""Generates kernels from formulas, for both devices."""
