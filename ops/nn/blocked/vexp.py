import math
from typing import Any
from gradloom.engine.simd.tile import Emitter
from gradloom.engine.simd.vectors import _lanewise, multiply_add_on

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # a product with the first is exact


def _decay(e: Emitter, x: Any) -> Any:
    b = e.builder
    digits, bias, degree, least = (23, 127, 6, -86.5) if e.align == 4 else (52, 1023, 13, -707.5)

    def constant(value: float) -> Any:
        return e.splat(e.vector.element(value))

    rounder = constant(1.5 * 2**digits + bias)  # which leaves the exponent of 2**n in a sum's low bits
    shifted = multiply_add_on(e, x, constant(1 / math.log(2)), rounder)
    n = b.fsub(shifted, rounder)
    rest = multiply_add_on(e, n, constant(-_LN2_LOW), multiply_add_on(e, n, constant(-_LN2_HIGH), x))
    series = constant(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = multiply_add_on(e, series, rest, constant(1 / math.factorial(power)))
    whole = e.ir.IntType(8 * e.align)
    scale = b.bitcast(b.shl(b.bitcast(shifted, e.ir.VectorType(whole, e.lanes)), e.splat(whole(digits))), e.vector)
    return b.select(b.fcmp_ordered("<", x, constant(least)), e.vector(None), b.fmul(series, scale))


decay = _lanewise(_decay)
"""``decay(x)`` is ``exp(x)`` where ``x`` is at most 0, or is NaN. What would be nearly subnormal is 0."""

subtract = _lanewise(lambda e, a, b: e.builder.fsub(a, b))
divide = _lanewise(lambda e, a, b: e.builder.fdiv(a, b))

greater = _lanewise(lambda e, a, b: e.builder.select(e.builder.fcmp_ordered(">", a, b), a, b))
"""``greater(a, b)`` is ``b`` if either is NaN."""
