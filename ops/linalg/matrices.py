"""Products, diagonals and triangles of the matrices in an array's last two axes, and solving with triangles."""

import functools
import math
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_axis, as_int
from gradloom.ops.families import composite, indexed, kernel
from gradloom.ops.indexing.selection import scattered, taken
from gradloom.ops.shape.movement import Window, axis_moved, divided, embedded, extracted, reshaped
from gradloom.ops.shape.shaping import check_count

from .products import product

PRECISE = (dtypes.FLOAT32, dtypes.FLOAT64)
_LARGEST_SUBSTITUTION = 96  # on a GPU larger systems are halved, which turns most of the work into matrix products
_ROWS_AT_ONCE = 2 * gemm.ROWS


def order_of(a: Array | Spec) -> int:
    """The size of square matrices."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the last two axes of shape {a.shape} are not square matrices")
    return a.shape[-1]


def transposed(a: Array) -> Any:
    """Each matrix transposed."""
    return axis_moved(a, a.ndim - 1, a.ndim - 2)


def _stacked(a: Array) -> Any:
    return reshaped(a, (math.prod(a.shape[:-2]), *a.shape[-2:]))


def _scaled(data: Array, factor: float) -> Any:
    """As in BLAS, a factor of 0 lets no NaN through."""
    return data if factor == 1 else data * factor if factor != 0 else ops._keep(data, 0)


@indexed(
    lambda n, i, j, a, lower, gap: a[n, i, j] if (i - j if lower else j - i) >= gap else 0.0,
    cost=0.3,
    grad=lambda g, lower, gap: _triangle(g, lower=lower, gap=gap),
    batch=over_rows(),
)
def _triangle(a: Spec, *, lower: bool, gap: int) -> Spec:
    return a


def triangle(a: Array, lower: bool = True, diagonal: bool = True) -> Any:
    """Square matrices with zeros outside one triangle."""
    order_of(a)
    return reshaped(_triangle(_stacked(a), lower=bool(lower), gap=int(not diagonal)), a.shape)


def _sample_gemm(draw: Draw, has_addend: bool) -> Call:
    batch, (rows, depth, columns) = draw.shape(1, 3)[:-1], (draw.size(), draw.length(), draw.size())
    flips, axis = (draw.flag(), draw.flag()), draw.choice(-2, draw.integer(0, len(batch)))
    place = axis % (len(batch) + 2)
    matrices = (rows, depth)[:: -1 if flips[0] else 1], (depth, columns)[:: -1 if flips[1] else 1], (rows, columns)
    arrays = [draw.array((*batch[:place], m, *batch[place:], n)) for m, n in matrices[: 2 + has_addend]]
    return Call(*arrays, *flips, *(draw.choice(1.0, draw.number(), 0.0) for _ in arrays[1:]), axis=axis)


@composite(sample=lambda draw: _sample_gemm(draw, False))
def linalg_gemm2(
    A: Array, B: Array, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2
) -> Array:
    """``alpha * A @ B``, with either transposed. Rows run along ``axis`` and columns along the last axis."""
    rows, usual = as_axis(axis, A.ndim), A.ndim - 2
    if rows > usual or A.ndim != B.ndim:
        raise ValueError(f"shapes {A.shape} and {B.shape} are not matrices with their rows along axis {axis}")
    result = product(axis_moved(A, rows, usual), axis_moved(B, rows, usual), transpose_a, transpose_b)
    return axis_moved(_scaled(result, alpha), usual, rows)


@composite(sample=lambda draw: _sample_gemm(draw, True))
def linalg_gemm(
    A: Array,
    B: Array,
    C: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Array:
    """``alpha * A @ B + beta * C``, with ``A`` or ``B`` transposed. Rows run along ``axis``."""
    result = linalg_gemm2(A, B, transpose_a, transpose_b, alpha, axis)
    if C.shape != result.shape:
        raise ValueError(f"C must have the product's shape, {result.shape}, not {C.shape}")
    return result + _scaled(C, beta)


@composite(sample=lambda draw: Call(draw.array(draw.shape(2, 4)), draw.flag(), draw.choice(1.0, draw.number())))
def linalg_syrk(A: Array, transpose: bool = False, alpha: float = 1.0) -> Array:
    """``alpha * A @ A.T``, or with ``transpose``, ``alpha * A.T @ A``."""
    return _scaled(product(A, A, transpose, not transpose), alpha)


def sample_square(draw: Draw) -> Any:
    """Square matrices whose positive diagonal outweighs the rest, which makes them well conditioned."""
    n = draw.size(5)
    values = draw.array((*draw.shape(1, 3)[:-1], n, n), -1, 1) / max(n, 1)
    values[..., range(n), range(n)] += 2.2
    return values


def _sample_triangular(draw: Draw) -> Call:
    a, others, rightside = sample_square(draw), draw.length(), draw.flag()
    b = draw.array(a.shape[:-2] + (a.shape[-1], others)[:: -1 if rightside else 1])
    return Call(a, b, draw.flag(), rightside, draw.flag(), draw.choice(1.0, draw.number()))


@composite(sample=_sample_triangular)
def linalg_trmm(
    A: Array, B: Array, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Array:
    """``alpha * A @ B``, or with ``rightside``, ``alpha * B @ A``. Only one triangle of ``A`` is read."""
    a = triangle(A, lower)
    return _scaled(product(B, a, False, transpose) if rightside else product(a, B, transpose), alpha)


def _substitute_rows(
    a: Span, out: Span, sizes: Shape, top: int, bottom: int, first: int, last: int, lower: bool
) -> None:
    """Some rows and columns of a right-hand side, which are given negated, become those of the solution."""
    size, columns = sizes
    for step in range(top, bottom):
        i = step if lower else top + bottom - 1 - step
        for k in range(top if lower else i + 1, i if lower else bottom):
            factor = a[i * size + k]
            for j in range(first, last):
                out[i * columns + j] += factor * out[k * columns + j]
        pivot = -a[i * size + i]
        for j in range(first, last):
            out[i * columns + j] /= pivot


def _substitute_column(start: int, stop: int, a: Span, b: Span, out: Span, sizes: Shape, lower: bool) -> None:
    """A GPU thread's one column."""
    size, columns = sizes
    n, j = start // columns, start % columns
    for i in range(size):
        out[n, i * columns + j] = -b[n, i * columns + j]
    _substitute_rows(a[n], out[n], sizes, 0, size, j, j + 1, lower)


