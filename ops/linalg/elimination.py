"""Kernels that solve and factorise real matrices of up to a middling size.

At these sizes a call of LAPACK is slower, and a loop that made one would need Python at each turn. As NumPy does,
they compute in float64. They go by blocks, so that most of the work is a matrix product.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from gradloom.engine import cpu as host
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.errors import BadMatrix
from gradloom.engine.launch import Fault, Launch, Scratch, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.ops.core import Spec, dtypes
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.families.kernels import GradientDeclaration, Infer, OnHost

_LARGEST = 512  # rows
_MOST_COLUMNS = 128  # of a right-hand side
_BLOCK = 16

Lower = Callable[..., Launch]
"""It takes the slots of the inputs, each as a stack of matrices, and those of the outputs."""


class Factorisation(OnHost):
    """A host library's function of matrices, with a kernel that takes its place for all but large ones."""

    def __init__(
        self, infer: Infer, compute: Callable[..., Any], small: Lower, **declared: Unpack[GradientDeclaration]
    ) -> None:
        super().__init__(infer, compute, **declared)
        self.small = small

    def needs_python(self, plan: Plan) -> bool:
        specs = [of for of in plan.inputs if isinstance(of, Spec)]
        if any(kind.kind == "c" for kind in plan.attributes.get("kinds", ())) or specs[0].context.is_gpu:
            return True
        stacks = {of.shape[:-2] for of in specs if math.prod(of.shape[:-2]) != 1}
        columns = specs[-1].shape[-1] if self.small in (solving, inverting) else 0
        is_small = specs[0].shape[-1] <= _LARGEST and columns <= _MOST_COLUMNS
        return not (is_small and len(stacks) <= 1 and all(of.size for of in specs))

    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        return [self.small(*[x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]) for x in inputs], *outputs)]

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        if plan.runs_in_python:
            return super().compile(plan, aliases)
        push = Primitive.compile(self, plan, aliases)

        def run(*values: Any) -> Any:
            results = push(*values)
            try:  # the call itself raises, as NumPy's does, under the name of the operator that the user called
                host.wait(results[0] if type(results) is tuple else results)
            except BadMatrix as error:
                raise BadMatrix(*error.args) from None
            return results

        return run


def factorisation(
    compute: Callable[..., Any], small: Lower, **declared: Unpack[GradientDeclaration]
) -> Callable[[Infer], Factorisation]:
    """``on_host``, with such a kernel."""
    return lambda infer: Factorisation(infer, compute, small, **declared)


def _add_row(ours: Span, theirs: Span, factor: float, first: int, last: int) -> None:
    for j in range(first, last):
        ours[j] += factor * theirs[j]


def _eliminate(work: Span, size: int, width: int, space: Span) -> float:
    """Make the first columns of some rows upper triangular. Gives the sign of the row swaps, or 0 if it is singular.

    Below the diagonal it leaves the factors, negated.
    """
    sign = 1.0
    for first in range(0, size, _BLOCK):
        last = min(first + _BLOCK, size)
        for k in range(first, last):
            best, largest = k, abs(work[k * width + k])
            for i in range(k + 1, size):
                if abs(work[i * width + k]) > largest:
                    best, largest = i, abs(work[i * width + k])
            if largest == 0:
                return 0.0
            pivot_row, other = work[k * width :], work[best * width :]
            if best != k:
                sign = -sign
                for j in range(first, width):
                    pivot_row[j], other[j] = other[j], pivot_row[j]
            for i in range(k + 1, size):
                row = work[i * width :]
                row[k] /= -pivot_row[k]
                _add_row(row, pivot_row, row[k], k + 1, last)
        for i in range(first + 1, last):
            for k in range(first, i):
                _add_row(work[i * width :], work[k * width :], work[i * width + k], last, width)
        if last < size:
            factors, rows, rest = (
                work[last * width + first :],
                work[first * width + last :],
                work[last * width + last :],
            )
            gemm.multiply(
                size - last,
                width - last,
                last - first,
                factors,
                width,
                1,
                rows,
                width,
                1,
                rest,
                width,
                rest,
                width,
                space,
            )
    return sign


