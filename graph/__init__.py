"""Graphs: tracing, passes, fusion and replay."""
