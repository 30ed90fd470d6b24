"""Primitives for plans that only predict. Their images have the channels in blocks, and their weights come packed.

Each gives the very bits of the operators that it stands for. None has a gradient, and all are for the CPU.
"""
