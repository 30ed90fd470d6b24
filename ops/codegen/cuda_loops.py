"""The GPU's kernels for elementwise formulas and transposition. Neighbouring threads take neighbouring elements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.cuda.teams import BLOCK, UNROLL, WARP, Team, barrier, quotient
from gradloom.engine.launch import Launch, Shape

from .formula import Formula, indent
from .layout import origin

TILE = WARP  # rows and columns of a transposed block


def map_launch(
    formula: Formula,
    sources: tuple[int, ...],
    slots: Sequence[Any],
    numbers: Sequence[Any],
    sizes: Shape,
    layouts: Sequence[tuple[int, Shape]],
) -> Launch:
    """A layout is an offset and strides. An item is ``UNROLL`` elements, as far apart as there are items."""
    size = math.prod(sizes)
    items = -(-size // UNROLL)
    items = -(-items // WARP) * WARP if items > WARP else items  # keeps each warp's accesses aligned
    contiguous = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
    walks = tuple("flat" if each == contiguous else "strided" if any(each) else "fixed" for _, each in layouts)
    ndim = len(sizes) if "strided" in walks else 0
    geometry = [*sizes[1:ndim], *(offset for offset, _ in layouts)]
    geometry += [stride for (_, each), walk in zip(layouts, walks, strict=True) if walk == "strided" for stride in each]
    body = _map_body(formula, sources, walks, ndim)
    return Launch(body, *slots, *numbers, size, items, *geometry, over=items, cost=1, real=formula.dtype)


def index_lines(position: str, sizes: Sequence[str]) -> list[str]:
    """Statements that set ``i0``, ``i1``... from a flat position, given the sizes of all axes but the first."""
    lines = [f"i{len(sizes)} = {position}"]
    for axis in range(len(sizes), 0, -1):
        lines += [f"i{axis - 1} = quotient(i{axis}, {sizes[axis - 1]})", f"i{axis} -= i{axis - 1} * {sizes[axis - 1]}"]
    return lines


@functools.lru_cache(maxsize=4096)
def _map_body(formula: Formula, sources: tuple[int, ...], walks: tuple[str, ...], ndim: int) -> Callable[..., None]:
    """All loads come first, so that they are in flight together. Those past the end repeat the first."""
    arrays, sizes = range(len(walks)), [f"size{axis}" for axis in range(1, ndim)]
    strides = {n: [f"stride{n}_{axis}" for axis in range(ndim)] for n in arrays if walks[n] == "strided"}
    steps = {n: "".join(f" + i{axis} * {name}" for axis, name in enumerate(each)) for n, each in strides.items()}
    loaded = {i: n for i, n in enumerate(sources) if n >= 0}
    loads, stores = [], []
    for k in range(UNROLL):
        loads += [f"place{k} = start + {k} * items", f"i = place{k} if place{k} < size else 0"]
        loads += index_lines("i", sizes) if ndim else []
        loads += [f"at{n}_{k} = first{n}{' + i' if walks[n] == 'flat' else steps.get(n, '')}" for n in arrays]
        loads += [f"v{i}_{k} = x{n}[at{n}_{k}]" for i, n in loaded.items()]
        results = enumerate(formula.results, len(walks) - len(formula.results))
        item = [*(f"v{i} = v{i}_{k}" for i in loaded), *formula.lines()]
        stores += [f"if place{k} < size:", *indent([*item, *(f"x{n}[at{n}_{k}] = v{result}" for n, result in results)])]
    numbers = [i for i in range(len(sources)) if i not in loaded]
    parameters = [*(f"x{n}" for n in arrays), *(f"v{i}" for i in numbers), "size, items", *sizes]
    parameters += [*(f"first{n}" for n in arrays), *(name for each in strides.values() for name in each)]
    lines = [*loads, *stores]
    return formula.define([f"def body(start, stop, {', '.join(parameters)}):", *indent(lines)], quotient=quotient)


def transpose_launch(source: Any, out: Any, geometry: Sequence[Any], tiles: int) -> Launch:
    """A block turns a tile in shared memory, whose rows are padded so that a column is in different banks."""
    team = Team(BLOCK, TILE * (TILE + 1), source.dtype)
    return Launch(_transpose, source, out, *geometry, team, over=tiles * BLOCK, cost=1)


def _transpose(
    start: int,
    stop: int,
    source: Any,
    out: Any,
    layout: Any,
    rows: int,
    columns: int,
    source_row: int,
    out_row: int,
    cells: Any,
) -> None:
    tile, lane, first = quotient(start, BLOCK), start & TILE - 1, quotient(start & BLOCK - 1, TILE)
    width, height = columns - origin(layout, 0, tile), rows - origin(layout, 1, tile)
    theirs, ours = origin(layout, 2, tile) + lane, origin(layout, 3, tile) + lane
    barrier()  # the last tile may still be being read
    for step in range(TILE * TILE // BLOCK):
        i = first + step * (BLOCK // TILE)
        cells[i * (TILE + 1) + lane] = source[theirs + min(i, height - 1) * source_row - max(lane + 1 - width, 0)]
    barrier()
    for step in range(TILE * TILE // BLOCK):
        j = first + step * (BLOCK // TILE)
        if j < width and lane < height:
            out[ours + j * out_row] = cells[lane * (TILE + 1) + j]
