"""The kernels that apply a formula to every element of strided arrays."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.engine.launch import Launch, Number, Shape, Slot, Update, Write
from gradloom.engine.simd import gemm
from gradloom.engine.simd.instructions import assume_elementwise, copy_elements
from gradloom.ops.core.window import Window

from . import cuda_loops
from .formula import Formula, element, indent, stride_kind
from .layout import collapse, layout_table, origin

Source = Window | Number | int | float

_BULK_ELEMENTS, _BULK_RUN = 1 << 20, 4096
_TILE = 64  # rows and columns of a transposed block


def cost_of(formula: Formula, arrays: int) -> float:
    """Roughly the nanoseconds of one element: its memory traffic, and more for operations that call other functions."""
    functions = [operation.function for operation in formula.operations if operation.function]
    work = sum(getattr(f, "cost", 0.2 if f.__code__.co_names else 0.02) for f in functions)
    return (0.04 * arrays + work) * (2 if formula.dtype.itemsize == 8 else 1)


def map_launch(
    formula: Formula, shape: Shape, inputs: Sequence[Source], outputs: Sequence[Window], partial: bool = False
) -> Launch:
    """Store a formula's results for every index of a shape. ``partial`` says that the outputs hold other values too."""
    # An output that is also an input is passed once, or the compiler's check for overlap would refuse vector code.
    arrays = [*(x for x in inputs if isinstance(x, Window) and x not in outputs), *outputs]
    numbers = [x for x in inputs if not isinstance(x, Window)]
    positions = iter(range(len(arrays)))
    sources = tuple(
        -1
        if not isinstance(x, Window)
        else len(arrays) - len(outputs) + outputs.index(x)
        if x in outputs
        else next(positions)
        for x in inputs
    )
    sizes, strides = collapse(shape, [x.strides for x in arrays])
    kinds = tuple(stride_kind(each[-1]) for each in strides)
    on_gpu = outputs[0].slot.on_gpu
    is_flat = len(sizes) == 1 and "strided" not in kinds and not on_gpu
    slots: list[Any] = [x.slot.part(x.offset, x.slot.size - x.offset) if is_flat else x.slot for x in arrays]
    for i, x in enumerate(outputs, len(arrays) - len(outputs)):
        slots[i] = Update(slots[i]) if partial or x in inputs else Write(slots[i])
    if on_gpu:
        layouts = [(x.offset, each) for x, each in zip(arrays, strides, strict=True)]
        return cuda_loops.map_launch(formula, sources, slots, numbers, sizes, layouts)
    geometry: list[Any] = []
    if not is_flat:
        sizes, strides = (1, *sizes)[-max(len(sizes), 2) :], [(0, *each)[-max(len(each), 2) :] for each in strides]
        table = layout_table(sizes, [(x.offset, each) for x, each in zip(arrays, strides, strict=True)])
        geometry = [table, *sizes[-2:], *(stride for each in strides for stride in each[-2:])]
    cost = cost_of(formula, len(arrays)) + 0.3 * kinds.count("strided") + (not is_flat) * 3 / max(sizes[-1], 1)
    is_copy = formula.is_identity and kinds == ("next", "next") and arrays[0].slot.dtype == arrays[1].slot.dtype
    is_bulk = is_copy and math.prod(sizes) >= _BULK_ELEMENTS and sizes[-1] >= _BULK_RUN and len(outputs) == 1
    body = _body(formula, sources, kinds, is_flat, is_bulk)
    return Launch(body, *slots, *numbers, *geometry, over=math.prod(sizes), cost=cost, real=formula.dtype)


def formula_launch(formula: Formula, inputs: Sequence[Slot | Number | float], outputs: Sequence[Slot]) -> Launch:
    """Apply a formula to contiguous arrays that broadcast to the outputs' shape."""
    shape = outputs[0].shape
    values = [Window.over(x, shape) if isinstance(x, Slot) else x for x in inputs]
    return map_launch(formula, shape, values, [Window.over(out, shape) for out in outputs])


