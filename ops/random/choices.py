"""Random integers, positions and orders."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.engine.launch import Fault, Launch, Number, Slot, Update, Write, as_word
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops, store
from gradloom.ops.core.batching import as_larger_draw
from gradloom.ops.core.spec import as_shape
from gradloom.ops.families import composite, indexed, kernel
from gradloom.ops.indexing.cuda_sorting import sort_launches
from gradloom.ops.indexing.selection import gathered, taken
from gradloom.ops.math.cuda_scans import running_sum_launches
from gradloom.ops.shape.creation import requested_spec
from gradloom.ops.shape.movement import reshaped

from .keys import random_key, uniform_at
from .laws import integer_at

_LAST_LOT = (1 << 63) - 1


def _integer_element(i: int, key: int, first: int, last: int) -> Any:
    return np.int64(np.uint64(first) + integer_at(key, i, np.uint64(last) - np.uint64(first)))


@indexed(_integer_element, cost=5, grad=NO_GRADIENT, batch=as_larger_draw)
def _integers(key: int, first: int, last: int, *, spec: Spec) -> Spec:
    return spec.like((spec.size,))


def _sample_randint(draw: Draw) -> Call:
    shape, low = draw.shape() if draw.purpose == "empty" else (draw.size(), 500), int(draw.number(-9, 9))
    return Call(low, low + draw.integer(1, 20), shape=shape, dtype=draw.dtype.name)


@composite(dtypes=(*dtypes.INTEGERS[3::-1], *dtypes.INTEGERS[4:]), sample=_sample_randint, draws=True)
def random_randint(
    low: int, high: int, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Integers drawn evenly from ``[low, high)``, int32 by default."""
    spec = requested_spec(shape, ctx, "int32" if dtype is None and out is None else dtype, out)
    if spec.dtype not in dtypes.INTEGERS:
        raise TypeError(f"dtype {spec.dtype} is not supported; it takes {dtypes.names(dtypes.INTEGERS)}")
    if not low < high:
        raise ValueError(f"low {low} must be less than high {high}")
    first, last = (as_word(dtypes.whole_number(end, spec.dtype)) for end in (low, high - 1))
    result = reshaped(_integers(random_key(), first, last, spec=spec), spec.shape)
    return result if out is None else store(result, out)


def _accumulate_weights(start: int, stop: int, weights: Any, totals: Any, fault: Any) -> None:
    for row in range(start, stop):
        total = 0.0
        for k in range(weights.shape[1]):
            if weights[row, k] < 0:
                fault[0], fault[1] = 1, weights[row, k]
            total += weights[row, k]
            totals[row, k] = total
        if not 0 < total < np.inf:
            fault[0], fault[1] = 1, total


def _check_weights(start: int, stop: int, weights: Span, totals: Span, fault: Span) -> None:
    row, k = divided_by(start, weights.shape[1])
    if weights[row, k] < 0:
        fault[0], fault[1] = 1, weights[row, k]
    elif k + 1 == weights.shape[1] and not 0 < totals[row, k] < np.inf:
        fault[0], fault[1] = 1, totals[row, k]


def _search_totals(start: int, stop: int, weights: Span, totals: Any, out: Any, key: int) -> None:
    """The first position whose running total reaches a point in ``(0, total]``."""
    draws = len(out) // len(totals)
    for i in range(start, stop):
        row, low, high = i // draws, 0, totals.shape[1] - 1
        point = (1.0 - uniform_at(key, i)) * totals[row, high]
        while low < high:
            middle = (low + high) // 2
            if totals[row, middle] < point:
                low = middle + 1
            else:
                high = middle
        # A GPU's totals are each rounded in their own way, so one may rise by a last bit where the weight is zero.
        while low > 0 and weights[row, low] == 0:
            low -= 1
        out[i] = low


