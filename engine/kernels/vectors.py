"""Vector registers as values in CPU kernels, for loops that the compiler cannot vectorise by itself.

A row is ``size`` elements of a 1-D array, from ``origin`` on. Lane ``i`` of a vector stands for its element
``x + i * stride``, and lanes outside the row touch no memory. Given a tuple of origins, a function works on a vector
for each. A float stands for vectors that are full of it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from . import host
from .builtin import Builtin, Target
from .tile import _Emitter, _vector_intrinsic

LONGEST_ROW = 1 << 29  # positions within a row are 32-bit


def _on_vectors(emit: Callable[..., Any], returns: bool = True) -> Builtin:
    """``emit`` gets a list for each tuple, float or vector argument, and returns a list of vectors."""

    def define(target: Target) -> Any:
        from numba import from_dtype, types
        from numba.core import cgutils
        from numba.extending import intrinsic

        from .vector_type import Vectors

        def typer(args: Sequence[Any]) -> Any:
            kinds = [types.unliteral(arg) for arg in args]
            count = max(getattr(kind, "count", 1) for kind in kinds)

            def unpack(e: _Emitter, kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Float):
                    return [e.splat(e.context.cast(e.builder, value, kind, from_dtype(target.real)))] * count
                if isinstance(kind, Vectors | types.UniTuple):
                    return cgutils.unpack_tuple(e.builder, value, kind.count) * (count // kind.count)
                return value

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                e = _Emitter(context, builder, target.real)
                pairs = zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True)
                results = emit(e, *(unpack(e, kind, value) for kind, value in pairs))
                return cgutils.pack_array(builder, results) if returns else context.get_dummy_value()

            result = Vectors(target.real, count) if returns else types.none
            return result(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(lambda typing, *args: typer(args))

    return Builtin(define)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def shuffle(e: _Emitter, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Emits the chosen lanes of two vectors laid end to end."""
    return e.builder.shuffle_vector(first, second, e.ir.VectorType(e.int32, len(order))(list(order)))


def _lanes(e: _Emitter, span: Any, origins: Any, size: Any, x: Any, stride: Any) -> tuple[Any, Any, list[Any]]:
    """Each lane's distance from the first, whether it is in the row, and a pointer to each row's first lane."""
    from .. import settings

    b = e.builder
    first, step, length = (e.splat(b.trunc(value, e.int32)) for value in (x, stride, size))
    distances = b.mul(step, step.type(list(range(e.lanes))))
    if settings.checks_bounds():
        with b.if_then(b.icmp_signed("!=", size, e.word(0))):
            for origin in _listed(origins):
                e.at(span, origin, size)
    pointers = [b.gep(b.extract_value(span, 0), [b.add(origin, x)]) for origin in _listed(origins)]
    return distances, b.icmp_unsigned("<", b.add(first, distances), length), pointers


def _addresses(e: _Emitter, pointer: Any, distances: Any) -> Any:
    b, words = e.builder, e.ir.VectorType(e.word, e.lanes)
    addresses = b.add(e.splat(b.ptrtoint(pointer, e.word)), b.mul(b.sext(distances, words), e.splat(e.word(e.align))))
    return b.inttoptr(addresses, e.ir.VectorType(pointer.type, e.lanes))


def _switch(e: _Emitter, value: Any, cases: dict[int | None, Callable[[], Any]]) -> list[Any]:
    """Emits the case that a value selects, or else the one under ``None``, and merges the vectors that they give."""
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
    merged = [b.phi(e.vector) for _ in ends[0][0] or ()]
    for vectors, block in ends:
        for phi, vector in zip(merged, vectors or (), strict=True):
            phi.add_incoming(vector, block)
    return merged


def _unmasked_if_whole(e: _Emitter, size: Any, x: Any, mask: Any, access: Callable[[Any], Any]) -> Any:
    """Only AVX-512 has masks that cost nothing."""
    if host.registers().nbytes == 64:
        return access(mask)
    b = e.builder
    is_whole = b.and_(b.icmp_signed(">=", x, e.word(0)), b.icmp_signed("<=", b.add(x, e.word(e.lanes)), size))
    return _switch(e, is_whole, {1: lambda: access(None), None: lambda: access(mask)})


def _load_row(e: _Emitter, span: Any, origins: Any, size: Any, x: Any, stride: Any, fills: list[Any]) -> list[Any]:
    b, alignment = e.builder, e.int32(e.align)

    def adjacent(x: Any) -> Any:
        _, inside, pointers = _lanes(e, span, origins, size, x, e.word(1))

        def access(mask: Any) -> list[Any]:
            vectors = zip([e.load(pointer, 0, mask) for pointer in pointers], fills, strict=True)
            return [vector if mask is None else b.select(mask, vector, fill) for vector, fill in vectors]

        return _unmasked_if_whole(e, size, x, inside, access)

    def alternate() -> list[Any]:
        halves = zip(adjacent(x), adjacent(b.add(x, e.word(e.lanes))), strict=True)
        return [shuffle(e, low, high, range(0, 2 * e.lanes, 2)) for low, high in halves]

    def gathered() -> list[Any]:
        distances, inside, pointers = _lanes(e, span, origins, size, x, stride)
        name, pairs = f"llvm.masked.gather.{e.suffix}.v{e.lanes}p0", zip(pointers, fills, strict=True)
        return [e.call(name, e.vector, _addresses(e, at, distances), alignment, inside, fill) for at, fill in pairs]

    return _switch(e, stride, {1: lambda: adjacent(x), 2: alternate, None: gathered})


