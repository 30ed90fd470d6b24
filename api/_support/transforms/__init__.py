"""The transforms at the top level, which take either kind of array, NumPy's own, and Numba's functions."""
