"""Reads users' functions and differentiates them: ``elementwise``, ``kernel``, ``njit`` and the top-level transforms.

``reading`` turns a function's source into a procedure, and ``differentiating`` turns that into others.
"""
