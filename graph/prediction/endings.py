"""Finds the steps after a convolution or a pooling that its kernel can do as its finish."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradloom.engine.simd.block_tile import ADDS_OTHER, CLIPS, RECTIFIES, SCALES
from gradloom.ops.core import dtypes, ops
from gradloom.ops.core.record import Step, Value
from gradloom.ops.families.fused import Pointwise
from gradloom.ops.nn.blocked.finishing import Finish
from gradloom.ops.nn.standardise import scaled_and_shifted


class Ending(NamedTuple):
    """A step, those after it that make its finish, and the arrays that these take."""

    steps: tuple[Step, ...]
    finish: Finish = Finish()
    scaling: Sequence[Value] = ()
    other: Value | None = None

    @staticmethod
    def of(head: Step, sole_reader: Callable[[Value], Step | None]) -> Ending:
        """The longest. A head that is a scaling is the first step of its own finish."""
        ending = Ending((head,), Finish(SCALES), head.arrays[1:]) if is_scaling(head) else Ending((head,))
        while (step := sole_reader(ending.steps[-1].outputs[0])) and (longer := ending._with(step)):
            ending = longer
        return ending

    def _with(self, step: Step) -> Ending | None:
        """A finish has its steps in one order, which is that of their flags."""
        value, (flags, low, high) = self.steps[-1].outputs[0], self.finish
        scaling, other = self.scaling, self.other
        if flags < SCALES and is_scaling(step) and step.arrays[0] is value:
            flag, scaling = SCALES, step.arrays[1:]
        elif (
            flags < ADDS_OTHER
            and step.op is ops.broadcast_add
            and [x.spec.shape for x in step.arrays] == [value.spec.shape] * 2
        ):
            flag, other = ADDS_OTHER, next(x for x in step.arrays if x is not value)
        elif flags < RECTIFIES and step.op is ops.relu:
            flag = RECTIFIES
        elif flags < CLIPS and step.op is ops._clip and (bounds := _bounds(step)):
            flag, (low, high) = CLIPS, bounds
        else:
            return None
        return Ending((*self.steps, step), Finish(flags | flag, low, high), scaling, other)


def is_scaling(step: Step) -> bool:
    """Whether it is a normalisation's scale and shift for each channel."""
    arrays = step.arrays
    if len(arrays) != 3 or not isinstance(step.op, Pointwise) or arrays[0].spec.dtype not in dtypes.FLOATS:
        return False
    shape, is_it = arrays[0].spec.shape, step.op is scaled_and_shifted.primitive(arrays[0].spec.dtype, 3)
    return is_it and len(shape) > 2 and all(x.spec.shape == (shape[1], *[1] * (len(shape) - 2)) for x in arrays[1:])


def _bounds(clipping: Step) -> tuple[float, float] | None:
    _, low, high = clipping.inputs
    are_fixed = isinstance(low, int | float) and isinstance(high, int | float)
    return (float(low), float(high)) if are_fixed and low <= high else None  # type: ignore[arg-type, operator]
