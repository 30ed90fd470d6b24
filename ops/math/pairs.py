"""Complex numbers, held as pairs of reals along a last axis."""

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.ops.core import Array, Spec
from gradloom.ops.core.batching import over_leading_axes
from gradloom.ops.families import kernel


def _multiply(start: int, stop: int, a: Span, b: Span, out: Span, conjugates: bool) -> None:
    for i in range(start, stop):
        x, y, u, v = a[2 * i], a[2 * i + 1], b[2 * i], -b[2 * i + 1] if conjugates else b[2 * i + 1]
        out[2 * i], out[2 * i + 1] = x * u - y * v, x * v + y * u


def _lower_product(a: Slot, b: Slot, out: Slot, *, conjugates: bool) -> Launch:
    return Launch(_multiply, a.flat, b.flat, Write(out.flat), conjugates, over=out.size // 2, cost=0.5)


def _to_second(g: Array, a: Array, conjugates: bool) -> Array:
    return _complex_product(*((a, g) if conjugates else (g, a)), conjugates=True)


@kernel(
    _lower_product,
    grad=(lambda g, b, conjugates: _complex_product(g, b, conjugates=not conjugates), _to_second),
    batch=over_leading_axes,
)
def _complex_product(a: Spec, b: Spec, *, conjugates: bool) -> Spec:
    """``a * b``, or ``a`` times the conjugate of ``b``, for arrays of one shape."""
    assert a.shape == b.shape and a.shape[-1] == 2
    return a
