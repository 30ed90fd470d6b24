"""Sequences, which are one array with a time axis or a list of steps, and the states that they start from."""

import functools
from collections.abc import Callable
from typing import Any

from gradloom import nd, sym
from gradloom.gluon._errors import Refused
from gradloom.util import in_present_style, np_array


def is_merged(sequence: Any) -> bool:
    """Whether a sequence is one array or symbol."""
    return not isinstance(sequence, list | tuple)


def module_of(sequence: Any) -> Any:
    """``nd`` or ``sym``, whichever the sequence is made of."""
    return sym if isinstance(sequence if is_merged(sequence) else sequence[0], sym.Symbol) else nd


def time_axis(layout: str) -> int:
    """Where the steps are in a layout such as "NTC"."""
    if layout[:2] not in ("NT", "TN"):
        raise Refused(f"layout must be 'NTC' or 'TNC', not {layout!r}")
    return layout.index("T")


def as_steps(sequence: Any, length: int, layout: str) -> list[Any]:
    """A sequence as a list of its steps."""
    F, axis = module_of(sequence), time_axis(layout)
    found = len(sequence) if not is_merged(sequence) else sequence.shape[axis] if F is nd else length
    if found != length:
        raise Refused(f"the sequence has {found} steps, but length is {length}")
    if not is_merged(sequence):
        return list(sequence)
    steps = F.split(sequence, num_outputs=length, axis=axis, squeeze_axis=True)
    return [steps] if length == 1 else list(steps)


def arranged(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    """A sequence as one array, as a list, or if ``merge`` is ``None``, as it is."""
    if merge is None or merge == is_merged(sequence):
        return sequence
    return module_of(sequence).stack(*sequence, axis=time_axis(layout)) if merge else as_steps(sequence, length, layout)


def masked(sequence: Any, length: int, layout: str, valid_length: Any) -> Any:
    """A sequence as one array, with zeros after each sample's length."""
    merged = arranged(sequence, length, layout, True)
    return module_of(merged).SequenceMask(merged, valid_length, use_sequence_length=True, axis=time_axis(layout))


def reversed_steps(steps: list[Any], valid_length: Any) -> list[Any]:
    """Steps in reverse, each sample within its own length."""
    if valid_length is None:
        return steps[::-1]
    F = module_of(steps)
    return as_steps(F.SequenceReverse(F.stack(*steps), valid_length, use_sequence_length=True), len(steps), "TNC")


def new_states(infos: list[Any], func: Callable[..., Any], names: Callable[[], str], **kwargs: Any) -> list[Any]:
    """An array from ``func`` for each entry of a ``state_info``."""
    options = [{key: value for key, value in (info or {}).items() if key != "__layout__"} for info in infos]
    return in_present_style([func(name=names(), **option | kwargs) for option in options])


def zero_states(begin_state: Callable[..., list[Any]], data: Any, batch_axis: int) -> list[Any]:
    """States of zeros with the batch size, dtype and device of the data."""
    if module_of(data) is nd:
        with np_array(False):
            return begin_state(batch_size=data.shape[batch_axis], func=nd.zeros, ctx=data.context, dtype=data.dtype)
    return begin_state(batch_size=0, func=functools.partial(_symbolic_zeros, data, batch_axis))


def _symbolic_zeros(data: Any, batch_axis: int, name: str, shape: tuple[int, ...], **ignored: Any) -> Any:
    """A symbol has no batch size to read, so this stretches a 0 for each sample over the other axes."""
    first = sym.slice_axis(data, axis=0, begin=0, end=1) if batch_axis else data
    column = sym.zeros_like(sym.sum(first, axis=batch_axis, exclude=True))
    return sym.broadcast_to(sym.reshape(column, [1 if size else -1 for size in shape]), shape, name=name)
