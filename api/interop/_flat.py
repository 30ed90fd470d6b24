"""A call with its arrays taken out, so that it is a function from a list of arrays to a list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gradloom.engine.launch import DType, Shape
from gradloom.ops.core.nesting import Nesting, flatten, regroup

Values = Any
"""An array of NumPy's, or one of ``gradloom.numpy`` if it is on a GPU."""
Function = Callable[..., Any]
Flags = tuple[bool, ...]
T = TypeVar("T")


class Outline(NamedTuple):
    """What is known of an array without its values."""

    shape: Shape
    dtype: DType


class Arguments(NamedTuple):
    """A call's positional arguments and keywords, less the arrays."""

    nesting: Nesting
    is_array: Flags  # for each leaf
    others: tuple[Any, ...]

    @staticmethod
    def of(args: Sequence[Any], kwargs: dict[str, Any], is_array: Callable[[Any], bool]) -> tuple[Arguments, list[Any]]:
        """Also gives the arrays."""
        leaves: list[Any] = []
        nesting = flatten((tuple(args), kwargs), leaves)
        flags = tuple(map(is_array, leaves))
        others = tuple([x for x, flag in zip(leaves, flags, strict=True) if not flag])
        return Arguments(nesting, flags, others), list(compress(leaves, flags))

    def filled(self, arrays: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return regroup(self.nesting, iter(woven(self.is_array, arrays, self.others)))

    def call(self, function: Function, arrays: Iterable[Any]) -> Any:
        args, kwargs = self.filled(arrays)
        return function(*args, **kwargs)


def woven(flags: Iterable[bool], chosen: Iterable[T], others: Iterable[T]) -> list[T]:
    """The next of one sequence where a flag is set, and the next of another where it is not."""
    sources = iter(others), iter(chosen)
    return [next(sources[bool(flag)]) for flag in flags]


def replaced(items: Sequence[T], flags: Sequence[bool], new: Iterable[T]) -> list[T]:
    """Some items, with others in the places whose flags are set."""
    rest = iter(new)
    return [next(rest) if flag else x for x, flag in zip(items, flags, strict=True)]


def is_inexact(x: Any) -> bool:
    """Whether an array of NumPy's, ours or JAX's can have a gradient."""
    return np.dtype(x.dtype).kind in "fc"
