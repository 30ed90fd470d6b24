"""Choosing and ordering elements by keys, indices and values."""
