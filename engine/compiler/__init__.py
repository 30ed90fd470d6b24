"""Turns plain Python functions into machine code, and keeps it. Numba is imported only when something is compiled."""
