"""Lends gradloom's gradients to PyTorch and JAX, and borrows theirs. Each library is imported when it is first used."""

from collections.abc import Callable
from typing import Any

from ._borrowing import Borrowed
from ._numpy import numpy_library

__all__ = ["from_jax", "from_numpy", "from_torch", "to_jax", "to_torch"]

Function = Callable[..., Any]


def to_torch(f: Function) -> Function:
    """A gradloom or Numba function as a differentiable function of PyTorch's tensors."""
    from ._torch import lent

    return lent(f)


def to_jax(f: Function) -> Function:
    """A gradloom or Numba function as a differentiable function of JAX's arrays."""
    from ._jax import lent

    return lent(f)


def from_torch(f: Function) -> Function:
    """A function of PyTorch's tensors as a differentiable function of gradloom's arrays."""
    from ._torch import TORCH

    return Borrowed(f, TORCH)


def from_jax(f: Function) -> Function:
    """A function of JAX's arrays as a differentiable function of gradloom's."""
    from ._jax import JAX

    return Borrowed(f, JAX)


def from_numpy(f: Function, vjp: Function) -> Function:
    """A function of NumPy's arrays as a differentiable function of gradloom's.

    ``vjp(g, *args, **kwargs)`` takes the gradient of the result. It gives a tuple with the gradient of each positional
    argument, or ``None`` for one that has none. For a single argument it may give just that.
    """
    return Borrowed(f, numpy_library(vjp))
