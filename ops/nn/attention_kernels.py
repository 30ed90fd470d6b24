"""``softmax(queries @ keys.T * scale + mask) @ values`` as one kernel for the CPU, which never stores the scores.

It takes a block of queries through the keys, a few at a time, and scales its sums down whenever it meets a greater
score. Scores are held with a row for each key, so that vectors run along the queries and no sum crosses their lanes.
The gradient works the weights out again from each query's peak and total.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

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

from .conv.parts import in_parts

_QUERIES, _KEYS = 64, 96  # of a block, whose scores stay in the first-level cache
_LEAST_ITEMS = 8


@Builtin
def _lowest(target: Target) -> Callable[[], float]:
    """The first peak. It is finite, so a score of minus infinity is infinitely far below it."""
    lowest = float(np.finfo(target.real).min)
    return lambda: lowest


@Shared
def _turn(rows: Span, count: int, size: int, factor: float, out: Span, pitch: int) -> None:
    """Transpose and scale some rows. Zeros fill up the last vector."""
    lanes, _ = vector_sizes()
    for i in range(size if count < pitch else 0):
        store(out, (i + 1) * pitch - lanes, 0.0)
    gemm.transpose(count, size, rows, size, out, pitch)
    for at in range(0, size * pitch if factor != 1 else 0, lanes):
        store(out, at, multiply(load(out, at), factor))


@Shared
def _score(
    keys: Span, some: int, size: int, queries: Span, count: int, pitch: int, mask: Span, steps: Shape, scores: Span,
) -> None:  # fmt: skip
    """``steps`` are the mask's from query to query and from key to key, and are negative if there is none."""
    (lanes, width), earlier = vector_sizes(), NO_ADDEND if steps[0] < 0 else pitch
    if steps[0] > 0 and steps[1] > 0:
        for i in range(some if count < pitch else 0):
            store(scores, (i + 1) * pitch - lanes, 0.0)
        gemm.transpose(count, some, mask, steps[0], scores, pitch)
    elif steps[0] >= 0:
        for i in range(some):
            for c in range(0, pitch, lanes):
                if steps[0]:
                    store(scores, i * pitch + c, load_row(mask, 0, count, c, 1))
                else:
                    store(scores, i * pitch + c, mask[i * steps[1]])
    multiply_packed(some, pitch, size, keys, size, 1, queries, pitch, width, scores, earlier, scores, pitch)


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
    sizes: Shape, scale: float, out: Span, kept: Span, turned: Span, scores: Span, sums: Span, running: Span,
) -> None:  # fmt: skip
    """An item is a block of queries. ``running`` has their peaks and then their totals, as ``kept`` has for all."""
    (length, others, size, depth), (lanes, width) = sizes, vector_sizes()
    blocks = (length + _QUERIES - 1) // _QUERIES
    for item in range(start, stop):
        n, first = item // blocks, item % blocks * _QUERIES
        count = min(_QUERIES, length - first)
        pitch = (count + lanes - 1) // lanes * lanes
        _turn(queries[n][first * size :], count, size, real(scale), turned, pitch)
        for c in range(0, pitch, lanes):
            store(running, c, _lowest())
            store(running, pitch + c, 0.0)
        for k in range(0, others, _KEYS):
            some, own_mask = min(_KEYS, others - k), _mask_from(mask, origins, steps, n, first, k)
            _score(keys[n][k * size :], some, size, turned, count, pitch, own_mask, steps, scores)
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
            earlier = pitch if k else NO_ADDEND
            own_values = values[n][k * depth :]
            multiply_packed(depth, pitch, some, own_values, 1, depth, scores, pitch, width, sums, earlier, sums, pitch)
        for c in range(0, pitch, lanes):
            share = divide(1.0, load(running, pitch + c))
            store_row(kept[n], first, count, c, load(running, c))
            store_row(kept[n], length + first, count, c, share)
            for at in range(c, depth * pitch, pitch):
                store(sums, at, multiply(load(sums, at), share))
        gemm.transpose(depth, count, sums, pitch, out[n][first * depth :], depth)


def _mask_from(mask: Span, origins: Span, steps: Shape, n: int, query: int, key: int) -> Span:
    return mask[0 if steps[0] < 0 else origins[n] + query * steps[0] + key * steps[1] :]