def _substitute_columns(
    start: int, stop: int, a: Span, b: Span, out: Span, sizes: Shape, lower: bool, block: int, space: Span
) -> None:
    """An item is a block of columns of one system. A product brings the rows that are done into the next few."""
    size, columns = sizes
    blocks = (columns + block - 1) // block
    for item in range(start, stop):
        n, first = item // blocks, item % blocks * block
        last, x = min(first + block, columns), out[n]
        for i in range(size):
            for j in range(first, last):
                x[i * columns + j] = -b[n, i * columns + j]
        for done in range(0, size, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, size - done)
            top, known = (done, 0) if lower else (size - done - count, size - done)
            if done:
                factors, solved, rows = (
                    a[n][top * size + known :],
                    x[known * columns + first :],
                    x[top * columns + first :],
                )
                gemm.multiply(
                    count, last - first, done, factors, size, 1, solved, columns, 1, rows, columns, rows, columns, space
                )
            _substitute_rows(a[n], x, sizes, top, top + count, first, last, lower)


def _lower_substitute(a: Slot, b: Slot, out: Slot, *, lower: bool) -> Launch:
    batch, size, columns = b.shape
    a, b, out = (x.reshape(batch, x.size // batch) for x in (a, b, out))
    arguments = a, b, Write(out), (size, columns), lower
    if out.on_gpu:
        return Launch(_substitute_column, *arguments, over=batch * columns, cost=size * size)
    block = min(columns, 2 * gemm.panel_width(out.dtype))
    cost = size * (30 + 2 * block + size * max(block, 16) * gemm.flop_cost(out.dtype))
    return Launch(
        _substitute_columns, *arguments, block, gemm.workspace(out.dtype), over=batch * -(-columns // block), cost=cost
    )


def _substitute_gradient(g: Array, a: Array, out: Array, lower: bool, wanted: tuple[bool, ...]) -> list[Any]:
    to_b = _substitute(transposed(a), g, lower=not lower)
    return [-triangle(product(to_b, out, False, True), lower) if wanted[0] else None, to_b]


@kernel(_lower_substitute, grad=_substitute_gradient, dtypes=PRECISE, batch=over_rows())
def _substitute(a: Spec, b: Spec, *, lower: bool) -> Spec:
    return b


def _solved(a: Array, b: Array, lower: bool) -> Any:
    size = a.shape[1]
    if size <= _LARGEST_SUBSTITUTION or not a.context.is_gpu:
        return _substitute(a, b, lower=lower)
    halves, (first, second) = (size // 2, size - size // 2), (0, 1) if lower else (1, 0)
    blocks, parts = [divided(rows, 2, halves) for rows in divided(a, 1, halves)], list(divided(b, 1, halves))
    parts[first] = _solved(blocks[first][first], parts[first], lower)
    parts[second] = _solved(blocks[second][second], parts[second] - product(blocks[second][first], parts[first]), lower)
    return ops._join(*parts, axis=1)


@composite(dtypes=PRECISE, sample=_sample_triangular)
def linalg_trsm(
    A: Array, B: Array, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Array:
    """Solves ``A @ X = alpha * B``, or with ``rightside``, ``X @ A = alpha * B``. One triangle of ``A`` is read."""
    if order_of(A) != (B.shape[-1 if rightside else -2] if B.ndim == A.ndim else -1) or A.shape[:-2] != B.shape[:-2]:
        raise ValueError(f"shapes {A.shape} and {B.shape} do not make a system of equations")
    flips = bool(transpose) != bool(rightside)
    a, b = transposed(A) if flips else A, transposed(B) if rightside else B
    x = reshaped(_solved(_stacked(a), _stacked(b), bool(lower) != flips), b.shape)
    return _scaled(transposed(x) if rightside else x, alpha)


def _diagonal(batch: Shape, size: int, offset: int) -> Window:
    strides = Window.whole((*batch, size, size)).strides[:-2]
    return Window((*batch, size - abs(offset)), (*strides, size + 1), offset if offset > 0 else -offset * size)


def _checked_offset(offset: int, size: int) -> int:
    if abs(as_int(offset, "offset")) >= max(size, 1):
        raise ValueError(f"offset {offset} is outside matrices of size {size}")
    return int(offset)


def _sample_extract(draw: Draw, *more: Any) -> Call:
    a = sample_square(draw)
    reach = max(a.shape[-1] - 1, 0)
    return Call(a, draw.integer(-reach, reach), *more)


@composite(sample=_sample_extract)
def linalg_extractdiag(A: Array, offset: int = 0) -> Array:
    """The diagonal of each square matrix, or the one that is ``offset`` places above it."""
    size = order_of(A)
    return extracted(A, _diagonal(A.shape[:-2], size, _checked_offset(offset, size)))


@composite(sample=lambda draw: Call(draw.array(draw.shape(2, 4)[:-1]), draw.integer(-2, 2)))
def linalg_makediag(A: Array, offset: int = 0) -> Array:
    """Square matrices with the last axis on their diagonal, or on the one that is ``offset`` places above it."""
    size = A.shape[as_axis(-1, A.ndim)] + abs(as_int(offset, "offset"))
    return embedded(A, _diagonal(A.shape[:-1], size, int(offset)), (*A.shape[:-1], size, size))


@composite(sample=lambda draw: Call(sample_square(draw)))
def linalg_sumlogdiag(A: Array) -> Array:
    """The sum of the logarithms of each square matrix's diagonal."""
    return ops.sum(ops.log(linalg_extractdiag(A)), axis=-1)


def _packed_position(t: int, size: int, gap: int, lower: bool) -> int:
    line = int((math.sqrt(8 * t + 1) - 1) / 2)
    along = t - line * (line + 1) // 2
    return (line + gap) * size + along if lower else along * size + line + gap


@indexed(_packed_position, cost=3, grad=NO_GRADIENT)
def _packed_positions(*, spec: Spec, size: int, gap: int, lower: bool) -> Spec:
    return spec


def _triangle_positions(like: Array, size: int, offset: int, lower: bool) -> Any:
    """Where the elements of a packed triangle are in a flat matrix."""
    side = size - abs(offset)
    spec = like.spec.like((side * (side + 1) // 2,), dtypes.INT64)
    return _packed_positions(spec=spec, size=size, gap=abs(offset), lower=offset < 0 if offset else bool(lower))


@composite(sample=lambda draw: _sample_extract(draw, draw.flag()))
def linalg_extracttrian(A: Array, offset: int = 0, lower: bool = True) -> Array:
    """A triangle of each square matrix, packed: the lower one by rows, or the upper one by columns.

    A nonzero ``offset`` overrides ``lower``: the triangle starts that many places above the diagonal, or below it.
    """
    size = order_of(A)
    positions = _triangle_positions(A, size, _checked_offset(offset, size), lower)
    return taken(reshaped(A, (*A.shape[:-2], size * size)), positions, A.ndim - 2)


def _sample_maketrian(draw: Draw) -> Call:
    side = draw.size()
    return Call(draw.array((*draw.shape()[:-1], side * (side + 1) // 2)), draw.integer(-2, 2), draw.flag())


@composite(sample=_sample_maketrian)
def linalg_maketrian(A: Array, offset: int = 0, lower: bool = True) -> Array:
    """Triangular matrices from the last axis, which is packed as ``extracttrian`` packs it."""
    count = A.shape[as_axis(-1, A.ndim)]
    side = math.isqrt(2 * count)
    if side * (side + 1) != 2 * count:
        raise ValueError(f"{count} elements do not fill a triangle")
    size = side + abs(as_int(offset, "offset"))
    positions = reshaped(_triangle_positions(A, size, int(offset), lower), (1, count, 1))
    flat = scattered(reshaped(A, (math.prod(A.shape[:-1]), count, 1)), positions, size * size)
    return reshaped(flat, (*A.shape[:-1], size, size))


def _sample_khatri_rao(draw: Draw) -> Call:
    columns = draw.length()
    return Call(*(draw.array((draw.size(), columns)) for _ in range(draw.choice(2, 3, 1))))


@composite(dtypes=dtypes.NUMBERS, sample=_sample_khatri_rao)
def khatri_rao(*args: Array, num_args: int | None = None) -> Array:
    """The Kronecker product of the matrices' first columns, of their second columns, and so on."""
    check_count(args, num_args)
    if any(x.ndim != 2 or x.shape[1:] != args[0].shape[1:] for x in args):
        raise ValueError(f"shapes {', '.join(str(x.shape) for x in args)} are not matrices of one width")

    def pair(left: Array, right: Array) -> Array:
        rows, columns = left.shape
        return reshaped(reshaped(left, (rows, 1, columns)) * right, (rows * len(right), columns))

    return functools.reduce(pair, args)
