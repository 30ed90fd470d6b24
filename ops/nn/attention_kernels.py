"""``softmax(queries @ keys.T * scale + mask) @ values`` as one kernel for the CPU, which never stores the scores.

It takes a block of queries through the keys, a few at a time, and scales its sums down whenever it meets a greater
score. Scores are held with a row for each key, so that vectors run along the queries and no sum crosses their lanes.
The gradient works the weights out again from each query's peak and total.

Each array is (samples, steps, heads, size), as a dense layer leaves it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gradloom.engine.compiler.builtin import Builtin, Shared, Target
from gradloom.engine.compiler.kernel_types import Span, Vector
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Table, Write
from gradloom.engine.scalar import real
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import NO_ADDEND, multiply_packed, vector_sizes
from gradloom.engine.simd.vectors import (
    add,
    decay,
    divide,
    filled,
    greater,
    load,
    load_row,
    multiply,
    multiply_add,
    store,
    store_row,
    subtract,
)
from gradloom.ops.core import NO_GRADIENT, Array, Spec
from gradloom.ops.core.window import Window
from gradloom.ops.families import kernel
from gradloom.ops.families.parts import in_parts

_QUERIES, _KEYS = 64, 96  # of a block, whose scores stay in the first-level cache
_FORWARD_ITEMS, _BACKWARD_ITEMS = 48, 8  # at least, if there are so many blocks. The latter have sums of their own


@Builtin
def _lowest(target: Target) -> Callable[[], float]:
    """The first peak. It is finite, so a score of minus infinity is infinitely far below it."""
    lowest = float(np.finfo(target.real).min)
    return lambda: lowest


def _rows(array: Span, n: int, first: int, steps: int, heads: int, size: int) -> Span:
    """From some step on. ``n`` counts the heads of all samples."""
    return array[((n // heads * steps + first) * heads + n % heads) * size :]


@Shared
def _turn(rows: Span, count: int, size: int, heads: int, factor: float, out: Span, pitch: int) -> None:
    """Transpose and scale some rows. Zeros fill up the last vector."""
    lanes, _ = vector_sizes()
    for i in range(size if count < pitch else 0):
        store(out, (i + 1) * pitch - lanes, 0.0)
    gemm.transpose(count, size, rows, heads * size, out, pitch)
    for at in range(0, size * pitch if factor != 1 else 0, lanes):
        store(out, at, multiply(load(out, at), factor))


@Shared
def _gather_rows(source: Span, steps: int, heads: int, size: int, out: Span) -> None:
    """One head's rows, next to one another. Far apart, they would evict one another from the cache."""
    lanes, _ = vector_sizes()
    for step in range(steps):
        for x in range(0, size, lanes):
            store_row(out, step * size, size, x, load_row(source, step * heads * size, size, x, 1))


@Shared
def _product(
    rows: int, columns: int, depth: int, a: Span, a_row: int, a_step: int, b: Span, adds: bool, out: Span
) -> None:
    """``b`` and ``out`` have a column for each query of a block."""
    earlier = columns if adds else NO_ADDEND
    multiply_packed(rows, columns, depth, a, a_row, a_step, b, columns, vector_sizes()[1], out, earlier, out, columns)


@Shared
def _read_mask(mask: Span, at: int, steps: Shape, keys: int, count: int, pitch: int, scores: Span) -> None:
    """``steps`` are from query to query and from key to key."""
    lanes, _ = vector_sizes()
    if steps[0] and steps[1]:
        for i in range(keys if count < pitch else 0):
            store(scores, (i + 1) * pitch - lanes, 0.0)
        gemm.transpose(count, keys, mask[at:], steps[0], scores, pitch)
        return
    for i in range(keys):
        for c in range(0, pitch, lanes):
            if steps[0]:
                store(scores, i * pitch + c, load_row(mask, at, count, c, 1))
            else:
                store(scores, i * pitch + c, mask[at + i * steps[1]])


