"""The register-level pieces of the matrix product, in LLVM's vector types, sized for the host."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..compiler import host
from ..compiler.builtin import Builtin, Target
from ..launch import DType

ROWS = 6


def lanes_of(dtype: DType) -> int:
    """How many elements a vector register holds."""
    return host.registers().nbytes // dtype.itemsize


def panel_width(dtype: DType) -> int:
    """The most columns of a tile: its sums, one row of B and one element of A fill the registers."""
    return lanes_of(dtype) * host.registers().number // 8


class Emitter:
    """Writes vector instructions on spans."""

    def __init__(self, context: Any, builder: Any, dtype: DType) -> None:
        from llvmlite import ir

        self.ir, self.context, self.builder, self.align = ir, context, builder, dtype.itemsize
        self.word, self.int32, self.lanes = ir.IntType(64), ir.IntType(32), lanes_of(dtype)
        self.vector = ir.VectorType(ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType(), self.lanes)
        self.suffix = f"v{self.lanes}f{8 * dtype.itemsize}"

    def at(self, span: Any, index: Any, count: Any = None) -> Any:
        """A pointer into a 1-D span, which bounds checks require to be followed by ``count`` elements."""
        from ..compiler.span import check_index

        b = self.builder
        length = b.extract_value(span, [1, 0])
        check_index(self.context, b, index, length)
        if count is not None:
            check_index(self.context, b, b.add(index, b.sub(count, self.word(1))), length)
        return b.gep(b.extract_value(span, 0), [index])

    def call(self, name: str, result: Any, *values: Any) -> Any:
        from ..compiler.internals import cgutils

        kind = self.ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    @contextlib.contextmanager
    def rolled_loop(self, count: Any) -> Iterator[Any]:
        """A counted loop that LLVM must not unroll, which would spill the sums from their registers."""
        from ..compiler.internals import cgutils

        module = self.builder.module
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index
            latch = self.builder.block
        hint = module.add_metadata([self.ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        identity = self.ir.values.MDValue(module, [], name=str(len(module.metadata)))
        identity.operands = (identity, hint)  # a loop's metadata begins with itself
        latch.terminator.set_metadata("llvm.loop", identity)

    def prefetch(self, pointer: Any, level: int = 1) -> None:
        """Ask for a line to be in the cache of some level. Any address will do, since it never faults."""
        byte = self.builder.bitcast(pointer, self.ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", self.ir.VoidType(), byte, *map(self.int32, (0, 4 - level, 1)))

    def splat(self, value: Any) -> Any:
        first = self.builder.insert_element(self.ir.VectorType(value.type, self.lanes)(None), value, self.int32(0))
        return self.builder.shuffle_vector(first, first, self.ir.VectorType(self.int32, self.lanes)(None))

    def mask(self, count: Any) -> Any:
        """Selects the first lanes."""
        positions = self.ir.VectorType(self.int32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", positions, self.splat(self.builder.trunc(count, self.int32)))

    def _vector_at(self, pointer: Any, index: int) -> Any:
        return self.builder.bitcast(
            self.builder.gep(pointer, [self.word(index * self.lanes)]), self.vector.as_pointer()
        )

    def load(self, pointer: Any, index: int = 0, mask: Any = None) -> Any:
        where = self._vector_at(pointer, index)
        if mask is None:
            return self.builder.load(where, align=self.align)
        name = f"llvm.masked.load.{self.suffix}.p0"
        return self.call(name, self.vector, where, self.int32(self.align), mask, self.vector(None))

    def store(self, value: Any, pointer: Any, index: int = 0, mask: Any = None) -> None:
        where = self._vector_at(pointer, index)
        if mask is None:
            self.builder.store(value, where, align=self.align)
        else:
            self.call(
                f"llvm.masked.store.{self.suffix}.p0", self.ir.VoidType(), value, where, self.int32(self.align), mask
            )


def vector_intrinsic(target: Target, emit: Callable[..., None]) -> Any:
    from numba import types
    from numba.extending import intrinsic

    from ..compiler.internals import cgutils

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit(Emitter(context, builder, target.real), *cgutils.unpack_tuple(builder, values[0]))
        return context.get_dummy_value()

    def signature_of(args: Sequence[Any]) -> Any:
        return types.none(types.StarArgTuple.from_types([types.unliteral(arg) for arg in args]))

    return intrinsic(lambda typing, *args: (signature_of(args), generate))


@Builtin
def tile(target: Target) -> Any:
    """``tile(rows, columns, depth, a, a_row, a_step, b, b_step, addend, addend_row, c, c_row)`` on 1-D arrays.

    Sets ``c[i * c_row + j]`` to the sum over ``k`` of ``a[i * a_row + k * a_step] * b[k * b_step + j]``, plus
    ``addend[i * addend_row + j]`` unless ``addend_row`` is negative. It takes up to ``ROWS`` rows and ``panel_width``
    columns, and reads the rows of ``b`` in whole vectors.
    """
    return vector_intrinsic(target, _emit_tile)


def _emit_tile(e: Emitter, rows: Any, columns: Any, *operands: Any) -> None:
    b, word, most_vectors = e.builder, e.word, host.registers().number // 8
    pairs = b.lshr(b.sub(rows, word(1)), word(1))
    vectors = b.udiv(b.sub(columns, word(1)), word(e.lanes))
    done = b.append_basic_block()
    switch = b.switch(b.add(b.mul(pairs, word(most_vectors)), vectors), done)
    for case in range(ROWS // 2 * most_vectors):
        block = b.append_basic_block()
        switch.add_case(word(case), block)
        b.position_at_end(block)
        _emit_case(e, 2 * (case // most_vectors + 1), case % most_vectors + 1, rows, columns, *operands)
        b.branch(done)
    b.position_at_end(done)


def _emit_case(e: Emitter, height: int, width: int, rows: Any, columns: Any, depth: Any, *operands: Any) -> None:
    from ..compiler.internals import cgutils

    a, a_row, a_step, panel, panel_step, addend, addend_row, c, c_row = operands
    b, word = e.builder, e.word
    row_at = [*map(word, range(height - 1)), b.sub(rows, word(1))]  # an odd last row is simply done twice
    sums = [[cgutils.alloca_once_value(b, e.vector(None)) for _ in range(width)] for _ in row_at]
    prefetches = host.is_amd()  # Intel's processors lose a twentieth by it
    for row in row_at if prefetches else ():
        first = b.bitcast(e.at(c, b.mul(row, c_row), columns), cgutils.voidptr_t)
        for line in range(0, width * e.lanes * e.align, 64):
            e.prefetch(b.gep(first, [word(line)]))
    with e.rolled_loop(depth) as k:
        source = e.at(panel, b.mul(k, panel_step), word(width * e.lanes))
        if prefetches and height == ROWS and host.registers().number > 16:  # such a loop has time for the next rows
            ahead = b.add(b.mul(b.add(b.and_(k, word(7)), word(ROWS)), a_row), b.mul(k, a_step))
            e.prefetch(b.gep(b.extract_value(a, 0), [ahead]))
        right = [e.load(source, j) for j in range(width)]
        for row, totals in zip(row_at, sums, strict=True):
            left = e.splat(b.load(e.at(a, b.add(b.mul(row, a_row), b.mul(k, a_step)))))
            for vector, total in zip(right, totals, strict=True):
                b.store(e.call(f"llvm.fmuladd.{e.suffix}", e.vector, left, vector, b.load(total)), total)
    masks = [*[None] * (width - 1), e.mask(b.sub(columns, word((width - 1) * e.lanes)))]
    with b.if_then(b.icmp_signed(">=", addend_row, word(0))):
        for row, totals in zip(row_at, sums, strict=True):
            source = e.at(addend, b.mul(row, addend_row), columns)
            for j, total in enumerate(totals):
                b.store(b.fadd(b.load(total), e.load(source, j, masks[j])), total)
    for row, totals in zip(row_at, sums, strict=True):
        destination = e.at(c, b.mul(row, c_row), columns)
        for j, total in enumerate(totals):
            e.store(b.load(total), destination, j, masks[j])


@Builtin
def transpose_square(target: Target) -> Any:
    """``transpose_square(rows, columns, source, source_row, out, out_row)`` for at most a vector's lanes of each.

    Sets ``out[j * out_row + i]`` to ``source[i * source_row + j]``. The same bits arrive, so it can move any dtype of
    the compute type's size.
    """
    return vector_intrinsic(target, _emit_transpose)


def _emit_transpose(e: Emitter, rows: Any, columns: Any, source: Any, source_row: Any, out: Any, out_row: Any) -> None:
    b, word, lanes = e.builder, e.word, e.lanes

    def emit(read_mask: Any, write_mask: Any) -> None:
        def clamp(index: int, count: Any) -> Any:
            return b.select(b.icmp_signed("<", word(index), count), word(index), b.sub(count, word(1)))

        vectors = [e.load(e.at(source, b.mul(clamp(i, rows), source_row), columns), 0, read_mask) for i in range(lanes)]
        half = lanes // 2
        zips = [[base + i // 2 + lanes * (i % 2) for i in range(lanes)] for base in (0, half)]
        for _ in range(lanes.bit_length() - 1):  # each round of perfect shuffles swaps one bit of row and column
            vectors = [
                b.shuffle_vector(vectors[i], vectors[i + half], e.ir.VectorType(e.int32, lanes)(order))
                for i in range(half)
                for order in zips
            ]
        for j in reversed(range(lanes)):  # surplus rows land on the last one, before its own values do
            e.store(vectors[j], e.at(out, b.mul(clamp(j, columns), out_row), rows), 0, write_mask)

    with b.if_else(b.icmp_signed("==", b.add(rows, columns), word(2 * lanes))) as (whole, ragged):
        with whole:
            emit(None, None)
        with ragged:
            emit(e.mask(columns), e.mask(rows))


@Builtin
def copy_vector(target: Target) -> Any:
    """``copy_vector(count, source, source_at, out, out_at)`` writes a whole vector: ``count`` elements, then zeros."""

    def emit(e: Emitter, count: Any, source: Any, source_at: Any, out: Any, out_at: Any) -> None:
        b = e.builder
        destination = e.at(out, out_at, e.word(e.lanes))
        with b.if_else(b.icmp_signed(">=", count, e.word(e.lanes))) as (whole, ragged):
            with whole:
                e.store(e.load(e.at(source, source_at, e.word(e.lanes))), destination)
            with ragged:
                e.store(e.load(e.at(source, source_at, count), 0, e.mask(count)), destination)

    return vector_intrinsic(target, emit)


@Builtin
def prefetch(target: Target) -> Any:
    """``prefetch(array, index)`` asks for the cache line of an element, which need not exist."""

    def emit(e: Emitter, array: Any, index: Any) -> None:
        e.prefetch(e.builder.gep(e.builder.extract_value(array, 0), [index]))

    return vector_intrinsic(target, emit)


@Builtin
def vector_sizes(target: Target) -> Any:
    """``vector_sizes()`` is the lanes of a vector and the width of a panel, as constants."""
    sizes = lanes_of(target.real), panel_width(target.real)
    return lambda: sizes
