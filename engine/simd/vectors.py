"""Vector registers as values in CPU kernels, for loops that the compiler cannot vectorise by itself.

Given a tuple of positions, a function works on a vector for each. A float stands for vectors that are full of it.

A row is ``size`` elements of a 1-D array, from ``origin`` on. Lane ``i`` of a vector stands for its element
``x + i * stride``, and lanes outside the row touch no memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..compiler import host
from ..compiler.builtin import Builtin, Target
from .tile import Emitter, vector_intrinsic

LONGEST_ROW = 1 << 29  # positions within a row are 32-bit
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # a product with the first is exact


def _on_vectors(emit: Callable[..., Any], returns: bool = True) -> Builtin:
    """``emit`` gets a list for each tuple, float or vector argument, and returns a list of vectors."""

    def define(target: Target) -> Any:
        from numba import from_dtype, types
        from numba.extending import intrinsic

        from ..compiler.internals import cgutils
        from .vector_type import Vectors

        def typer(args: Sequence[Any]) -> Any:
            kinds = [types.unliteral(arg) for arg in args]
            count = max(getattr(kind, "count", 1) for kind in kinds)

            def unpack(e: Emitter, kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Float):
                    return [e.splat(e.context.cast(e.builder, value, kind, from_dtype(target.real)))] * count
                if isinstance(kind, Vectors | types.UniTuple):
                    return cgutils.unpack_tuple(e.builder, value, kind.count) * (count // kind.count)
                return value

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                e = Emitter(context, builder, target.real)
                pairs = zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True)
                results = emit(e, *(unpack(e, kind, value) for kind, value in pairs))
                return cgutils.pack_array(builder, results) if returns else context.get_dummy_value()

            result = Vectors(target.real, count) if returns else types.none
            return result(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(lambda typing, *args: typer(args))

    return Builtin(define)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def shuffle(e: Emitter, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Emits the chosen lanes of two vectors laid end to end."""
    return e.builder.shuffle_vector(first, second, e.ir.VectorType(e.int32, len(order))(list(order)))


def _lanes(e: Emitter, span: Any, origin: Any, size: Any, x: Any, stride: Any) -> tuple[Any, Any, Any]:
    """Each lane's distance from the first, whether it is in the row, and a pointer to the first."""
    b = e.builder
    first, step, length = (e.splat(b.trunc(value, e.int32)) for value in (x, stride, size))
    distances = b.mul(step, step.type(list(range(e.lanes))))
    with b.if_then(b.icmp_signed("!=", size, e.word(0))):
        e.at(span, origin, size)  # for its bounds check
    pointer = b.gep(b.extract_value(span, 0), [b.add(origin, x)])
    return distances, b.icmp_unsigned("<", b.add(first, distances), length), pointer


def _addresses(e: Emitter, pointer: Any, distances: Any) -> Any:
    b, words = e.builder, e.ir.VectorType(e.word, e.lanes)
    addresses = b.add(e.splat(b.ptrtoint(pointer, e.word)), b.mul(b.sext(distances, words), e.splat(e.word(e.align))))
    return b.inttoptr(addresses, e.ir.VectorType(pointer.type, e.lanes))


def _switch(e: Emitter, value: Any, cases: dict[int | None, Callable[[], Any]]) -> Any:
    """Emits the case that a value selects, or else the one under ``None``, and merges any vectors that they give."""
    b = e.builder
    blocks, done, ends = {key: b.append_basic_block() for key in cases}, b.append_basic_block(), []
    switch = b.switch(value, blocks[None])
    for key, block in blocks.items():
        if key is not None:
            switch.add_case(value.type(key), block)
        b.position_at_end(block)
        ends.append((cases[key](), b.block))
        b.branch(done)
    b.position_at_end(done)
    if ends[0][0] is None:
        return None
    merged = b.phi(e.vector)
    for vector, block in ends:
        merged.add_incoming(vector, block)
    return merged


def _unmasked_if_whole(e: Emitter, size: Any, x: Any, mask: Any, access: Callable[[Any], Any]) -> Any:
    """Only AVX-512 has masks that cost nothing."""
    if host.registers().nbytes == 64:
        return access(mask)
    b = e.builder
    is_whole = b.and_(b.icmp_signed(">=", x, e.word(0)), b.icmp_signed("<=", b.add(x, e.word(e.lanes)), size))
    return _switch(e, is_whole, {1: lambda: access(None), None: lambda: access(mask)})


def _load_row(e: Emitter, span: Any, origin: Any, size: Any, x: Any, stride: Any) -> list[Any]:
    def adjacent(x: Any) -> Any:
        _, inside, pointer = _lanes(e, span, origin, size, x, e.word(1))
        return _unmasked_if_whole(e, size, x, inside, lambda mask: e.load(pointer, 0, mask))

    def alternate() -> Any:
        return shuffle(e, adjacent(x), adjacent(e.builder.add(x, e.word(e.lanes))), range(0, 2 * e.lanes, 2))

    def gathered() -> Any:
        distances, inside, pointer = _lanes(e, span, origin, size, x, stride)
        name, addresses = f"llvm.masked.gather.{e.suffix}.v{e.lanes}p0", _addresses(e, pointer, distances)
        return e.call(name, e.vector, addresses, e.int32(e.align), inside, e.vector(None))

    return [_switch(e, stride, {1: lambda: adjacent(x), 2: alternate, None: gathered})]


