"""Reading and writing windows of an array at the cost of their elements, and the gradient that is summed that way."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gradloom.engine.launch import Program, Shape, named
from gradloom.ops.codegen.loops import copy_launch, map_launch
from gradloom.ops.core import Array, NDArray, Spec, ops
from gradloom.ops.core.gradient import Uniform
from gradloom.ops.core.window import Window
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import spread


class _Mover(NamedTuple):
    """A program for all windows of one shape and strides. It is given a buffer that begins at the lowest element."""

    run: Callable[..., Any]
    lowest: int  # that element's place, from the window's offset
    spec: Spec  # of the elements


@functools.lru_cache(maxsize=4096)
def _mover(action: str, shape: Shape, strides: Shape, given: Shape, whole: Spec) -> _Mover:
    """``given`` is the shape of the values that are written or added."""
    dtype, context = whole.dtype, whole.context
    steps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    lowest = sum(min(step, 0) for step in steps)
    memory, values = Spec((sum(map(abs, steps)) + 1,), dtype, context).slot(), Spec(given, dtype, context).slot()
    theirs, ours = Window(shape, strides, -lowest).on(memory), Window.over(values, shape)
    if action == "read":
        program = Program(named("getitem", [copy_launch(shape, theirs, ours)]), [memory], [], [values])
    elif action == "write":
        program = Program(named("setitem", [copy_launch(shape, ours, theirs, True)]), [values], [memory], [])
    else:  # a failed gradient must fail the sum
        launch = map_launch(ops.broadcast_add.formula(dtype), shape, [theirs, ours], [theirs], True)
        program = Program(named("getitem backward", [launch]), [values], [memory], [], keeps=False)
    return _Mover(context.backend.compile(program), lowest, Spec(shape, dtype, context))


def copy_out(array: Array, window: Window) -> NDArray:
    """A copy of a window's elements, of which there are some. Nothing is recorded."""
    spec, (shape, strides, offset, _) = array.spec, window
    run, lowest, found = _mover("read", shape, strides, shape, spec)
    start = spec.context.backend.view(array._data, (offset + lowest) * spec.dtype.itemsize)
    return NDArray.wrap(run(start), found)


def copy_in(array: Array, window: Window, values: Array, action: str = "write") -> None:
    """Write to such a window, or "add" to it, values that are elsewhere and that broadcast to it."""
    spec, (shape, strides, offset, _) = array.spec, window
    run, lowest, _ = _mover(action, shape, strides, values.spec.shape, spec)
    run(values._data, spec.context.backend.view(array._data, (offset + lowest) * spec.dtype.itemsize))


class Tally:
    """A gradient that only the backward walk can see, so that it may be changed in place.

    It begins as some values in a window of zeros, which are not made if there is another array to add those to.
    """

    __slots__ = ("_patch", "_total", "spec")

    def __init__(self, spec: Spec, total: Array | None = None, patch: tuple[Window, Array] | None = None) -> None:
        self.spec, self._total, self._patch = spec, total, patch

    @staticmethod
    def of(g: "Tally | Array | Uniform", spec: Spec) -> "Tally":
        if isinstance(g, Tally):
            return g
        is_repeated = isinstance(g, Uniform) and math.prod(spec.shape) > 1
        whole = spread(g, spec.shape)
        return Tally(spec, whole if is_repeated else whole.copy())

    def whole(self) -> Array:
        """The array. Once another has seen that, the tally must not be used."""
        if self._total is None:
            self._total = filled(self.spec.like())
        if self._patch is not None:
            copy_in(self._total, *self._patch, "add")
            self._patch = None
        return self._total

    def plus(self, other: "Tally | Array | Uniform") -> "Tally":
        """The sum, which uses both up."""
        if self._total is None:
            if isinstance(other, Tally) and other._total is None:
                other.whole()
            total = Tally.of(other, self.spec)
            return Tally(self.spec, Tally(self.spec, total.whole(), self._patch).whole())
        if isinstance(other, Tally) and other._total is None:
            return other.plus(self)
        term = other.whole() if isinstance(other, Tally) else other.value if isinstance(other, Uniform) else other
        return Tally(self.spec, self.whole() + term)
