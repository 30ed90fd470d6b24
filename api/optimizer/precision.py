"""Stepping float16 weights in float32. In float16, a small gradient's square and most ``epsilon`` values are 0."""

import contextlib
from collections.abc import Iterator

from gradloom.ops import NDArray, ops
from gradloom.ops.core import Array, Spec, dtypes
from gradloom.ops.shape.creation import filled
from gradloom.ops.update_rules import at_least_float32, write_back


def is_half(weight: NDArray) -> bool:
    return weight.spec.dtype == dtypes.FLOAT16


def state_spec(weight: Spec) -> Spec:
    """The spec of a weight's states, in whose dtype its step is computed."""
    return weight.like(dtype=dtypes.FLOAT32) if weight.dtype == dtypes.FLOAT16 else weight


def zero_state(weight: NDArray) -> NDArray:
    return filled(state_spec(weight.spec))


def up_to_date(master: Array, rounded: Array, weight: Array) -> Array:
    """A master weight, or the weight where that is no longer its rounded value and so has been written to."""
    return ops._select(rounded == weight, master, weight)


@contextlib.contextmanager
def in_float32(weight: NDArray, grad: NDArray, master: NDArray | None = None) -> Iterator[tuple[NDArray, NDArray]]:
    """A weight and its gradient, to take a step with. Float16 ones come as float32, and the weight is written back."""
    wide = at_least_float32(weight)
    if master is not None:
        master[...] = up_to_date(master, master.astype(weight.dtype).astype(master.dtype), wide)
        wide = master
    yield wide, at_least_float32(grad)
    if wide is not weight:
        write_back(wide, weight, grad)
