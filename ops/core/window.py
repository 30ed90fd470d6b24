"""Some of a contiguous array's elements, seen through strides."""

import functools
import math
from typing import NamedTuple

from gradloom.engine.launch import Shape, Slot

from .spec import with_size

_NOWHERE = Slot.new((0,), "uint8", on_gpu=False)


@functools.lru_cache(maxsize=4096)
def contiguous_strides(shape: Shape) -> Shape:
    """The strides of a contiguous array, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Shape, ndim: int) -> Shape:
    """The strides that repeat a contiguous array along its missing axes and those of size 1."""
    strides = (0 if size == 1 else stride for size, stride in zip(shape, contiguous_strides(shape), strict=True))
    return (*[0] * (ndim - len(shape)), *strides)


class Window(NamedTuple):
    """Some elements of a contiguous array: the one at an index is at ``offset + sum(index * strides)``.

    An element may appear twice only along an axis whose stride is 0.
    """

    shape: Shape
    strides: Shape
    offset: int = 0
    slot: Slot = _NOWHERE  # the flat array, once the window is part of a launch

    @staticmethod
    def over(slot: Slot, shape: Shape) -> "Window":
        """A contiguous slot as it is seen in a shape that it broadcasts to."""
        return Window(shape, broadcast_strides(slot.shape, len(shape)), 0, slot.flat)

    @staticmethod
    def flat(slot: Slot) -> "Window":
        """All of a slot, along one axis."""
        return Window((slot.size,), (1,), 0, slot.flat)

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def whole(shape: Shape) -> "Window":
        return Window(shape, contiguous_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        if self.strides == (usual := contiguous_strides(self.shape)):
            return True
        triples = zip(self.shape, self.strides, usual, strict=True)
        return 0 in self.shape or all(size == 1 or ours == theirs for size, ours, theirs in triples)

    def sliced(self, axis: int, part: slice) -> "Window":
        """Narrowed along one axis."""
        chosen, stride = range(*part.indices(self.shape[axis])), self.strides[axis]
        strides = with_size(self.strides, axis, stride * (chosen.step if len(chosen) > 1 else 1))
        return Window(
            with_size(self.shape, axis, len(chosen)), strides, self.offset + bool(chosen) * chosen.start * stride
        )

    def broadcast_to(self, shape: Shape) -> "Window":
        """Repeated along its missing axes and those of size 1."""
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return Window(shape, (0,) * (len(shape) - len(strides)) + tuple(strides), self.offset)

    def for_each(self, count: int, stride: int) -> "Window":
        """The same elements of each of some arrays that lie so far apart, along a new first axis."""
        return Window((count, *self.shape), (stride, *self.strides), self.offset)

    def permuted(self, axes: tuple[int, ...]) -> "Window":
        """With its axes in another order."""
        return Window(tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes), self.offset)

    def diagonal(self, k: int, first: int = 0, second: int = 1) -> "Window":
        """The elements at ``i`` on one axis and ``i + k`` on another. ``i`` runs along the new last axis."""
        corner = self.sliced(first, slice(max(-k, 0), None)).sliced(second, slice(max(k, 0), None))
        others = [axis for axis in range(len(self.shape)) if axis not in (first, second)]
        (*sizes, rows, columns), (*strides, down, right), offset, _ = corner.permuted((*others, first, second))
        return Window((*sizes, min(rows, columns)), (*strides, down + right), offset)

    def on(self, slot: Slot) -> "Window":
        """For a launch. The check is the last guard between a wrong window and stray memory."""
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(pick(0, each) for each in reach) for pick in (min, max))
        assert 0 in self.shape or 0 <= first <= last < slot.size, f"{self} is outside an array of {slot.size} elements"
        return self._replace(slot=slot.flat)