def _lower_choose(key: Number, weights: Slot, out: Slot, *, draws: int) -> Iterator[Launch]:
    (rows, count), totals = weights.shape, weights.temporary(*weights.shape, dtype=dtypes.FLOAT64)
    complaint = "probabilities must not be negative and must have a positive, finite sum, but one or a sum is {}"
    fault, cost = Fault(BadValue, complaint, "sample_multinomial"), 5 + 3 * count.bit_length()
    if out.on_gpu:
        yield from running_sum_launches(weights.reshape(rows, count, 1), totals.reshape(rows, count, 1))
        yield Launch(_check_weights, weights, Update(totals), fault, over=weights.size, cost=1, real=totals.dtype)
    else:
        yield Launch(_accumulate_weights, weights, Write(totals), fault, over=rows, cost=count, real=totals.dtype)
    yield Launch(_search_totals, weights, totals, Write(out.flat), key, over=out.size, cost=cost, real=totals.dtype)


@kernel(
    _lower_choose,
    grad=NO_GRADIENT,
    batch=lambda call: call.again(call.inputs[0], call.merged(1)) if call.mapped[0] else None,
)
def _choose(key: int, weights: Spec, *, draws: int) -> Spec:
    return weights.like((weights.shape[0], draws, 1), dtypes.INT64)


def _sample_multinomial(draw: Draw) -> Call:
    weights = draw.array((*draw.shape(0, 1), draw.size(6)), 0.5, 2)
    shape = draw.choice(None, 3, (2, 2)) if draw.purpose != "values" else draw.choice(None, 600, (2, 300))
    return Call(weights / weights.sum(-1, keepdims=True), shape, draw.flag(), draw.choice("int32", "float32", "uint8"))


@composite(sample=_sample_multinomial, outputs=lambda get_prob: 2 if get_prob else 1, draws=True)
def sample_multinomial(data: Array, shape: Any = None, get_prob: bool = False, dtype: Any = "int32") -> Any:
    """Positions in the last axis, drawn in proportion to its elements, in ``shape`` for each row.

    With ``get_prob`` it also gives the logarithms of the chosen elements, which are differentiable.
    """
    if not data.ndim or not data.shape[-1]:
        raise ValueError(f"there is nothing to choose from in shape {data.shape}")
    count, sizes, dtype = (
        data.shape[-1],
        () if shape is None else as_shape(shape),
        dtypes.as_dtype(dtype, np.dtype("int32")),
    )
    if count - 1 > (2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max):
        raise ValueError(f"{dtype} cannot hold all of {count} positions; pass dtype='int64'")
    rows, result_shape = data.size // count, data.shape[:-1] + sizes or (1,)
    chosen = _choose(random_key(), reshaped(data, (rows, count)), draws=int(np.prod(sizes)))
    found = reshaped(ops.cast(chosen, dtype), result_shape)
    if not get_prob:
        return found
    return [found, reshaped(ops.log(gathered(reshaped(data, (rows, count, 1)), chosen)), result_shape)]


def _permute(start: int, stop: int, out: Any, key: int) -> None:
    """Fisher and Yates's shuffle, from the inside out. It is one item."""
    for i in range(len(out)):
        j = np.int64(integer_at(key, i, np.uint64(i)))
        out[i] = out[j]
        out[j] = i


def _draw_lots(start: int, stop: int, out: Span, key: int) -> None:
    out[start] = np.int64(integer_at(key, start, np.uint64(_LAST_LOT)))


def _permute_on_gpu(key: Number, out: Slot, *, spec: Spec) -> Iterator[Launch]:
    """The order of random numbers, which are too long to tie."""
    lots, ordered = (out.temporary(1, out.size) for _ in range(2))
    yield Launch(_draw_lots, Write(lots.flat), key, over=out.size, cost=1)
    yield from sort_launches(lots, ordered, out.reshape(1, out.size), True)


@kernel(
    lambda key, out, spec: Launch(_permute, Write(out), key, over=1, cost=10 * out.size),
    cuda=_permute_on_gpu,
    grad=NO_GRADIENT,
)
def _permutation(key: int, *, spec: Spec) -> Spec:
    return spec


@composite(dtypes=dtypes.ALL, sample=lambda draw: Call(draw.array(draw.shape())), draws=True)
def shuffle(data: Array) -> Array:
    """The array with its first axis in a random order."""
    if not data.ndim:
        raise ValueError("an array with no axes cannot be shuffled")
    return taken(data, _permutation(random_key(), spec=data.spec.like(data.shape[:1], dtypes.INT64)), 0)
