"""Matrix products."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine import settings
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import LONGEST_CHUNK, Launch, Shape, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.ops.codegen.cuda_product import blas_launches
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import copy_launch, fill_launch
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import Batched, over_rows
from gradloom.ops.core.spec import as_int, broadcast_shapes
from gradloom.ops.core.window import Window
from gradloom.ops.families import composite, indexed, kernel
from gradloom.ops.shape.movement import axis_moved, broadcast, reshaped

from .few_rows import few_rows_product, has_few_rows
from .row_products import row_products


def _block_at(item: int, piece: int, sizes: Shape, block: Shape) -> tuple[int, int, int, int]:
    rows, columns, height, width = sizes[0], sizes[1], block[0], block[1]
    down, across = (rows + height - 1) // height, (columns + width - 1) // width
    n, i, j = item // (down * across), item // across % down * height, item % across * width
    return (n * rows + i) * columns + j, min(height, rows - i), columns, min(width, columns - j)


def _multiply_blocks(
    start: int,
    stop: int,
    a: Any,
    b: Any,
    bias: Any,
    c: Any,
    space: Any,
    sizes: Shape,
    strides: Shape,
    block: Shape,
    bias_row: int,
) -> None:
    """An item is a block of one product, or of its sum over one part of the depth."""
    batch, (rows, columns, depth) = len(a), sizes
    a_row, a_step, b_step, b_column = strides
    height, width, span = block
    down, across = (rows + height - 1) // height, (columns + width - 1) // width
    for item in range(start, stop):
        product, i, j = item // (down * across), item // across % down * height, item % across * width
        part, n = product // batch, product % batch
        k = part * span
        gemm.multiply(
            min(height, rows - i), min(width, columns - j), min(span, depth - k),
            a[n][i * a_row + k * a_step :], a_row, a_step,
            b[n][k * b_step + j * b_column :], b_step, b_column,
            bias[j if bias_row == 0 else 0 :], bias_row if part == 0 else gemm.NO_ADDEND,
            c[product][i * columns + j :], columns,
            space,
        )  # fmt: skip


def _block(batch: int, rows: int, columns: int, depth: int, out: Slot, transpose_a: bool, transpose_b: bool) -> Shape:
    """Halve the work until there are enough pieces. Each piece packs its own operands, so more is not better."""
    total = batch * max(rows, 2 * gemm.ROWS) * columns * depth * gemm.flop_cost(out.dtype)
    wanted = max(min(math.sqrt(total / 12_000), 64), total / LONGEST_CHUNK * 2)
    panel, pieces, down, across, parts = gemm.panel_width(out.dtype), batch, 1, 1, 1
    is_streamed = rows <= 2 * gemm.ROWS and not transpose_b  # B is read once, and best in whole rows
    while 2 * pieces <= wanted:
        height, width, span = rows / down, columns / across, depth / parts
        if span >= 8 * max(height, width, 32) or (is_streamed and span >= 256):
            parts *= 2
        elif width >= 1.5 * panel and ((1 if transpose_a else 2) * width >= height or height < 96):
            across *= 2
        elif height >= 48:
            down *= 2
        else:
            break
        pieces *= 2
    # The parts of the depth decide the rounding, so they follow from the sizes. The other cuts can suit the threads.
    while pieces >= 2 * max(2 * settings.num_threads(), total / LONGEST_CHUNK * 2) and max(down, across) > 1:
        if down > 1 and (across == 1 or columns / across * (1 if transpose_a else 2) >= rows / down):
            down //= 2
        else:
            across //= 2
        pieces //= 2
    return -(-rows // (down * gemm.ROWS)) * gemm.ROWS, -(-columns // (across * panel)) * panel, -(-depth // parts)


def dense_span(rows: int, depth: int, out: Slot) -> int:
    """The terms that a dense layer sums apart from the others, on the CPU."""
    columns = out.shape[1]
    return depth if has_few_rows(rows, columns, out.dtype) else _block(1, rows, columns, depth, out, False, True)[2]


def _as_matrices(a: Shape, b: Shape, out: Shape) -> tuple[Shape, Shape, Shape]:
    """The shapes of a product, with a vector as a row on the left and as a column on the right."""
    row, column = (1,) * (len(a) == 1), (1,) * (len(b) == 1)
    return row + a, b + column, row + out + column


def _lower_product(
    a: Slot, b: Slot, bias: Slot | None, out: Slot, *, transpose_a: bool, transpose_b: bool
) -> Iterator[Launch]:
    if min(a.ndim, b.ndim) == 1:
        left, right, result = _as_matrices(a.shape, b.shape, out.shape)
        a, b, out = a.reshape(*left), b.reshape(*right), out.reshape(*result)
    *_, rows, columns = out.shape
    batch, depth = math.prod(out.shape[:-2]), a.shape[-2 if transpose_a else -1]
    if not depth:
        whole = Window.over(out, out.shape)
        yield fill_launch(out) if bias is None else copy_launch(out.shape, Window.over(bias, out.shape), whole)
        return
    if out.on_gpu:
        yield from blas_launches(a, b, bias, out, transpose_a, transpose_b)
        return
    if columns == 1 and (rows == 1 or not transpose_a):
        yield from row_products(a.reshape(batch, rows, depth), b.reshape(batch, depth), bias, out)
        return
    if rows == 1 and transpose_b:
        yield from row_products(b.reshape(batch, columns, depth), a.reshape(batch, depth), bias, out)
        return
    if transpose_b and not transpose_a and has_few_rows(rows, columns, out.dtype):
        launch, step = few_rows_product(a.reshape(batch, rows, depth), b.reshape(batch, columns, depth), bias, out, 4)
        launch.covers = _block_at, 1, (rows, columns), (rows, step, depth)
        yield launch
        return
    if columns == 1 and bias is None:  # the same elements as a row, whose sums run along vectors
        a, b, rows, columns, transpose_a, transpose_b = b, a, 1, rows, False, False
    strides = (
        *((1, rows) if transpose_a else (depth, 1)),
        *((1, depth) if transpose_b and columns > 1 else (columns, 1)),
    )
    height, width, span = block = _block(batch, rows, columns, depth, out, transpose_a, transpose_b)
    parts = -(-depth // span)
    c = out.reshape(1, batch, rows, columns) if parts == 1 else out.temporary(parts, batch, rows, columns)
    arrays = (
        a.reshape(batch, rows * depth),
        b.reshape(batch, depth * columns),
        (bias or b).flat,
        Write(c.reshape(parts * batch, rows * columns)),
    )
    items = parts * batch * -(-rows // height) * -(-columns // width)
    work = max(min(height, rows), 2 * gemm.ROWS) * max(min(width, columns), 16) * span
    launch = Launch(
        _multiply_blocks,
        *(*arrays, gemm.workspace(out.dtype), (rows, columns, depth), strides, block, 0 if bias else gemm.NO_ADDEND),
        over=items,
        cost=50 + work * gemm.flop_cost(out.dtype),
    )
    launch.covers = _block_at, 1, (rows, columns), block
    yield launch
    if parts > 1:
        yield from ops._sum.reduce(Formula.identity(c.dtype), c.shape, [Window.over(c, c.shape)], (0,), out)


def _left_gradient(g: Array, a_spec: Spec, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    if a_spec.ndim == 1:
        return g * b if b.ndim == 1 else product(g, b) if transpose_b else product(b, g)
    if b.ndim == 1:
        return _outer(b, g) if transpose_a else _outer(g, b)
    return product(b, g, transpose_b, True) if transpose_a else product(g, b, False, not transpose_b)


def _right_gradient(g: Array, a: Array, b_spec: Spec, transpose_a: bool, transpose_b: bool) -> Array:
    if b_spec.ndim == 1:
        return g * a if a.ndim == 1 else product(a, g) if transpose_a else product(g, a)
    if a.ndim == 1:
        return _outer(g, a) if transpose_b else _outer(a, g)
    return product(g, a, True, transpose_a) if transpose_b else product(a, g, not transpose_a, False)


def _outer(column: Array, row: Array) -> Array:
    return reshaped(column, (column.size, 1)) * row


def _batch_product(call: Batched) -> Array:
    """Where one factor is the same for all items, the other's make one larger matrix."""
    (a, b, *bias), (left, right) = call.inputs, (call.shape(0), call.shape(1))
    transpose_a, transpose_b = call.attributes["transpose_a"], call.attributes["transpose_b"]
    if bias and any(call.mapped[1:]):
        result = _batch_product(call._replace(inputs=(a, b), mapped=call.mapped[:2]))
        shape = call.plan.outputs[0].shape
        return reshaped(result, (call.size, *shape)) + (call.aligned(2, len(shape)) if call.mapped[2] else bias[0])
    if call.mapped[0] and not call.mapped[1] and len(right) <= 2:
        rows = axis_moved(a, 2, 1) if transpose_a else a
        return product(reshaped(rows, (math.prod(rows.shape[:-1]), rows.shape[-1])), b, False, transpose_b, *bias)
    if call.mapped[1] and not call.mapped[0] and len(right) == 1:
        return product(b, a, False, len(left) == 2 and not transpose_a)
    if len(left) == len(right) == 1:
        return ops._sum(call.whole(0) * call.whole(1), axes=(1,), shape=(call.size,))
    left, right, _ = _as_matrices(left, right, ())
    a, b = call.whole(0, (call.size, *left)), call.whole(1, (call.size, *right))
    return product(a, b, transpose_a, transpose_b, *bias)


