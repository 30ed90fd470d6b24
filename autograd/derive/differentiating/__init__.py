"""Turns a procedure into those for its derivatives."""
