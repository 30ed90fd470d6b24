"""The checks that every built-in operator passes."""

from .gradients import check_gradients

__all__ = ["check_gradients"]
