"""Finds the results of Winograd's method that rounding may have swamped, and sums them directly.

Each comes with an energy, a sum of squares over all that was mixed into it. Its error is about a millionth of the size
that this energy leads one to expect. A result far below that size is in doubt: it may lie beside an outlier, or be a
true zero. So is any whose energy is not finite. Ordinary results are so small only by chance, and seldom together.
"""

from collections.abc import Callable

import numpy as np

from gradloom.engine.compiler.builtin import Builtin, Shared, Target
from gradloom.engine.compiler.kernel_types import Span, Vector
from gradloom.engine.launch import Shape
from gradloom.engine.scalar import accumulate
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.engine.simd.tile import tile
from gradloom.engine.simd.vectors import (
    add,
    filled,
    load,
    load_row,
    multiply,
    multiply_add,
    store,
    where_beats,
    where_equal,
)

_SHARE = 1 / 36  # of its energy, that the square of an ordinary result is

# The square of a result over the expected one.
_FAINT = 2.0**-18  # it is in doubt if a crowd of its tile are
_CROWD = 4.0
_LOST = 2.0**-28  # it is in doubt alone, since it may be nothing but error
_FAINT_WEIGHT = 2.0**-20  # a weight is cheaper to sum again, so it needs no crowd


@Builtin
def _least_square(target: Target) -> Callable[[], float]:
    """Below this, the squares in an energy may have vanished."""
    least = float(np.finfo(target.real).tiny)
    return lambda: least


def _expected_square(results: Span, pitch: int, rows: int, columns: int, energy: Vector) -> Vector:
    """For a tile of vectors. It is negative where all is zero, so that nothing falls short of it.

    Terms of one sign add up to more than their energy foretells, so the results' own squares count too.
    """
    lanes, _ = vector_sizes()
    total = squares = filled(0, 0.0)
    for y in range(rows):
        line = filled(0, 0.0)
        for x in range(columns):
            values = load(results, y * pitch + x * lanes)
            line, total = multiply_add(values, values, line), add(total, values)
        squares = add(squares, line)
    expected = multiply_add(squares, 0.25 / (rows * columns), multiply(energy, _SHARE))
    return where_equal(expected, 0.0, where_equal(total, 0.0, -1.0, expected), expected)


def _bound(expected: Vector, ratio: float) -> Vector:
    """What a sound result's square beats. It is NaN, which nothing beats, if the expected one is not finite."""
    return add(multiply_add(expected, ratio, _least_square()), multiply(expected, 0.0))


def _lane_total(values: Vector, count: int, cells: Span) -> float:
    """The sum of a vector's first lanes, by way of some cells."""
    store(cells, 0, values)
    total = 0.0
    for lane in range(vector_sizes()[0]):
        value = cells[lane]
        total = accumulate(total, value if lane < count else 0.0)
    return total


def doubtful_rows(results: Span, pitch: int, shape: Shape, energy: Vector, cells: Span) -> int:
    """In a kernel: a bit for each row of a tile that must be summed directly.

    ``shape`` is its rows, its columns and the lanes that have a filter. ``cells`` has room for five vectors.
    """
    (rows, columns, filters), (lanes, _) = shape, vector_sizes()
    expected, whole = _expected_square(results, pitch, rows, columns, energy), filled(0, 0.0)
    faint, lost = _bound(expected, _FAINT), _bound(expected, _LOST)
    for y in range(rows):
        doubts = filled(0, 0.0)
        for x in range(columns):
            values = load(results, y * pitch + x * lanes)
            square = multiply(values, values)
            doubts = add(doubts, where_beats(square, faint, 0.0, where_beats(square, lost, 1.0, _CROWD)))
        store(cells, (y + 1) * lanes, doubts)
        whole = add(whole, doubts)
    chosen = 0
    if _lane_total(whole, filters, cells) >= _CROWD:
        for y in range(rows):
            if _lane_total(load(cells, (y + 1) * lanes), filters, cells):
                chosen |= 1 << y
    return chosen


@Shared
def convolve_row(
    results: Span, count: int, image: Span, image_shape: Shape, top: int, left: int, taps: Span, tap_step: int
) -> None:
    """A vector of filters over a few neighbouring windows. The last of the shape says if channels are in blocks."""
    (channels, height, width, is_blocked), (lanes, panel) = image_shape, vector_sizes()
    pixel_step, channel_step = (lanes, 1) if is_blocked else (1, height * width)
    for x in range(count):
        store(results, x * lanes, 0.0)
    for tap in range(9):
        y, x = top + tap // 3, left + tap % 3
        first, last = max(-x, 0), min(count, width - x)
        if 0 <= y < height and first < last:
            sums = results[first * lanes :]
            for c in range(0, channels, lanes):
                pixels = image[c * height * width + (y * width + x + first) * pixel_step :]
                tile(
                    last - first, lanes, min(lanes, channels - c), pixels, pixel_step, channel_step,
                    taps[tap * tap_step + c * panel :], panel, sums, lanes, sums, lanes,
                )  # fmt: skip


def mend_weights(
    taps: Span, count: int, energy: Vector, cells: Span, data: Span, first: int, heads: Span, k: int, pads: Shape
) -> None:
    """In a kernel: mend the gradients of filter ``k`` for a vector of channels. ``cells`` has room for ten vectors."""
    lanes, _ = vector_sizes()
    bound = _bound(_expected_square(taps, 3 * lanes, 3, 3, energy), _FAINT_WEIGHT)
    whole = filled(0, 0.0)
    for tap in range(9):
        values = load(taps, tap * lanes)
        doubts = where_beats(multiply(values, values), bound, 0.0, 1.0)
        store(cells, (tap + 1) * lanes, doubts)
        whole = add(whole, doubts)
    for tap in range(9 if _lane_total(whole, count, cells) else 0):
        for lane in range(count):
            if cells[(tap + 1) * lanes + lane]:
                shift = tap // 3 - pads[0], tap % 3 - pads[1]
                taps[tap * lanes + lane] = _correlation(data, first + lane, heads, k, shift, cells)


def _correlation(data: Span, c: int, heads: Span, k: int, shift: Shape, cells: Span) -> np.float64:
    """The sum of a filter's heads times a shifted channel."""
    (batch, _, height, width), (down, across), (lanes, _) = data.shape, shift, vector_sizes()
    left, total = max(-across, 0), np.float64(0)
    length = max(min(heads.shape[3], width - across) - left, 0)
    for n in range(batch):
        pixels, own, sums = data[n, c], heads[n, k], filled(0, 0.0)
        for x in range(0, length, lanes):
            strip = filled(0, 0.0)
            for y in range(max(-down, 0), min(heads.shape[2], height - down)):
                under = load_row(pixels[y + down], left + across, length, x, 1)
                strip = multiply_add(under, load_row(own[y], left, length, x, 1), strip)
            sums = add(sums, strip)
        total += _lane_total(sums, lanes, cells)
    return total
