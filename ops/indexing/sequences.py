"""Batches of sequences that differ in length. Of the first two axes, ``axis`` is time and the other the batch."""

from collections.abc import Callable
from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes, ops
from gradloom.ops.core.spec import one_of, with_size
from gradloom.ops.families import composite
from gradloom.ops.shape.creation import positions
from gradloom.ops.shape.movement import reshaped, sliced

from .selection import checked_indices, taken


def _sequence_operator(shortest: int, **more: Callable[[Draw], Any]) -> Any:
    def sample(draw: Draw) -> Call:
        shape, axis = draw.shape(2, 3), draw.choice(0, 1)
        lengths = [draw.indices((shape[1 - axis],), shape[axis] + 1, shortest), True] if draw.flag() else []
        return Call(draw.array(shape), *lengths, axis=axis, **{name: pick(draw) for name, pick in more.items()})

    return composite(
        dtypes=dtypes.ALL,
        sample=sample,
        uses={"sequence_length": lambda use_sequence_length: use_sequence_length},
        parameters=lambda data, axis: {"sequence_length": (data[1 - axis],)},
    )


def _along(axis: int, size: int) -> Shape:
    return (1, size) if axis else (size, 1)


def _lengths(data: Array, lengths: Array | None, is_used: bool, axis: int) -> Any:
    """The lengths in a shape that broadcasts against the first two axes, or None."""
    one_of(axis, "axis", 0, 1)
    if data.ndim < 2:
        raise ValueError(f"data must have axes for time and the batch, not shape {data.shape}")
    if not is_used:
        if lengths is not None:
            raise ValueError("sequence_length was given, but use_sequence_length is off")
        return None
    batch = data.shape[1 - axis]
    if lengths is None or lengths.shape != (batch,):
        found = None if lengths is None else lengths.shape
        raise ValueError(f"use_sequence_length needs a sequence_length of shape ({batch},), not {found}")
    return reshaped(lengths, _along(1 - axis, batch))


def _places(data: Array, axis: int) -> Any:
    return positions(_along(axis, data.shape[axis]), data.context)


def _at_steps(data: Array, steps: Array, axis: int) -> Any:
    """Each sequence's elements at its own checked steps."""
    members = _places(data, 1 - axis)
    first, second = (members, steps) if axis else (steps, members)
    merged = reshaped(data, (data.shape[0] * data.shape[1], *data.shape[2:]))
    return taken(merged, first * data.shape[1] + second, 0)


@_sequence_operator(0, value=Draw.number)
def SequenceMask(
    data: Array,
    sequence_length: Array | None = None,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Array:
    """Each sequence with ``value`` past its length. Time is ``axis``, 0 or 1, and the batch the other."""
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return data
    is_inside = _places(data, axis) < checked_indices(lengths, data.shape[axis] + 1, "clip")
    return ops._select(reshaped(ops.cast(is_inside, data.dtype), data.shape[:2] + (1,) * (data.ndim - 2)), data, value)


@_sequence_operator(1)
def SequenceLast(
    data: Array, sequence_length: Array | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Array:
    """The last step of each sequence. Time is ``axis``, 0 or 1, and the batch the other."""
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    if lengths is not None:
        last = _at_steps(data, checked_indices(lengths, data.shape[axis], "last"), axis)
    elif data.shape[axis]:
        last = sliced(data, axis, -1, None)
    else:
        raise IndexError(f"sequences of shape {data.shape} have no last step")
    return reshaped(last, with_size(data.shape, axis))


@_sequence_operator(0)
def SequenceReverse(
    data: Array, sequence_length: Array | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Array:
    """Each sequence backwards, with its padding left in place. Time is ``axis``, 0 or 1, and the batch the other."""
    lengths = _lengths(data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return sliced(data, axis, None, None, -1)
    steps, lengths = _places(data, axis), checked_indices(lengths, data.shape[axis], "length")
    return _at_steps(data, ops._select(steps < lengths, lengths - 1 - steps, steps), axis)
