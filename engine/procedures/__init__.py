"""Procedures: structured programs of numbers and buffers, which are compiled straight to machine code.

``autograd.derive`` reads users' functions into them and differentiates them. Going through Numba would take a
hundred times as long, and would hide from LLVM which buffers are apart.
"""