@kernel(_lower_product, grad=(_left_gradient, _right_gradient, lambda g: g), batch=_batch_product)
def _product(a: Spec, b: Spec, bias: Spec | None = None, *, transpose_a: bool, transpose_b: bool) -> Spec:
    """Either may be a vector, which is not transposed, if the other has two axes at most."""
    if not (a.ndim and b.ndim) or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not matrices with the same leading axes")
    *rows, depth = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    other_depth, *columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    if depth != other_depth:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied: {depth} is not {other_depth}")
    if bias is not None and bias.shape != tuple(columns):
        raise ValueError(f"bias must have shape {tuple(columns)}, not {bias.shape}")
    return a.like((*a.shape[:-2], *rows, *columns))


_product.takes_epilogue = True


def product(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False, bias: Array | None = None) -> Any:
    """The products of the matrices in two arrays' last two axes, plus a bias for each column."""
    inputs = (a, b) if bias is None else (a, b, bias)
    return _product(*inputs, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b))


def _row_times_column(n: int, i: int, j: int, a: Span, b: Span) -> int:
    """``b`` is transposed. Sums wrap round, so their signs do not matter."""
    total = np.int64(0)
    for k in range(a.shape[2]):
        total += np.int64(a[n, i, k]) * np.int64(b[n, j, k])
    return total  # type: ignore[return-value]


