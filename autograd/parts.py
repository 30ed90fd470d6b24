"""Reads and writes of a window of an array, with gradients.

A recorded write gives the array a new history. It is done in place, unless the tape has saved the old values. So a
loop that fills an array costs the elements that it writes, both ways. Traces, observers and higher derivatives get
the primitives that copy the whole array.
"""

import functools
import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, NDArray, Spec, modes, ops, state, store
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import is_shared
from gradloom.ops.core.primitive import is_recorded
from gradloom.ops.core.window import Window
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import broadcast, embedded, extracted, reshaped, spread, sum_to

from .tally import Tally, copy_in, copy_out
from .tape import TapeNode, sink_of

_lent: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def note_lent(array: Array) -> None:
    """Note that a user has the array itself, and so may have views that would not follow it to another storage."""
    _lent[id(array)] = array


def _is_direct(array: Array) -> bool:
    active = state.__dict__
    return active["tracer"] is None and active["observer"] is None and type(array) is NDArray


class _Read(TapeNode):
    __slots__ = ("whole", "window")

    whole: Spec
    window: Window

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        shape, strides, *_ = self.window
        once = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
        g, window = sum_to(spread(heads[0], shape), once), self.window._replace(shape=once)
        if create_graph or not _is_direct(g):
            return [embedded(g, window, self.whole.shape)]
        return [Tally(self.whole, patch=(window, g))]


@functools.lru_cache(maxsize=4096)
def _spec_if_contiguous(whole: Spec, shape: Shape, strides: Shape) -> Spec | None:
    return whole.like(shape) if 0 not in shape and Window(shape, strides).is_contiguous else None


def read_part(array: Array, window: Window, must_copy: bool = False) -> Array:
    """A window's elements: on the array's own storage if that is allowed, and else a copy."""
    (shape, strides, offset, _), whole, recorder = window, array.spec, state.recorder
    spec, is_direct = _spec_if_contiguous(whole, shape, strides), _is_direct(array)
    has_history = recorder is not None and array._node is not None
    # If the tape saved a view, the next write would have to copy the whole array.
    may_share = spec is not None and not must_copy and (recorder is None or spec.size == whole.size)
    if may_share and is_direct and not has_history:
        return NDArray.wrap(whole.context.backend.view(array._data, offset * whole.dtype.itemsize), spec)  # type: ignore[arg-type]
    if 0 in shape or not is_direct or (has_history and math.prod(shape) >= whole.size):
        found = extracted(array, window)
        return found.copy() if spec is not None and not may_share else found
    found = copy_out(array, window)
    if has_history:
        node = _Read("getitem", (array._node,), (found.spec,))
        node.whole, node.window, found._node = array.spec, window, (node, 0)
    return found


class _Write(TapeNode):
    """Its parents are the array as it was, and the values."""

    __slots__ = ("given", "window")
    takes_tally = True

    given: Spec
    window: Window

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        (g,), (spec,), window = heads, self.outputs, self.window
        zero = filled(spec.like(()))
        kept: Gradient | Tally = None
        if create_graph or not _is_direct(zero):
            g = spread(g, spec.shape)
            written, kept = extracted(g, window), ops._overwrite(g, zero, window=window) if wanted[0] else None
        elif not wanted[0]:
            written = copy_out(g.whole() if isinstance(g, Tally) else spread(g, spec.shape), window)
        else:
            kept = Tally.of(g, spec)
            written = copy_out(kept.whole(), window)
            copy_in(kept.whole(), window, zero)
        return kept, sum_to(written, self.given.shape) if wanted[1] else None


def _is_alone(array: Array) -> bool:
    """Whether nothing else holds its storage, as the tape does with what it saves."""
    return sys.getrefcount(array._data) == 2 and array._is_sole()


def write_part(array: Array, window: Window, values: Array) -> None:
    """Write to a window some values of the array's dtype and device, which broadcast to it."""
    size, has_history = math.prod(window.shape), is_recorded((array, values))
    if has_history and sink_of(array._node):
        raise MXNetError("an array with a gradient attached cannot be written while recording; write to a copy")
    if not size:
        return
    is_whole = size == array.size and window.is_contiguous
    if not _is_direct(array) or (is_whole and has_history):
        if is_whole:
            new = reshaped(broadcast(values, window.shape), array.shape).copy()
        else:
            new = ops._overwrite(array, values, window=window)
        _replace(array, new, has_history)
        return
    if values._overlaps(array):
        values = values.copy()
    if state.recorder is not None and not _is_alone(array) and _may_move(array, has_history):
        array._data = copy_out(array, Window.whole((array.size,)))._data
    copy_in(array, window, values)
    if has_history:
        node = _Write("setitem", (array._node, values._node), (array.spec,))
        node.window, node.given, array._node = window, values.spec, (node, 0)


def _may_move(array: Array, has_history: bool) -> bool:
    """Whether an array can leave its storage to the tape. What is shared with NumPy the tape has copied."""
    if is_shared(array._data, array.spec):
        return False
    if id(array) in _lent and not array._is_sole():
        if has_history and state.recorder is not None:
            state.recorder.check_overwrite(array)
        return False
    return True


def _replace(array: Array, new: Array, has_history: bool) -> None:
    """Give an array the values of one that nothing else sees."""
    if state.tracer is not None:
        state.tracer.assign(array, new, has_history)
    elif has_history and _may_move(array, True):
        array._data, array._node = new._data, new._node
    else:
        with modes(recorder=None):
            store(new, array)
        array._node = new._node if has_history else array._node
