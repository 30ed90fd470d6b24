"""What usually follows a convolution, and is done before its results are stored."""

import math
import struct
from typing import NamedTuple

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Shape, Slot, Table, Write
from gradloom.engine.simd.block_tile import finish_pixels
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel

_PIXELS = 252  # of an item


class Finish(NamedTuple):
    """The flags of ``block_tile``, and the bounds of its clipping.

    A primitive with a finish takes a bias, a scale, a shift and another image. Any array stands in for an unused one.
    """

    flags: int = 0
    low: float = -math.inf
    high: float = math.inf

    def arguments(self, out: Slot, *operands: Slot) -> tuple[object, ...]:
        """For a body's ``flags, out, bias, scale, shift, other, low, high``."""
        return self.flags, Write(out.flat), *(x.flat for x in operands), self.bounds

    @property
    def bounds(self) -> Table:
        """In memory, where they take up no registers."""
        return Table(struct.unpack("2q", struct.pack("2d", self.low, self.high)))


@Shared
def finish_run(
    count: int, source: Span, at: int, channel: int,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    finish_pixels(count, source, at, channel, flags, out, bias, scale, shift, other, bounds)


def _finish_planes(
    start: int, stop: int, data: Span, sizes: Shape,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    """An item is some pixels of one block."""
    (blocks, pixels), (lanes, _) = sizes, vector_sizes()
    runs = (pixels + _PIXELS - 1) // _PIXELS
    for item in range(start, stop):
        block, first = item // runs, item % runs * _PIXELS
        at, count = (block * pixels + first) * lanes, min(_PIXELS, pixels - first)
        finish_run(count, data[at:], at, block % blocks * lanes, flags, out, bias, scale, shift, other, bounds)


def _lower(data: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot, *, finish: Finish) -> Launch:
    (batch, blocks), pixels = out.shape[:2], math.prod(out.shape[2:-1])
    arguments = data.flat, (blocks, pixels), *finish.arguments(out, bias, scale, shift, other)
    items = batch * blocks * -(-pixels // _PIXELS)
    return Launch(_finish_planes, *arguments, over=items, cost=20 + 0.1 * out.size / items)


@kernel(_lower, grad=NO_GRADIENT, register=False)
def finished(data: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec, *, finish: Finish) -> Spec:
    """A finish alone, as where a network normalises before it convolves."""
    return data