@indexed(
    _row_times_column,
    cost=lambda a, b: 2 + 0.2 * a.shape[2],
    grad=NO_GRADIENT,
    dtypes=(dtypes.INT64,),
    batch=over_rows(),
)
def _whole_product(a: Spec, b: Spec) -> Spec:
    """For batches of integer matrices, each product with the second one transposed."""
    assert a.shape[::2] == b.shape[::2]
    return a.like((*a.shape[:2], b.shape[1]))


def _sample_dot(draw: Draw) -> Call:
    left, depth, right, flips = draw.shape(0, 2), (draw.length(),), draw.shape(0, 2), (draw.flag(), draw.flag())
    return Call(
        draw.array(depth + left if flips[0] else left + depth),
        draw.array(right + depth if flips[1] else depth + right),
        *flips,
    )


@composite(sample=_sample_dot)
def dot(
    lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False, forward_stype: str | None = None
) -> Array:
    """The sum of products over the last axis of ``lhs`` and the first of ``rhs``. Transposing takes the other end."""
    left, depth = (lhs.shape[1:], lhs.shape[:1]) if transpose_a else (lhs.shape[:-1], lhs.shape[-1:])
    right, other = (rhs.shape[:-1], rhs.shape[-1:]) if transpose_b else (rhs.shape[1:], rhs.shape[:1])
    if depth != other or not depth:
        raise ValueError(f"shapes {lhs.shape} and {rhs.shape} cannot be multiplied: {depth} is not {other}")
    a = reshaped(lhs, (math.prod(left), *depth)[:: -1 if transpose_a else 1])
    b = reshaped(rhs, (*depth, math.prod(right))[:: -1 if transpose_b else 1])
    result = reshaped(product(a, b, transpose_a, transpose_b), left + right or (1,))
    return result if forward_stype in (None, "default") else result.tostype(forward_stype)