def _store_row(e: _Emitter, span: Any, origins: Any, size: Any, x: Any, stride: Any, vectors: list[Any]) -> None:
    b = e.builder

    def adjacent() -> None:
        _, inside, pointers = _lanes(e, span, origins, size, x, e.word(1))

        def access(mask: Any) -> None:
            for pointer, vector in zip(pointers, vectors, strict=True):
                e.store(vector, pointer, 0, mask)

        _unmasked_if_whole(e, size, x, inside, access)

    def alternate() -> None:
        for first in (0, e.lanes):
            _, inside, pointers = _lanes(e, span, origins, size, b.add(x, e.word(first)), e.word(1))
            mask = b.and_(inside, inside.type([1, 0] * (e.lanes // 2)))
            for pointer, vector in zip(pointers, vectors, strict=True):
                e.store(shuffle(e, vector, vector, [(first + i) // 2 for i in range(e.lanes)]), pointer, 0, mask)

    def scattered() -> None:
        distances, inside, pointers = _lanes(e, span, origins, size, x, stride)
        name = f"llvm.masked.scatter.{e.suffix}.v{e.lanes}p0"
        for pointer, vector in zip(pointers, vectors, strict=True):
            e.call(name, e.ir.VoidType(), vector, _addresses(e, pointer, distances), e.int32(e.align), inside)

    _switch(e, stride, {1: adjacent, 2: alternate, None: scattered})


def _repeat(e: _Emitter, span: Any, positions: Any) -> list[Any]:
    return [e.splat(e.builder.load(e.at(span, position))) for position in _listed(positions)]


def _lanewise(emit: Callable[..., Any]) -> Builtin:
    return _on_vectors(lambda e, *lists: [emit(e, *each) for each in zip(*lists, strict=True)])


def multiply_add_on(e: _Emitter, a: Any, b: Any, c: Any) -> Any:
    """Emits ``a * b + c``."""
    return e.call(f"llvm.fmuladd.{e.suffix}", e.vector, a, b, c)


def where_beats_on(e: _Emitter, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """Emits ``where_beats``."""
    beats = e.builder.and_(e.builder.fcmp_unordered(">", a, b), e.builder.fcmp_ordered("ord", b, b))
    return e.builder.select(beats, chosen, other)


load_row = _on_vectors(_load_row)
"""``load_row(array, origin, size, x, stride, fill)``, where ``fill`` is the float for lanes outside the row."""

store_row = _on_vectors(_store_row, returns=False)
"""``store_row(array, origin, size, x, stride, vectors)``."""

repeat = _on_vectors(_repeat)
"""``repeat(array, position)`` has that element in every lane."""

filled = _on_vectors(lambda e, origins, value: value)
"""``filled(origins, value)`` has a float in every lane of a vector for each origin."""

add = _lanewise(lambda e, a, b: e.builder.fadd(a, b))
multiply = _lanewise(lambda e, a, b: e.builder.fmul(a, b))
multiply_add = _lanewise(multiply_add_on)

where_beats = _lanewise(where_beats_on)
"""``where_beats(a, b, chosen, other)`` chooses where ``a`` is greater than ``b``, or is NaN and ``b`` is not."""

where_equal = _lanewise(
    lambda e, a, b, chosen, other: e.builder.select(e.builder.fcmp_ordered("==", a, b), chosen, other)
)
"""``where_equal(a, b, chosen, other)``."""


def linear_map(matrix: Sequence[Sequence[float]]) -> Builtin:
    """``f(source, at, step, out, to, out_step)``: a constant matrix times a column of whole vectors ``step`` apart."""

    def emit(e: _Emitter, source: Any, at: Any, step: Any, out: Any, to: Any, out_step: Any) -> None:
        b, word = e.builder, e.word
        column = [e.load(e.at(source, b.add(at, b.mul(step, word(j))), word(e.lanes))) for j in range(len(matrix[0]))]
        for i, row in enumerate(matrix):
            terms = sorted((factor != 1, j) for j, factor in enumerate(row) if factor)  # a factor of 1 starts for free
            (factor, vector), *rest = [(e.splat(e.vector.element(row[j])), column[j]) for _, j in terms]
            total = b.fmul(factor, vector)
            for factor, vector in rest:
                total = multiply_add_on(e, factor, vector, total)
            e.store(total, e.at(out, b.add(to, b.mul(out_step, word(i))), word(e.lanes)))

    return Builtin(lambda target: _vector_intrinsic(target, emit))