def _add_to_row(e: Emitter, span: Any, origin: Any, size: Any, x: Any, stride: Any, vectors: list[Any]) -> None:
    b, (vector,) = e.builder, vectors

    def adjacent(x: Any, terms: Any) -> None:
        _, inside, pointer = _lanes(e, span, origin, size, x, e.word(1))
        _unmasked_if_whole(
            e, size, x, inside, lambda mask: e.store(b.fadd(e.load(pointer, 0, mask), terms), pointer, 0, mask)
        )

    def alternate() -> None:
        for first in (0, e.lanes):
            order = [e.lanes if i % 2 else (first + i) // 2 for i in range(e.lanes)]
            adjacent(b.add(x, e.word(first)), shuffle(e, vector, e.vector(None), order))

    def scattered() -> None:
        distances, inside, pointer = _lanes(e, span, origin, size, x, stride)
        kinds, where = f"{e.suffix}.v{e.lanes}p0", (_addresses(e, pointer, distances), e.int32(e.align), inside)
        total = b.fadd(e.call(f"llvm.masked.gather.{kinds}", e.vector, *where, e.vector(None)), vector)
        e.call(f"llvm.masked.scatter.{kinds}", e.ir.VoidType(), total, *where)

    _switch(e, stride, {1: lambda: adjacent(x, vector), 2: alternate, None: scattered})


def _store_row(e: Emitter, span: Any, origin: Any, size: Any, x: Any, vectors: list[Any]) -> None:
    _, inside, pointer = _lanes(e, span, origin, size, x, e.word(1))
    _unmasked_if_whole(e, size, x, inside, lambda mask: e.store(vectors[0], pointer, 0, mask))


def _load(e: Emitter, span: Any, positions: Any) -> list[Any]:
    return [e.load(e.at(span, position, e.word(e.lanes))) for position in _listed(positions)]


def _store(e: Emitter, span: Any, positions: Any, vectors: list[Any]) -> None:
    for position, vector in zip(_listed(positions), vectors, strict=True):
        e.store(vector, e.at(span, position, e.word(e.lanes)))


def _lanewise(emit: Callable[..., Any]) -> Builtin:
    return _on_vectors(lambda e, *lists: [emit(e, *each) for each in zip(*lists, strict=True)])


def multiply_add_on(e: Emitter, a: Any, b: Any, c: Any) -> Any:
    """Emits ``a * b + c``."""
    return e.call(f"llvm.fmuladd.{e.suffix}", e.vector, a, b, c)


def where_beats_on(e: Emitter, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """Emits ``where_beats``."""
    beats = e.builder.and_(e.builder.fcmp_unordered(">", a, b), e.builder.fcmp_ordered("ord", b, b))
    return e.builder.select(beats, chosen, other)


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


load = _on_vectors(_load)
"""``load(array, positions)`` reads whole vectors."""

store = _on_vectors(_store, returns=False)
"""``store(array, positions, vectors)``."""

load_row = _on_vectors(_load_row)
"""``load_row(array, origin, size, x, stride)`` has zero in the lanes outside the row."""

store_row = _on_vectors(_store_row, returns=False)
"""``store_row(array, origin, size, x, vector)``, with a stride of 1."""

add_to_row = _on_vectors(_add_to_row, returns=False)
"""``add_to_row(array, origin, size, x, stride, vector)``."""

filled = _on_vectors(lambda e, positions, value: value)
"""``filled(positions, value)`` repeats a float or a vector for each position."""

add = _lanewise(lambda e, a, b: e.builder.fadd(a, b))
multiply = _lanewise(lambda e, a, b: e.builder.fmul(a, b))
multiply_add = _lanewise(multiply_add_on)
subtract = _lanewise(lambda e, a, b: e.builder.fsub(a, b))
divide = _lanewise(lambda e, a, b: e.builder.fdiv(a, b))

greater = _lanewise(lambda e, a, b: e.builder.select(e.builder.fcmp_ordered(">", a, b), a, b))
"""``greater(a, b)`` is ``b`` if either is NaN."""

decay = _lanewise(_decay)
"""``decay(x)`` is ``exp(x)`` where ``x`` is at most 0, or is NaN. What would be nearly subnormal is 0."""

where_beats = _lanewise(where_beats_on)
"""``where_beats(a, b, chosen, other)`` chooses where ``a`` is greater than ``b``, or is NaN and ``b`` is not."""

where_equal = _lanewise(
    lambda e, a, b, chosen, other: e.builder.select(e.builder.fcmp_ordered("==", a, b), chosen, other)
)
"""``where_equal(a, b, chosen, other)``."""


def linear_map(matrix: Sequence[Sequence[float]]) -> Builtin:
    """``f(source, at, step, out, to, out_step)``: a constant matrix times a column of whole vectors ``step`` apart."""

    def emit(e: Emitter, source: Any, at: Any, step: Any, out: Any, to: Any, out_step: Any) -> None:
        b, word = e.builder, e.word
        column = [e.load(e.at(source, b.add(at, b.mul(step, word(j))), word(e.lanes))) for j in range(len(matrix[0]))]
        for i, row in enumerate(matrix):
            terms = sorted((factor != 1, j) for j, factor in enumerate(row) if factor)  # a factor of 1 starts for free
            (factor, vector), *rest = [(e.splat(e.vector.element(row[j])), column[j]) for _, j in terms]
            total = b.fmul(factor, vector)
            for factor, vector in rest:
                total = multiply_add_on(e, factor, vector, total)
            e.store(total, e.at(out, b.add(to, b.mul(out_step, word(i))), word(e.lanes)))

    return Builtin(lambda target: vector_intrinsic(target, emit))