def _sample_batch_dot(draw: Draw) -> Call:
    batch, (rows, depth, columns) = draw.shape(1, 2)[:1] * draw.integer(1, 2), (draw.length() for _ in range(3))
    batch, flips = tuple(min(size, 3) for size in batch), (draw.flag(), draw.flag())
    shapes = (rows, depth)[:: -1 if flips[0] else 1], (depth, columns)[:: -1 if flips[1] else 1]
    return Call(*(draw.array(batch + shape) for shape in shapes), *flips)


@composite(sample=_sample_batch_dot)
def batch_dot(
    lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False, forward_stype: str | None = None
) -> Array:
    """The product of each pair of matrices in the last two axes. The leading axes are the same in both."""
    if lhs.ndim < 3:
        raise ValueError(f"shapes {lhs.shape} and {rhs.shape} are not batches of matrices")
    result = product(lhs, rhs, transpose_a, transpose_b)
    return result if forward_stype in (None, "default") else result.tostype(forward_stype)


def _sample_matmul(draw: Draw) -> Call:
    batch, depth = (draw.size(2), draw.size(2)), draw.length()
    left = draw.choice((depth,), (draw.size(), depth), (*draw.broadcastable(batch), draw.size(), depth))
    right = draw.choice((depth,), (depth, draw.size()), (*draw.broadcastable(batch), depth, draw.size()))
    return Call(draw.array(left), draw.array(right))


@composite(sample=_sample_matmul)
def matmul(lhs: Array, rhs: Array) -> Array:
    """``lhs @ rhs``, by NumPy's rules, except that two vectors give shape ``(1,)``."""
    if rhs.ndim <= 2:
        return dot(lhs, rhs)
    left = reshaped(lhs, (1, lhs.size)) if lhs.ndim == 1 else lhs
    batch = broadcast_shapes(left.shape[:-2], rhs.shape[:-2])
    result = product(broadcast(left, batch + left.shape[-2:]), broadcast(rhs, batch + rhs.shape[-2:]))
    return reshaped(result, batch + rhs.shape[-1:]) if lhs.ndim == 1 else result


def _dense_shapes(data: Shape, num_hidden: int, flatten: bool) -> dict[str, Shape]:
    return {"weight": (num_hidden, math.prod(data[1:] if flatten else data[-1:])), "bias": (num_hidden,)}


def _sample_dense(draw: Draw) -> Call:
    shape, units, flatten, no_bias = draw.shape(2, 3), max(draw.length(), 1), draw.flag(), draw.flag()
    parameters = [draw.array(each) for each in _dense_shapes(shape, units, flatten).values()]
    return Call(draw.array(shape), *parameters[: 2 - no_bias], num_hidden=units, no_bias=no_bias, flatten=flatten)


@composite(sample=_sample_dense, uses={"bias": lambda no_bias: not no_bias}, parameters=_dense_shapes)
def FullyConnected(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> Array:
    """``data @ weight.T + bias``. The inputs are all axes but the first, or without ``flatten`` the last alone."""
    leading = data.shape[:1] if flatten else data.shape[:-1]
    units = math.prod(weight.shape[:1]) if num_hidden is None else as_int(num_hidden, "num_hidden")
    expected = _dense_shapes(data.shape, units, flatten)["weight"]
    if weight.shape != expected:
        raise ValueError(f"weight must have shape {expected} for data of shape {data.shape}, not {weight.shape}")
    if bias is None and not no_bias:
        raise ValueError("bias is missing; pass it, or no_bias=True")
    if bias is not None and bias.shape == (units, 1):  # as a row-sparse one is
        bias = reshaped(bias, (units,))
    rows = reshaped(data, (math.prod(leading), expected[1]))
    return reshaped(product(rows, weight, False, True, None if no_bias else bias), (*leading, units))
