"""Arithmetic, functions of one element, and reductions."""
