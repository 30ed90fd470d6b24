"""What the checker needs of a library of arrays. It differentiates real arrays, and complex ones as pairs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import gradloom.numpy as xp
from gradloom import autograd
from gradloom._support.transforms import gradients as transforms
from gradloom._support.transforms.adopting import OURS
from gradloom._support.transforms.jit import jit
from gradloom._support.transforms.vmap import vmap
from gradloom.numpy._array import wrap, wrap_pairs
from gradloom.ops.core import NDArray, ops
from gradloom.ops.core.wrapper import unwrapped

from .calls import Function, Values, gradients_from, to_array, variable

Arrays = Sequence[Any]
Flat = Callable[[Arrays], list[Any]]
"""A function from one library's real arrays to more of them."""


class Pullback(NamedTuple):
    outputs: list[Any]
    pull: Flat  # from a head gradient for each output to a gradient for each input


class Dialect:
    """gradloom's NDArrays. The other libraries replace these methods."""

    name = "NDArrays"
    spelling = "nd.array({0}, dtype='{1}')"  # of an array, from its values and dtype
    has_strides = has_complex = False

    def __init__(self, training: bool) -> None:
        self.training = training

    def scope(self, seed: int) -> contextlib.AbstractContextManager[object]:
        """For each call. A stream of the library's own starts from the seed, and is put back."""
        return autograd.pause(self.training)

    def in_float64(self, function: Function) -> Function:
        """A function that holds no narrower parameters, if the library can make one."""
        return function

    def owns(self, x: object) -> bool:
        return isinstance(x, OURS)

    def constant(self, values: Values) -> Any:
        return to_array(values)

    def variable(self, values: Values) -> Any:
        return variable(values)

    def head(self, values: Values, is_strided: bool) -> Any:
        return self.constant(values)

    def values_of(self, x: Any) -> Values:
        return x.asnumpy()

    def argument(self, x: Any, is_complex: bool) -> Any:
        """What the user's function gets."""
        return x

    def strided(self, x: Any) -> Any:
        """An argument's values as a view that is not contiguous."""
        return x

    def as_real(self, y: Any) -> Any:
        """One of the user's results, or ``None`` if it can have no gradient."""
        return unwrapped(y) if np.dtype(y.dtype).kind in "fc" else None

    def is_connected(self, y: Any) -> bool:
        """Whether an output may have been computed from the inputs, as far as the library knows."""
        return y._node is not None

    def call(self, function: Flat, arrays: Arrays) -> list[Any]:
        with autograd.record(self.training):  # the function may take gradients itself
            return function(arrays)

    def pullback(self, function: Flat, arrays: Arrays, nests: bool, repeats: bool) -> Pullback:
        """If it ``nests`` the gradients can be differentiated, and if it ``repeats`` they can be asked for again."""
        outputs = self.call(function, arrays)
        return Pullback(outputs, lambda heads: gradients_from(outputs, arrays, heads, self.training, nests, repeats))

    def vjp(self, function: Flat, arrays: Arrays, heads: Arrays) -> list[Any]:
        """The outputs and then the gradients, in a way that the library's transforms can take."""
        outputs, pull = transforms.vjp(lambda *given: function(given), *arrays)
        return [*outputs, *pull([ops.cast(g, y.dtype) for g, y in zip(heads, outputs, strict=True)])]

    def jvp(self, function: Flat, arrays: Arrays, tangents: Arrays) -> list[Any]:
        return transforms.jvp(lambda *given: function(given), list(arrays), list(tangents))[1]

    def vmap(self, function: Flat) -> Flat:
        return vmap(function)

    def jit(self, function: Flat) -> Flat:
        return jit(function)


class NumPyDialect(Dialect):
    name = "gradloom.numpy's arrays"
    spelling = "gradloom.numpy.asarray({0}, '{1}')"
    has_strides = has_complex = True

    def argument(self, x: NDArray, is_complex: bool) -> xp.ndarray:
        return wrap_pairs(x) if is_complex else wrap(x)

    def strided(self, x: xp.ndarray) -> xp.ndarray:
        return xp.stack([x.T, x.T], -1)[..., 0].T
