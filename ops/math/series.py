"""Operators along a series: a linear recurrence, a sliding product, and the search in a sorted one."""

from collections.abc import Iterator

from gradloom.engine import scalar
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by, parts_for
from gradloom.engine.launch import Launch, Scratch, Slot, Write, compute_type
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.families import indexed, kernel
from gradloom.ops.families.parts import in_parts
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import sliced

from .cuda_scans import recurrence_launches

_BLOCK = 512  # results of a sliding product, whose sums stay in the first-level cache


def _recur(start: int, stop: int, factors: Span, terms: Span, out: Span, first: int, backward: bool) -> None:
    _, length, columns = out.shape
    for item in range(start, stop):
        i, k, value = item // columns, item % columns, scalar.real(first)
        for step in range(length):
            j = length - 1 - step if backward else step
            value = scalar.real(scalar.real(factors[i, j, k]) * value + scalar.real(terms[i, j, k]))
            out[i, j, k] = value


def _lower_recurrence(factors: Slot, terms: Slot, out: Slot, *, first: int, backward: bool) -> Launch:
    rows, length, columns = out.shape
    arguments = factors, terms, Write(out), first, backward
    return Launch(_recur, *arguments, over=rows * columns, cost=2 + 1.5 * length, real=out.dtype)


def _delayed(series: Array, first: int, backward: bool) -> Array:
    """Each element's predecessor, in a direction."""
    edge = filled(series.spec.like((series.shape[0], 1, series.shape[2])), first)
    parts = (sliced(series, 1, 1, None), edge) if backward else (edge, sliced(series, 1, None, -1))
    return ops._join(*parts, axis=1)


def _recurrence_gradients(g: Array, factors: Array, out: Array, first: int, backward: bool) -> tuple[Array, Array]:
    if not g.size:
        return g, g
    to_terms = _recurrence(_delayed(factors, 0, not backward), g, first=0, backward=not backward)
    return to_terms * _delayed(out, first, backward), to_terms


@kernel(
    _lower_recurrence, cuda=recurrence_launches, grad=_recurrence_gradients, dtypes=dtypes.NUMBERS, batch=over_rows()
)
def _recurrence(factors: Spec, terms: Spec, *, first: int, backward: bool) -> Spec:
    """``out[:, j] = factors[:, j] * out[:, j - 1] + terms[:, j]``. Its gradient is one too, with no division."""
    assert factors.ndim == 3 and factors.shape == terms.shape
    return factors


def _slide(start: int, stop: int, data: Span, taps: Span, out: Span, sums: Span, lead: int) -> None:
    """An item is a block of results. Each tap is added to all of them, in a loop that vectorises."""
    for item in range(start, stop):
        first = item * len(sums)
        count = min(len(sums), len(out) - first)
        for i in range(count):
            sums[i] = 0
        for j in range(max(lead - first - count + 1, 0), min(len(taps), len(data) + lead - first)):
            at, tap = first + j - lead, scalar.real(taps[j])
            for i in range(max(-at, 0), min(count, len(data) - at)):
                sums[i] += tap * scalar.real(data[at + i])
        for i in range(count):
            out[first + i] = sums[i]


def _sum_each(start: int, stop: int, data: Span, taps: Span, out: Span, lead: int) -> None:
    """For few results of many taps."""
    for i in range(start, stop):
        total = scalar.real(0)
        for j in range(max(lead - i, 0), min(len(taps), len(data) + lead - i)):
            total = scalar.accumulate(total, scalar.real(data[i + j - lead]) * scalar.real(taps[j]))
        out[i] = total


def _sum_parts(start: int, stop: int, data: Span, taps: Span, out: Span, lead: int) -> None:
    """A GPU's item is one part of one result's taps."""
    (part, i), total = divided_by(start, out.shape[1]), scalar.real(0)
    j = max(lead - i, 0) + part
    while j < min(len(taps), len(data) + lead - i):
        total, j = scalar.real(total + scalar.real(data[i + j - lead]) * scalar.real(taps[j])), j + len(out)
    out[part, i] = total


def _sliding_on_gpu(data: Slot, taps: Slot, out: Slot, *, lead: int, count: int) -> Iterator[Launch]:
    sums, finish = in_parts(out, parts_for(count, min(taps.size, data.size)))
    yield Launch(_sum_parts, data, taps, Write(sums), lead, over=sums.size, cost=1, real=out.dtype)
    yield from finish


def _lower_sliding(data: Slot, taps: Slot, out: Slot, *, lead: int, count: int) -> Launch:
    if count < taps.size:
        return Launch(_sum_each, data, taps, Write(out), lead, over=count, cost=3 + 0.1 * taps.size, real=out.dtype)
    arguments = data, taps, Write(out), Scratch((_BLOCK,), compute_type(out.dtype)), lead
    return Launch(_slide, *arguments, over=-(-count // _BLOCK), cost=50 + 30 * taps.size, real=out.dtype)


def _to_data(g: Array, taps: Array, data_spec: Spec, lead: int) -> Array:
    return _sliding_product(g, sliced(taps, 0, None, None, -1), lead=taps.size - 1 - lead, count=data_spec.size)


@kernel(
    _lower_sliding,
    cuda=_sliding_on_gpu,
    grad=(_to_data, lambda g, data, taps_spec, lead: _sliding_product(data, g, lead=lead, count=taps_spec.size)),
    dtypes=dtypes.NUMBERS,
)
def _sliding_product(data: Spec, taps: Spec, *, lead: int, count: int) -> Spec:
    """``out[i] = sum(data[i + j - lead] * taps[j])`` for vectors, over the ``j`` that are in range."""
    return data.like((count,))


def _place_among(i: int, ordered: Span, values: Span, is_right: bool) -> int:
    low, high, value = 0, len(ordered), values[i]
    while low < high:
        middle = (low + high) // 2
        x = ordered[middle]
        is_before = (x <= value) | (value != value) if is_right else (x < value) | ((value != value) & (x == x))
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


@indexed(_place_among, cost=30, grad=NO_GRADIENT, dtypes=dtypes.ALL, batch=over_rows("values"))
def _insertion_places(ordered: Spec, values: Spec, *, is_right: bool) -> Spec:
    """Where each of a vector of values would go in a sorted one. NaN counts as the largest."""
    return values.like(dtype=dtypes.INT64)
