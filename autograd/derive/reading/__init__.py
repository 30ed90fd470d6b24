"""Reads a function's source into a procedure, with the types that Numba would give it. None of it is evaluated."""