def _by_item(array: Slot, batch: int) -> Slot:
    return array.reshape(batch, array.size // batch)


def _operands(queries: Slot, keys: Slot, values: Slot, mask: Slot | None, window: Window | None) -> tuple[Any, ...]:
    """What both bodies begin with, up to their sizes."""
    *leading, length, size = queries.shape
    arrays = [_by_item(x, math.prod(leading)) for x in (queries, keys, values)]
    sizes = length, keys.shape[-2], size, values.shape[-1]
    if mask is None or window is None:
        return *arrays, queries.flat, Table([]), (-1, -1), sizes
    origins = [0]
    for count, stride in zip(window.shape[:-2], window.strides, strict=False):
        origins = [at + i * stride for at in origins for i in range(count)]
    return *arrays, mask.flat, Table(origins), window.strides[-2:], sizes


def _room(like: Slot, *rows: int) -> list[Scratch]:
    """Arrays with so many rows, and a column for each query of a block."""
    return [Scratch((count * _QUERIES,), like.dtype) for count in rows]


def _lower(
    queries: Slot, keys: Slot, values: Slot, mask: Slot | None, out: Slot, kept: Slot,
    *, scale: float, window: Window | None,
) -> Launch:  # fmt: skip
    operands, batch = _operands(queries, keys, values, mask, window), kept.shape[0]
    length, others, size, depth = operands[-1]
    return Launch(
        _attend,
        *(*operands, scale, Write(_by_item(out, batch)), Write(kept), *_room(out, size, _KEYS, depth, 2)),
        over=batch * -(-length // _QUERIES),
        cost=200 + _QUERIES * others * (size + depth + 24) * gemm.flop_cost(out.dtype),
    )


def _attend_back(
    start: int, stop: int, queries: Span, keys: Span, values: Span, mask: Span, origins: Span, steps: Shape,
    sizes: Shape, scale: float, heads: Span, results: Span, kept: Span, d_queries: Span, d_keys: Span, d_values: Span,
    turned: Span, turned_heads: Span, packed: Span, packed_heads: Span, weights: Span, slopes: Span, sums: Span,
    pulls: Span,
) -> None:  # fmt: skip
    """An item is one part of the queries. Each part has a row of its own in the gradients of the keys and values."""
    (length, others, size, depth), (lanes, width), parts = sizes, vector_sizes(), len(d_keys)
    blocks = (length + _QUERIES - 1) // _QUERIES
    for item in range(start, stop):
        n, part = item // parts, item % parts
        begin = part * blocks // parts * _QUERIES
        for first in range(begin, (part + 1) * blocks // parts * _QUERIES, _QUERIES):
            count, own_heads = min(_QUERIES, length - first), heads[n][first * depth :]
            pitch = (count + lanes - 1) // lanes * lanes
            _turn(queries[n][first * size :], count, size, real(scale), turned, pitch)
            _turn(own_heads, count, depth, 1.0, turned_heads, pitch)
            _turn(results[n][first * depth :], count, depth, 1.0, sums, pitch)
            gemm.pack(count, size, queries[n][first * size :], size, 1, packed)
            gemm.pack(count, depth, own_heads, depth, 1, packed_heads)
            for c in range(0, pitch, lanes):
                pull = filled(0, 0.0)  # the mean of a query's slopes, by its weights
                for at in range(c, depth * pitch, pitch):
                    pull = multiply_add(load(turned_heads, at), load(sums, at), pull)
                store(pulls, c, pull)
            for k in range(0, others, _KEYS):
                some, own_keys = min(_KEYS, others - k), keys[n][k * size :]
                own_mask, own_values = _mask_from(mask, origins, steps, n, first, k), values[n][k * depth :]
                _score(own_keys, some, size, turned, count, pitch, own_mask, steps, weights)
                multiply_packed(
                    some, pitch, depth, own_values, depth, 1, turned_heads, pitch, width, slopes, NO_ADDEND, slopes, pitch
                )  # fmt: skip
                for c in range(0, pitch, lanes):
                    peak, share = load_row(kept[n], first, count, c, 1), load_row(kept[n], length + first, count, c, 1)
                    pull = load(pulls, c)
                    for at in range(c, some * pitch, pitch):
                        weight = multiply(decay(subtract(load(weights, at), peak)), share)
                        store(weights, at, weight)
                        store(slopes, at, multiply(multiply(subtract(load(slopes, at), pull), weight), real(scale)))
                _gather(
                    d_values[part][(n * others + k) * depth :],
                    first > begin,
                    weights,
                    pitch,
                    packed_heads,
                    (some, depth, count),
                )
                _gather(
                    d_keys[part][(n * others + k) * size :], first > begin, slopes, pitch, packed, (some, size, count)
                )
                earlier = pitch if k else NO_ADDEND
                multiply_packed(size, pitch, some, own_keys, 1, size, slopes, pitch, width, sums, earlier, sums, pitch)
            gemm.transpose(size, count, sums, pitch, d_queries[n][first * size :], size)


def _gather(out: Span, adds: bool, factors: Span, pitch: int, packed: Span, sizes: Shape) -> None:
    """For each key, the sum of the queries' packed rows times its factors."""
    (keys, size, queries), (_, width) = sizes, vector_sizes()
    earlier = size if adds else NO_ADDEND
    multiply_packed(keys, size, queries, factors, pitch, 1, packed, width, queries * width, out, earlier, out, size)


def _lower_backward(
    g: Slot, out: Slot, kept: Slot, queries: Slot, keys: Slot, values: Slot, mask: Slot | None,
    d_queries: Slot, d_keys: Slot, d_values: Slot, *, scale: float, window: Window | None,
) -> Iterator[Launch]:  # fmt: skip
    operands, batch = _operands(queries, keys, values, mask, window), kept.shape[0]
    (length, others, size, depth), width = operands[-1], gemm.panel_width(g.dtype)
    parts = min(-(-_LEAST_ITEMS // batch), -(-length // _QUERIES))
    (key_sums, keys_finish), (value_sums, values_finish) = in_parts(d_keys, parts), in_parts(d_values, parts)
    panels = [-(-each // width) * width for each in (size, depth)]
    yield Launch(
        _attend_back,
        *(*operands, scale, _by_item(g, batch), _by_item(out, batch), kept),
        *(Write(_by_item(d_queries, batch)), Write(key_sums), Write(value_sums)),
        *_room(g, size, depth, *panels, _KEYS, _KEYS, max(size, depth), 1),
        over=batch * parts,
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
    *leading, length, _ = queries.shape
    return [queries.like((*leading, length, values.shape[-1])), queries.like((math.prod(leading), 2 * length))]