@functools.lru_cache(maxsize=4096)
def _body(
    formula: Formula, sources: tuple[int, ...], kinds: tuple[str, ...], is_flat: bool, is_bulk_copy: bool
) -> Callable[..., None]:
    """``sources`` gives the array that each input comes from, or -1 for a number. The last arrays are the outputs."""
    arrays, first_output = range(len(kinds)), len(kinds) - len(formula.results)
    numbers = [i for i, source in enumerate(sources) if source < 0]
    loads = {i: f"v{i} = {element(n, kinds[n])}" for i, n in enumerate(sources) if n >= 0}
    stores = [f"{element(n, kinds[n])} = v{result}" for n, result in enumerate(formula.results, first_output)]
    row = [
        *(line for i, line in loads.items() if kinds[sources[i]] == "fixed"),
        "for i in range(count):",
        *indent([*(line for i, line in loads.items() if kinds[sources[i]] != "fixed"), *formula.lines(), *stores]),
    ]
    if is_bulk_copy:
        row = ["copy_elements(x1[at1:], x0[at0:], count)"]
    parameters = [*(f"x{n}" for n in arrays), *(f"v{i}" for i in numbers)]
    if is_flat:
        walk = ["count = stop - start", *(f"at{n} = {'start' if kinds[n] == 'next' else 0}" for n in arrays), *row]
    else:
        parameters += ["layout", "rows", "columns", *(f"row{n}, step{n}" for n in arrays)]
        block = [
            "lines, count = next_block(start, stop, rows, columns)",
            *(f"at{n} = origin(layout, int64({n}), start)" for n in arrays),
            "for _ in range(lines):",
            *indent([*row, *(f"at{n} += row{n}" for n in arrays)]),
            "start += lines * count",
        ]
        walk = ["while start < stop:", *indent(block)]
    lines = [f"def body(start, stop, {', '.join(parameters)}):", *indent(["assume_elementwise()", *walk])]
    return formula.define(
        lines, next_block=_next_block, copy_elements=copy_elements, assume_elementwise=assume_elementwise
    )


def _next_block(start: int, stop: int, rows: int, columns: int) -> tuple[int, int]:
    """How many lines of how many elements can be done from a position on with fixed strides."""
    line = start // columns
    count = min((line + 1) * columns - start, stop - start)
    return (min(rows - line % rows, (stop - start) // columns) if count == columns else 1), count


def copy_launch(shape: Shape, source: Window, out: Window, partial: bool = False) -> Launch:
    """Copy elements between arrays of one dtype, in the order that suits the memory."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(out.strides[axis]))
    sizes, (theirs, ours) = collapse(
        tuple(shape[axis] for axis in order), [tuple(x.strides[axis] for axis in order) for x in (source, out)]
    )
    source, out = (Window(sizes, strides, x.offset, x.slot.as_bits()) for x, strides in ((source, theirs), (out, ours)))
    if ours[-1] == 1 and theirs[-1] > 1 and 1 in theirs and (out.slot.dtype.itemsize >= 4 or out.slot.on_gpu):
        axis = theirs.index(1)
        if min(sizes[axis], sizes[-1]) >= (16 if out.slot.on_gpu else 4) and ours[axis] > 0:
            return _transpose_launch(sizes, axis, source, out, partial)
    return map_launch(Formula.identity(out.slot.dtype), sizes, [source], [out], partial)


def _transpose_launch(sizes: Shape, axis: int, source: Window, out: Window, partial: bool) -> Launch:
    """``axis`` is contiguous in the source, and the last axis in the output."""
    tiled, tile = (axis, len(sizes) - 1), cuda_loops.TILE if out.slot.on_gpu else _TILE
    grid = tuple(-(-size // tile) if i in tiled else size for i, size in enumerate(sizes))
    corners = [(0, tuple(tile * (i == which) for i in range(len(sizes)))) for which in tiled]
    origins = [(x.offset, tuple(s * tile if i in tiled else s for i, s in enumerate(x.strides))) for x in (source, out)]
    geometry = layout_table(grid, corners + origins), sizes[-1], sizes[axis], source.strides[-1], out.strides[axis]
    written = Update if partial else Write
    if out.slot.on_gpu:
        return cuda_loops.transpose_launch(source.slot, written(out.slot), geometry, math.prod(grid))
    real = np.dtype(f"f{out.slot.dtype.itemsize}")
    theirs, ours = (Slot(x.slot.region, x.slot.shape, real, False, x.slot.offset) for x in (source, out))
    cost = 0.15 * math.prod(sizes) / math.prod(grid) + 30
    return Launch(_transpose, theirs, written(ours), *geometry, over=math.prod(grid), cost=cost)


def _transpose(
    start: int, stop: int, source: Any, out: Any, layout: Any, rows: int, columns: int, source_row: int, out_row: int
) -> None:
    for item in range(start, stop):
        width, height = min(_TILE, columns - origin(layout, 0, item)), min(_TILE, rows - origin(layout, 1, item))
        gemm.transpose(
            height, width, source[origin(layout, 2, item) :], source_row, out[origin(layout, 3, item) :], out_row
        )


def convert_launch(source: Slot, out: Slot) -> Launch:
    """Copy a contiguous array into one of any dtype."""
    return map_launch(Formula.identity(out.dtype), (out.size,), [Window.flat(source)], [Window.flat(out)])


def fill_launch(out: Slot, value: Number | float = 0) -> Launch:
    """Set every element of a contiguous array."""
    value = value if isinstance(value, Number) else float(value) if out.dtype.kind == "f" else int(value)
    return map_launch(Formula.identity(out.dtype), (out.size,), [value], [Window.flat(out)])
