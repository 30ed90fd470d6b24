"""MXNet's file formats."""
