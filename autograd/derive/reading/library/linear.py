"""Products, and linear algebra.

LAPACK computes a factorisation at the matrix as it is, and no gradient flows through that. The derivatives come from a
series in a change of the matrix, whose value is zero, taken to the order that is wanted.
"""

import numpy as np

from gradloom.engine.procedures.building import builder, call, cast, equal, require, select, whole
from gradloom.engine.procedures.syntax import F64, ONE, ZERO, Atom, Matrix, Product

from ..arrays import applied, computed, mapped, new_array, settled, stored, write
from ..context import Unreadable, reading
from ..numbers import ADD, DIVIDE, MULTIPLY, SUBTRACT, known_integer
from ..outlining import call_numba
from ..sequences import as_array
from ..values import Array, Value, View
from .making import eye
from .reducing import mean, sum_, trace
from .shaping import ravel, transpose
from .tables import stands_for

_PIECES = {1e6: 2, 3e7: 4, 1e9: 8, 1e10: 32}  # by the multiplications above which a product is cut into so many


def add_product(
    rows: Atom, columns: Atom, depth: Atom, c: Matrix, a: Matrix, b: Matrix, dtype: np.dtype[np.generic]
) -> None:
    """``c += a @ b``, in as many pieces as its size is worth."""
    if c.across is not ONE:
        rows, columns, c, a, b = columns, rows, c.T, b.T, a.T
    work, pieces = cast(rows, F64) * cast(columns, F64) * cast(depth, F64), whole(1)
    for least, count in _PIECES.items():
        pieces = select(work > least, count, pieces)
    shorter = select((pieces >= 4) & (4 * rows > columns) & (4 * columns > rows), select(pieces > 8, 4, 2), 1)
    longer = call("quotient", pieces, shorter)
    grid = select(rows >= columns, longer, shorter), select(rows >= columns, shorter, longer)
    builder().add(Product((), (rows, columns, depth, *c, *a, *b, *grid), dtype))


def _matrix(array: Array) -> Matrix:
    view = settled(array)
    if ONE not in view.strides or ZERO in view.strides or (not view.is_writable and view.steps):
        view = stored(view)
    return Matrix(view.buffer, view.offset, *view.strides)


@stands_for(np.matmul)
def matrix_product(a: Value, b: Value) -> Value:
    """``a @ b``, of vectors and matrices."""
    left, right = as_array(a), as_array(b)
    if not {len(left.shape), len(right.shape)} <= {1, 2}:
        raise Unreadable("a product is that of vectors or matrices")
    depth = left.shape[-1]
    require(equal(depth, right.shape[0]), ValueError, "sizes {} and {} do not fit in a product", depth, right.shape[0])
    dtype = np.result_type(left.dtype, right.dtype)
    if len(left.shape) == len(right.shape) == 2 and dtype.kind == "f":
        result = new_array((left.shape[0], right.shape[1]), dtype, is_zeroed=True)
        first, second = (_matrix(x if x.dtype == dtype else stored(x, dtype)) for x in (left, right))
        add_product(left.shape[0], right.shape[1], depth, _matrix(result), first, second, dtype)
        return result
    if len(right.shape) == 1 and len(left.shape) == 2 and _is_by_columns(left):
        left, right = right, transpose(left)
    elif len(left.shape) == 1 and len(right.shape) == 2 and _is_by_columns(right):
        left, right = transpose(right), left
    outer, inner = len(left.shape) - 1, len(right.shape) - 1
    left, right = settled(left) if inner else left, settled(right) if outer else right

    def term(index: tuple[Atom, ...]) -> Atom:
        return cast(left.at(index[: outer + 1]), dtype) * cast(right.at(index[outer:]), dtype)

    return sum_(computed((*left.shape, *right.shape[1:]), dtype, term), outer, dtype)


def _is_by_columns(matrix: Array) -> bool:
    return isinstance(matrix, View) and matrix.strides[0] is ONE is not matrix.strides[1]


@stands_for(np.dot, method="dot")
def dot(a: Value, b: Value, out: Value = None) -> Value:
    result = applied(MULTIPLY, a, b) if isinstance(a, Atom) or isinstance(b, Atom) else matrix_product(a, b)
    if out is None:
        return result
    write(out, result)
    return out


@stands_for(np.vdot)
def vdot(a: Value, b: Value) -> Value:
    return matrix_product(ravel(a), ravel(b))