def _solve(
    start: int, stop: int, a: Span, b: Span, out: Span, work: Span, space: Span, inverts: bool, fault: Span
) -> None:
    """A stack of one serves for all items. With ``inverts``, the identity takes the place of ``b``."""
    size, columns = out.shape[1], out.shape[2]
    width = size + columns
    for n in range(start, stop):
        left, right = n if len(a) > 1 else 0, n if len(b) > 1 else 0
        for i in range(size):
            for j in range(size):
                work[i * width + j] = a[left, i, j]
            for j in range(columns):
                work[i * width + size + j] = (1.0 if i == j else 0.0) if inverts else b[right, i, j]
        if _eliminate(work, size, width, space) == 0:
            fault[0] = 1
        for i in range(size - 1, -1, -1):
            row = work[i * width :]
            for k in range(i + 1, size):
                _add_row(row, work[k * width :], -row[k], size, width)
            for j in range(columns):
                row[size + j] /= row[i]
                out[n, i, j] = row[size + j]


def _launch(body: Callable[..., None], count: int, size: int, columns: int, *arguments: Any) -> Launch:
    return Launch(
        body, *arguments, over=count, cost=20 + size * size * (3 + 0.02 * size + 0.2 * columns), real=dtypes.FLOAT64
    )


def solving(a: Slot, b: Slot, out: Slot, inverts: bool = False) -> Launch:
    _, size, columns = b.shape
    count, work = max(a.shape[0], b.shape[0]), Scratch((size * (size + columns),), dtypes.FLOAT64)
    results, fault = Write(out.reshape(count, size, columns)), Fault(BadMatrix, "Singular matrix")
    return _launch(_solve, count, size, columns, a, b, results, work, gemm.workspace(dtypes.FLOAT64), inverts, fault)


def inverting(a: Slot, out: Slot) -> Launch:
    return solving(a, a, out, inverts=True)


def _determine(
    start: int, stop: int, a: Span, signs: Span, out: Span, work: Span, space: Span, in_logarithms: bool
) -> None:
    size = a.shape[1]
    for n in range(start, stop):
        for i in range(size):
            for j in range(size):
                work[i * size + j] = a[n, i, j]
        sign, product, logarithm = _eliminate(work, size, size, space), 1.0, 0.0
        for i in range(size if sign else 0):
            product *= abs(work[i * size + i])
            sign = -sign if work[i * size + i] < 0 else sign
        if in_logarithms or not 1e-290 < product < 1e290:  # it may have left the range only on the way
            for i in range(size if sign else 0):
                logarithm += math.log(abs(work[i * size + i]))
            product = math.exp(logarithm)
        signs[n] = sign
        out[n] = sign * product if not in_logarithms else logarithm if sign else -math.inf


def determining(a: Slot, *outputs: Slot) -> Launch:
    """For one output the determinants, and for two their signs and logarithms."""
    count, size, _ = a.shape
    signs, out = outputs if len(outputs) == 2 else (outputs[0].temporary(count), outputs[0])
    work = Scratch((size * size,), dtypes.FLOAT64)
    return _launch(
        _determine,
        count,
        size,
        0,
        a,
        Write(signs.flat),
        Write(out.flat),
        work,
        gemm.workspace(dtypes.FLOAT64),
        len(outputs) == 2,
    )


def _factorise(start: int, stop: int, a: Span, out: Span, work: Span, space: Span, fault: Span) -> None:
    """What is yet to be factorised is kept negated, so that a product can be added to it."""
    size = a.shape[1]
    for n in range(start, stop):
        for i in range(size):
            for j in range(size):
                work[i * size + j] = -a[n, i, j] if j <= i else 0.0
        for first in range(0, size, _BLOCK):
            last, rows, block = min(first + _BLOCK, size), work[first * size :], work[first * size + first :]
            if first:
                gemm.multiply(
                    size - first, last - first, first, rows, size, 1, rows, 1, size, block, size, block, size, space
                )
            for j in range(first, last):
                for i in range(j, size):
                    rest = -work[i * size + j]
                    for k in range(first, j):
                        rest -= work[i * size + k] * work[j * size + k]
                    if i == j and rest <= 0:
                        fault[0] = 1
                    work[i * size + j] = math.sqrt(rest) if i == j else rest / work[j * size + j]
        for i in range(size):
            for j in range(size):
                out[n, i, j] = work[i * size + j] if j <= i else 0.0


def taking_cholesky_factors(a: Slot, out: Slot) -> Launch:
    count, size, _ = a.shape
    work, fault = Scratch((size * size,), dtypes.FLOAT64), Fault(BadMatrix, "Matrix is not positive definite")
    return _launch(
        _factorise, count, size, 0, a, Write(out.reshape(*a.shape)), work, gemm.workspace(dtypes.FLOAT64), fault
    )
