"""Sparse arrays: their storage, the operators that keep it, and updates of only some rows."""