def _peak(scores: Span, some: int, pitch: int, start: Vector) -> Vector:
    """The greatest in a column of vectors, in four chains that overlap."""
    first = second = third = fourth = start
    last = (some - 1) * pitch
    for at in range(0, some * pitch, 4 * pitch):
        first, second = greater(load(scores, at), first), greater(load(scores, min(at + pitch, last)), second)
        third = greater(load(scores, min(at + 2 * pitch, last)), third)
        fourth = greater(load(scores, min(at + 3 * pitch, last)), fourth)
    return greater(greater(first, second), greater(third, fourth))


def _attend(
    start: int, stop: int, queries: Span, keys: Span, values: Span, mask: Span, origins: Span, steps: Shape,
    sizes: Shape, scale: float, own_keys: Span, own_values: Span,
    parts: int, out: Span, kept: Span, turned: Span, scores: Span, sums: Span, running: Span,
) -> None:  # fmt: skip
    """An item is one part of a head's queries. ``running`` has the peaks of a block of them, and then the totals."""
    (length, others, heads, size, depth), (lanes, _), has_mask = sizes, vector_sizes(), len(origins) > 0
    blocks = (length + _QUERIES - 1) // _QUERIES
    for item in range(start, stop):
        n, part = item // parts, item % parts
        _gather_rows(_rows(keys, n, 0, others, heads, size), others, heads, size, own_keys)
        _gather_rows(_rows(values, n, 0, others, heads, depth), others, heads, depth, own_values)
        for first in range(part * blocks // parts * _QUERIES, (part + 1) * blocks // parts * _QUERIES, _QUERIES):
            count = min(_QUERIES, length - first)
            pitch = (count + lanes - 1) // lanes * lanes
            _turn(_rows(queries, n, first, length, heads, size), count, size, heads, real(scale), turned, pitch)
            for c in range(0, pitch, lanes):
                store(running, c, _lowest())
                store(running, pitch + c, 0.0)
            for k in range(0, others, _KEYS):
                some = min(_KEYS, others - k)
                if has_mask:
                    _read_mask(mask, origins[n] + first * steps[0] + k * steps[1], steps, some, count, pitch, scores)
                _product(some, pitch, size, own_keys[k * size :], size, 1, turned, has_mask, scores)
                for c in range(0, pitch, lanes):
                    old, total = load(running, c), filled(0, 0.0)
                    peak = _peak(scores[c:], some, pitch, old)
                    for at in range(c, some * pitch, pitch):
                        weight = decay(subtract(load(scores, at), peak))
                        store(scores, at, weight)
                        total = add(total, weight)
                    shrinking = decay(subtract(old, peak))
                    store(running, c, peak)
                    store(running, pitch + c, multiply_add(load(running, pitch + c), shrinking, total))
                    for at in range(c, depth * pitch if k else 0, pitch):
                        store(sums, at, multiply(load(sums, at), shrinking))
                _product(depth, pitch, some, own_values[k * depth :], 1, depth, scores, k > 0, sums)
            for c in range(0, pitch, lanes):
                share = divide(1.0, load(running, pitch + c))
                store_row(kept[n], first, count, c, load(running, c))
                store_row(kept[n], length + first, count, c, share)
                for at in range(c, depth * pitch, pitch):
                    store(sums, at, multiply(load(sums, at), share))
            gemm.transpose(depth, count, sums, pitch, _rows(out, n, first, length, heads, depth), heads * depth)


def _operands(
    queries: Slot, keys: Slot, values: Slot, mask: Slot | None, scale: float, window: Window | None
) -> tuple[object, ...]:
    """What both bodies begin with. The origins are those of each head's part of the mask."""
    (_, length, heads, size), (_, others, _, depth) = queries.shape, values.shape
    origins, steps = [0] if window else [], window.strides[-2:] if window else (0, 0)
    for count, stride in zip(window.shape[:-2], window.strides, strict=False) if window else ():
        origins = [at + i * stride for at in origins for i in range(count)]
    arrays = queries.flat, keys.flat, values.flat, (mask or queries).flat
    own_rows = [Scratch((others * each,), queries.dtype) for each in (size, depth)]
    return *arrays, Table(origins), steps, (length, others, heads, size, depth), scale, *own_rows


def _room(like: Slot, *rows: int) -> list[Scratch]:
    """Arrays with so many rows, and a column for each query of a block."""
    return [Scratch((count * _QUERIES,), like.dtype) for count in rows]


def _lower(
    queries: Slot, keys: Slot, values: Slot, mask: Slot | None, out: Slot, kept: Slot,
    *, scale: float, window: Window | None,
) -> Launch:  # fmt: skip
    (samples, length, heads, size), (_, others, _, depth) = queries.shape, values.shape
    parts = min(-(-_FORWARD_ITEMS // (samples * heads)), -(-length // _QUERIES))
    return Launch(
        _attend,
        *_operands(queries, keys, values, mask, scale, window),
        *(parts, Write(out.flat), Write(kept), *_room(out, size, _KEYS, depth, 2)),
        over=samples * heads * parts,
        cost=200 + length * others * (size + depth + 24) * gemm.flop_cost(out.dtype) / parts,
    )


def _sum_for_keys(out: Span, heads: int, adds: bool, factors: Span, pitch: int, packed: Span, sizes: Shape) -> None:
    """For each key, the sum of the queries' packed rows times its factors."""
    (keys, size, queries), (_, width) = sizes, vector_sizes()
    row, earlier = heads * size, heads * size if adds else NO_ADDEND
    multiply_packed(keys, size, queries, factors, pitch, 1, packed, width, queries * width, out, earlier, out, row)


def _attend_back(
    start: int, stop: int, queries: Span, keys: Span, values: Span, mask: Span, origins: Span, steps: Shape,
    sizes: Shape, scale: float, own_keys: Span, own_values: Span,
    g: Span, results: Span, kept: Span, d_queries: Span, d_keys: Span, d_values: Span,
    turned: Span, turned_g: Span, packed: Span, packed_g: Span, weights: Span, slopes: Span, sums: Span, means: Span,
) -> None:  # fmt: skip
    """An item is one part of the queries. Each part has a row of its own in the gradients of the keys and values."""
    (length, others, heads, size, depth), (lanes, _), has_mask = sizes, vector_sizes(), len(origins) > 0
    blocks, parts = (length + _QUERIES - 1) // _QUERIES, len(d_keys)
    for item in range(start, stop):
        n, part = item // parts, item % parts
        _gather_rows(_rows(keys, n, 0, others, heads, size), others, heads, size, own_keys)
        _gather_rows(_rows(values, n, 0, others, heads, depth), others, heads, depth, own_values)
        begin = part * blocks // parts * _QUERIES
        for first in range(begin, (part + 1) * blocks // parts * _QUERIES, _QUERIES):
            count = min(_QUERIES, length - first)
            pitch = (count + lanes - 1) // lanes * lanes
            own, own_g = _rows(queries, n, first, length, heads, size), _rows(g, n, first, length, heads, depth)
            _turn(own, count, size, heads, real(scale), turned, pitch)
            _turn(own_g, count, depth, heads, 1.0, turned_g, pitch)
            _turn(_rows(results, n, first, length, heads, depth), count, depth, heads, 1.0, sums, pitch)
            gemm.pack(count, size, own, heads * size, 1, packed)
            gemm.pack(count, depth, own_g, heads * depth, 1, packed_g)
            for c in range(0, pitch, lanes):
                mean = filled(0, 0.0)  # of a query's slopes, by its weights
                for at in range(c, depth * pitch, pitch):
                    mean = multiply_add(load(turned_g, at), load(sums, at), mean)
                store(means, c, mean)
            for k in range(0, others, _KEYS):
                some = min(_KEYS, others - k)
                if has_mask:
                    _read_mask(mask, origins[n] + first * steps[0] + k * steps[1], steps, some, count, pitch, weights)
                _product(some, pitch, size, own_keys[k * size :], size, 1, turned, has_mask, weights)
                _product(some, pitch, depth, own_values[k * depth :], depth, 1, turned_g, False, slopes)
                for c in range(0, pitch, lanes):
                    peak, share = load_row(kept[n], first, count, c, 1), load_row(kept[n], length + first, count, c, 1)
                    mean = load(means, c)
                    for at in range(c, some * pitch, pitch):
                        weight = multiply(decay(subtract(load(weights, at), peak)), share)
                        store(weights, at, weight)
                        store(slopes, at, multiply(multiply(subtract(load(slopes, at), mean), weight), real(scale)))
                found = _rows(d_values[part], n, k, others, heads, depth)
                _sum_for_keys(found, heads, first > begin, weights, pitch, packed_g, (some, depth, count))
                found = _rows(d_keys[part], n, k, others, heads, size)
                _sum_for_keys(found, heads, first > begin, slopes, pitch, packed, (some, size, count))
                _product(size, pitch, some, own_keys[k * size :], 1, size, slopes, k > 0, sums)
            gemm.transpose(size, count, sums, pitch, _rows(d_queries, n, first, length, heads, size), heads * size)


def _lower_backward(
    g: Slot, out: Slot, kept: Slot, queries: Slot, keys: Slot, values: Slot, mask: Slot | None,
    d_queries: Slot, d_keys: Slot, d_values: Slot, *, scale: float, window: Window | None,
) -> Iterator[Launch]:  # fmt: skip
    (samples, length, heads, size), (_, others, _, depth) = queries.shape, values.shape
    parts, width = min(-(-_BACKWARD_ITEMS // (samples * heads)), -(-length // _QUERIES)), gemm.panel_width(g.dtype)
    (key_sums, keys_finish), (value_sums, values_finish) = (in_parts(x.flat, parts) for x in (d_keys, d_values))
    panels = [-(-each // width) * width for each in (size, depth)]
    yield Launch(
        _attend_back,
        *_operands(queries, keys, values, mask, scale, window),
        *(g.flat, out.flat, kept, Write(d_queries.flat), Write(key_sums), Write(value_sums)),
        *_room(g, size, depth, *panels, _KEYS, _KEYS, max(size, depth), 1),
        over=samples * heads * parts,
        cost=200 + length * others * (3 * size + 2 * depth + 24) * gemm.flop_cost(g.dtype) / parts,
    )
    yield from (*keys_finish, *values_finish)


@kernel(_lower_backward, grad=NO_GRADIENT, register=False)
def _attention_backward(
    g: Spec, out: Spec, kept: Spec, queries: Spec, keys: Spec, values: Spec, mask: Spec | None = None,
    *, scale: float, window: Window | None,
) -> list[Spec]:  # fmt: skip
    return [queries, keys, values]


def _gradients(
    g0: Array, out0: Array, out1: Array, queries: Array, keys: Array, values: Array, mask: Array | None,
    scale: float, window: Window | None,
) -> list[Array | None]:  # fmt: skip
    masks = [] if mask is None else [mask]
    found = _attention_backward(g0, out0, out1, queries, keys, values, *masks, scale=scale, window=window)
    return [*found, *[None] * len(masks)]


@kernel(_lower, grad=_gradients, register=False)
def attention(
    queries: Spec, keys: Spec, values: Spec, mask: Spec | None = None, *, scale: float, window: Window | None
) -> list[Spec]:
    """For plans alone: it has only a first derivative, and none for the mask, which is read through ``window``.

    The second output has each query's greatest score, and one over its total of weights.
    """
    samples, length, heads, _ = queries.shape
    return [queries.like((samples, length, heads, values.shape[3])), queries.like((samples * heads, 2 * length))]
