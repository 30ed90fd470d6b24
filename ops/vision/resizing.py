"""Giving images another size."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.cuda.teams import divided_by, parts_for
from gradloom.engine.launch import Launch, Shape, Slot, Table, Write
from gradloom.engine.scalar import real
from gradloom.ops.core import Array, Call, Draw, Spec, ops
from gradloom.ops.core.spec import around, as_int, as_ints, one_of, with_size
from gradloom.ops.families import composite, kernel
from gradloom.ops.families.parts import in_parts
from gradloom.ops.nn.conv.sliding import Axis, check_images, per_axis
from gradloom.ops.shape.movement import reshaped
from gradloom.ops.shape.shaping import check_count


class Mixing(NamedTuple):
    """A sparse matrix that takes an axis from one size to another."""

    kind: str  # "average", or linear interpolation between aligned "corners" or pixels' "centres"
    old: int
    new: int
    is_transposed: bool = False

    def _terms(self, i: int) -> list[tuple[int, int, int]]:
        """The old positions that a new one mixes, each with its weight's numerator and denominator."""
        if self.kind == "average":
            span = range(i * self.old // self.new, -(-(i + 1) * self.old // self.new))
            return [(j, 1, len(span)) for j in span]
        if self.kind == "corners" or self.new == 1:
            place, unit = i * (self.old - 1), max(self.new - 1, 1)
        else:
            place, unit = (2 * i + 1) * self.old - self.new, 2 * self.new
        j, rest = divmod(min(max(place, 0), (self.old - 1) * unit), unit)
        return [(j, unit - rest, unit), (j + 1, rest, unit)][: 2 if rest else 1]

    def rows(self) -> list[list[tuple[int, int, int]]]:
        rows = [self._terms(i) for i in range(self.new)]
        if not self.is_transposed:
            return rows
        columns: list[list[tuple[int, int, int]]] = [[] for _ in range(self.old)]
        for i, row in enumerate(rows):
            for j, numerator, denominator in row:
                columns[j].append((i, numerator, denominator))
        return columns


def _divide(start: int, stop: int, numerators: Any, denominators: Any, out: Any) -> None:
    for i in range(start, stop):
        out[i] = real(numerators[i]) / real(denominators[i])


def _mix_elements(start: int, stop: int, data: Any, out: Any, starts: Any, sources: Any, weights: Any) -> None:
    """A GPU's item is one part of one element's terms."""
    line, k = divided_by(start, out.shape[3])
    line, i = divided_by(line, out.shape[2])
    part, outer = divided_by(line, out.shape[1])
    total, term = 0.0, starts[i] + part
    while term < starts[i + 1]:
        total, term = total + weights[term] * data[outer, sources[term], k], term + len(out)
    out[part, outer, i, k] = total


def _mix_lines(start: int, stop: int, data: Any, out: Any, starts: Any, sources: Any, weights: Any) -> None:
    for item in range(start, stop):
        outer, i = item // out.shape[1], item % out.shape[1]
        line = out[outer, i]
        for k in range(len(line)):
            line[k] = 0.0
        for term in range(starts[i], starts[i + 1]):
            weight, source = weights[term], data[outer, sources[term]]
            for k in range(len(line)):
                line[k] += weight * source[k]


def _mix_rows(start: int, stop: int, data: Any, out: Any, starts: Any, sources: Any, weights: Any) -> None:
    """Along the last axis. An item is four rows, which share the walk through the table."""
    for item in range(start, stop):
        a, last = 4 * item, len(out) - 1
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for i in range(out.shape[1]):
            p, q, r, s, term = 0.0, 0.0, 0.0, 0.0, starts[i]
            while term < starts[i + 1]:
                weight, j, term = weights[term], sources[term], term + 1
                p, q, r, s = (
                    p + weight * data[a, j],
                    q + weight * data[b, j],
                    r + weight * data[c, j],
                    s + weight * data[d, j],
                )
            out[a, i], out[b, i], out[c, i], out[d, i] = p, q, r, s


def _lower_mix(data: Slot, out: Slot, *, mixing: Mixing) -> Iterator[Launch]:
    rows, (outer, size, inner) = mixing.rows(), out.shape
    sources, numerators, denominators = map(Table, zip(*itertools.chain(*rows), strict=True))
    weights = out.temporary(len(sources.values))
    yield Launch(_divide, numerators, denominators, Write(weights), over=weights.size, cost=1)
    matrix, terms = (Table([0, *itertools.accumulate(map(len, rows))]), sources, weights), weights.size / size
    if out.on_gpu:
        sums, finish = in_parts(out, parts_for(out.size, max(map(len, rows))))
        yield Launch(_mix_elements, data, Write(sums), *matrix, over=sums.size, cost=1)
        yield from finish
    elif inner > 1:
        yield Launch(_mix_lines, data, Write(out), *matrix, over=outer * size, cost=(terms + 1) * (3 + 0.1 * inner))
    else:
        arrays = data.reshape(*data.shape[:2]), Write(out.reshape(outer, size))
        yield Launch(_mix_rows, *arrays, *matrix, over=-(-outer // 4), cost=2 * weights.size)


@kernel(_lower_mix, grad=lambda g, mixing: _mix(g, mixing=mixing._replace(is_transposed=not mixing.is_transposed)))
def _mix(data: Spec, *, mixing: Mixing) -> Spec:
    """Along the second of three axes."""
    return data.like(with_size(data.shape, 1, mixing.old if mixing.is_transposed else mixing.new))


def _resized(data: Array, size: Shape, kind: str) -> Any:
    if min(*size, *data.shape[2:]) < 1:
        raise ValueError(f"an image of {data.shape[2:]} cannot be resized to {size}")
    for axis in (2, 3) if size[0] < data.shape[2] else (3, 2):  # mixing within rows is slower, so it gets the fewest
        if (mixing := Mixing(kind, data.shape[axis], size[axis - 2])).old != mixing.new:
            mixed = _mix(reshaped(data, around(data.shape, axis)), mixing=mixing)
            data = reshaped(mixed, with_size(data.shape, axis, mixing.new))
    return data


def _sample_images(draw: Draw) -> Any:
    return draw.array((draw.size(2), draw.size(2), draw.integer(1, 5), max(draw.length(), 1)))


_PARITY_MODES = "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"


def _sample_resize(draw: Draw) -> Call:
    data, options = _sample_images(draw), {"align_corners": not draw.flag()}
    scales = {name: draw.choice(2.0, 1.25, 3.5) for name in ("scale_height", "scale_width")}
    return draw.choice(
        Call(data, height=draw.integer(1, 7), width=draw.integer(1, 9), **options),
        Call(data, **scales, mode=draw.choice("size", "odd_scale"), **options),
        Call(data, _sample_images(draw), mode="like", **options),
        Call(data, mode=draw.choice(*_PARITY_MODES[min(data.shape[2:]) == 1 :]), **options),
    )


def _scaled(size: int, scale: float | None, keeps_odd: bool) -> int:
    if scale is None:
        raise ValueError("scale_height and scale_width must both be given")
    odd = size % 2 if keeps_odd else 0
    return int(np.float32(size - odd) * np.float32(scale)) + odd  # in float32, 10 * 0.7 is not short of 7


@composite(sample=_sample_resize, uses={"like": lambda mode: mode == "like"})
def contrib_BilinearResize2D(
    data: Array,
    like: Array | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> Array:
    """Images resized by bilinear interpolation, with their corner pixels aligned or else their outer edges.

    In ``mode`` "size" the result has ``height`` and ``width``, or the old sizes times the scales if those are given.
    "odd_scale" takes an odd size to ``(size - 1) * scale + 1``, "like" takes the size of another array's images, and
    "to_even_down", "to_even_up", "to_odd_down" and "to_odd_up" change a size by at most one.
    """
    check_images(data)
    image = data.shape[2:]
    if one_of(mode, "mode", "size", "odd_scale", "like", *_PARITY_MODES) == "like":
        if like is None:
            raise ValueError("mode 'like' needs the array like")
        check_images(like, "like")
        size = like.shape[2:]
    elif mode in _PARITY_MODES:
        size = tuple(n if n % 2 == ("odd" in mode) else n + 1 if mode.endswith("up") else n - 1 for n in image)
    elif mode == "size" and scale_height is None and scale_width is None:
        size = as_int(height, "height"), as_int(width, "width")
    else:
        size = tuple(
            _scaled(n, s, mode == "odd_scale") for n, s in zip(image, (scale_height, scale_width), strict=True)
        )
    return _resized(data, size, "corners" if align_corners else "centres")


def _sample_adaptive(draw: Draw) -> Call:
    return Call(_sample_images(draw), draw.choice((draw.integer(1, 6), draw.integer(1, 6)), draw.integer(1, 3), None))


@composite(sample=_sample_adaptive)
def contrib_AdaptiveAvgPooling2D(data: Array, output_size: Any = None) -> Array:
    """The averages of a grid of nearly equal windows that cover each image. ``output_size`` is one or two integers."""
    check_images(data)
    sizes = () if output_size is None else as_ints(output_size, "output_size")
    size = per_axis(sizes * 2 if len(sizes) == 1 else sizes, "output_size", 2, 1)
    if size == (1, 1):
        return ops.Pooling(data, pool_type="avg", global_pool=True)
    return _resized(data, size, "average")


def _repeated(data: Array, size: Shape) -> Any:
    check_images(data)
    if data.shape[2:] == size:
        return data
    if any(not old or new % old for old, new in zip(data.shape[2:], size, strict=True)):
        raise ValueError(f"an image of {data.shape[2:]} cannot be repeated into one of {size}")
    axes = tuple(Axis(new, old, new // old, new // old) for old, new in zip(data.shape[2:], size, strict=True))
    return ops._sum_unpool(data, axes=axes, scale=1.0)


def _upsampling_shapes(data: Shape, scale: int) -> dict[str, Shape]:
    return {"weight": (data[1], 1, *(2 * scale - scale % 2,) * 2)}


def _sample_upsampling(draw: Draw) -> Call:
    shape, scale = (draw.size(2), draw.integer(1, 2), draw.integer(1, 2), max(draw.length(), 1)), draw.choice(2, 3, 1)
    if draw.flag():
        weight = draw.array(_upsampling_shapes(shape, scale)["weight"])
        return Call(draw.array(shape), weight, scale=scale, sample_type="bilinear", num_filter=shape[1])
    images = [draw.array(shape), draw.array((*shape[:2], shape[2] * scale, shape[3] * scale))][: draw.integer(1, 2)]
    return Call(*images, scale=scale, sample_type="nearest", multi_input_mode=draw.choice("concat", "sum"))


@composite(
    sample=_sample_upsampling,
    uses={"weight": lambda sample_type: sample_type == "bilinear"},
    parameters=_upsampling_shapes,
)
def UpSampling(
    *data: Array,
    scale: int,
    sample_type: str,
    num_filter: int = 0,
    multi_input_mode: str = "concat",
    num_args: int | None = None,
    workspace: int = 512,
) -> Array:
    """Images made ``scale`` times as high and wide.

    "nearest" repeats pixels. Further arrays are brought to the first result's size, and joined along the channels or
    summed, by ``multi_input_mode``. "bilinear" takes the images and a weight of shape ``(channels, 1, k, k)``, where
    ``k`` is ``2 * scale - scale % 2``, and deconvolves each channel; ``init.Bilinear`` gives the usual weight.
    """
    check_count(data, num_args if sample_type == "nearest" else None)
    check_images(data[0])
    if as_int(scale, "scale") < 1:
        raise ValueError(f"scale must be at least 1, not {scale}")
    one_of(multi_input_mode, "multi_input_mode", "concat", "sum")
    if one_of(sample_type, "sample_type", "nearest", "bilinear") == "nearest":
        images = [_repeated(x, tuple(scale * size for size in data[0].shape[2:])) for x in data]
        if len(images) > 1 and multi_input_mode == "concat":
            return ops.concat(*images)
        return ops.add_n(*images) if len(images) > 1 else images[0]
    channels, taps = data[0].shape[1], _upsampling_shapes(data[0].shape, scale)["weight"][2:]
    if len(data) != 2 or num_filter not in (0, channels):
        raise ValueError(f"'bilinear' takes the images and a weight, and num_filter is their {channels} channels")
    options: dict[str, Any] = {
        "stride": (scale,) * 2,
        "pad": (scale // 2,) * 2,
        "num_filter": channels,
        "num_group": channels,
    }
    return ops.Deconvolution(*data, kernel=taps, **options)