@stands_for(np.cov)
def cov(m: Value) -> Value:
    if len((rows := settled(as_array(m))).shape) != 2:
        raise Unreadable("cov has a gradient for a matrix")
    centred = settled(applied(SUBTRACT, rows, mean(rows, 1, keepdims=1)))
    return applied(DIVIDE, matrix_product(centred, transpose(centred)), rows.shape[1] - 1, is_ufunc=True)


@stands_for(np.linalg.matrix_power)
def matrix_power(a: Value, n: Value) -> Value:
    power = known_integer(n, "the power")
    matrix = settled(as_array(a) if power >= 0 else inv(a))
    if abs(power) < 2:
        return stored(matrix) if power else eye(matrix.shape[0], dtype=matrix.dtype)
    half = matrix_power(matrix_product(matrix, matrix), abs(power) // 2)
    return matrix_product(half, matrix) if power % 2 else half


def _change_of(array: Array) -> Value:
    """Zeros, with the array's own derivatives."""
    return mapped(lambda x: call("with_slope_of", cast(0, x.type), x), array)


def _with_changes(value: Value, change: Value) -> Value:
    return settled(mapped(lambda x, y: call("with_slope_of", x, y), value, change))


def _series(inverse: View, matrix: View, first: Value) -> Value:
    """How ``x`` in ``matrix @ x = b`` changes, from the change ``first`` that it would have to the first order."""
    term = total = settled(first)
    for _ in range(reading().order - 1):
        term = settled(
            applied(MULTIPLY, matrix_product(inverse, matrix_product(_change_of(matrix), term)), cast(-1, matrix.dtype))
        )
        total = settled(applied(ADD, total, term))
    return total


@stands_for(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    matrix, given = settled(as_array(a)), settled(as_array(b))
    solution = call_numba(np.linalg.solve, matrix, given)
    if not reading().order:
        return solution
    inverse = call_numba(np.linalg.inv, matrix)
    residual = applied(SUBTRACT, _change_of(given), matrix_product(_change_of(matrix), solution))
    return _with_changes(solution, _series(inverse, matrix, matrix_product(inverse, residual)))


@stands_for(np.linalg.inv)
def inv(a: Value) -> Value:
    inverse = call_numba(np.linalg.inv, matrix := settled(as_array(a)))
    if not reading().order:
        return inverse
    first = matrix_product(inverse, matrix_product(mapped(lambda x: -x, _change_of(matrix)), inverse))
    return _with_changes(inverse, _series(inverse, matrix, first))


def _change_of_log_determinant(matrix: View) -> Atom:
    inverse, change = call_numba(np.linalg.inv, matrix), settled(_change_of(matrix))
    total = sum_(applied(MULTIPLY, transpose(inverse), change))
    power = relative = matrix_product(inverse, change) if reading().order > 1 else None
    for k in range(2, reading().order + 1):
        power = matrix_product(power, relative)
        total = total + trace(power) * ((-1) ** (k + 1) / k)
    return total


@stands_for(np.linalg.det)
def det(a: Value) -> Value:
    value = call_numba(np.linalg.det, matrix := settled(as_array(a)))
    if not reading().order:
        return value
    return _with_changes(value, value * call("exp", _change_of_log_determinant(matrix)))


@stands_for(np.linalg.slogdet)
def slogdet(a: Value) -> Value:
    sign, logarithm = call_numba(np.linalg.slogdet, matrix := settled(as_array(a)))
    return sign, _with_changes(logarithm, _change_of_log_determinant(matrix)) if reading().order else logarithm


@stands_for(np.linalg.cholesky)
def cholesky(a: Value) -> Value:
    """It reads the lower triangle. The factor changes by ``L @ P``, where ``P + P.T + P @ P.T`` is the change of the
    matrix as ``L`` sees it."""
    factor = call_numba(np.linalg.cholesky, matrix := settled(as_array(a)))
    if not reading().order:
        return factor
    inverse, change = call_numba(np.linalg.inv, factor), settled(_change_of(matrix))
    mirrored = computed(
        change.shape, change.dtype, lambda at: select(at[0] >= at[1], change.at(at), change.at(at[::-1]))
    )
    seen = matrix_product(matrix_product(inverse, mirrored), transpose(inverse))

    def lower_half(m: Array) -> View:
        return stored(
            computed(
                m.shape,
                m.dtype,
                lambda at: select(at[0] < at[1], 0, m.at(at) * select(equal(*at), cast(0.5, m.dtype), 1)),
            )
        )

    part = lower_half(seen)
    for _ in range(reading().order - 1):
        part = lower_half(applied(SUBTRACT, seen, matrix_product(part, transpose(part))))  # type: ignore[arg-type]
    return _with_changes(factor, matrix_product(factor, part))
