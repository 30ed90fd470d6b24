"""Anchors, which are fixed boxes, and other boxes as offsets from them. As in MXNet, no gradient passes these."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.ops.core import Array, Call, Draw, Fixed, ops
from gradloom.ops.core.spec import one_of
from gradloom.ops.families import composite
from gradloom.ops.indexing.selection import checked_indices, gathered
from gradloom.ops.nn.conv.sliding import check_images
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.creation import positions, vector_of
from gradloom.ops.shape.movement import broadcast, divided, reshaped

from .boxes import converted, sample_boxes


def as_numbers(values: Any, what: str, count: int | None = None) -> list[float]:
    """An option that is one number or several."""
    numbers = np.ravel(np.asarray(values, float)).tolist()
    if not numbers or count not in (None, len(numbers)):
        raise ValueError(f"{what} must hold {count or 'some'} numbers, not {values!r}")
    return numbers


def constant(result: Array, like: Array) -> Array:
    """A result in an input's dtype, with a gradient of zero."""
    return ops.stop_gradient(ops.cast(result, like.dtype))


def on_grid(corners: Sequence[float], rows: Array, columns: Array) -> Array:
    """Boxes, whose corners follow one another, moved to each point of a grid, as (rows, columns, boxes, 4)."""
    grid = rows.size, columns.size, 1, 1
    x, y = broadcast(reshaped(columns, grid[1:]), grid), broadcast(reshaped(rows, (rows.size, 1, 1, 1)), grid)
    return ops._join(x, y, x, y, axis=3) + reshaped(vector_of(corners, rows.spec), (len(corners) // 4, 4))


def _sample_prior(draw: Draw) -> Call:
    sizes, ratios = draw.choice((0.5,), (0.75, 0.25)), draw.choice((1.0,), (2.0, 1.0, 0.5))
    data = draw.array((1, 1, draw.integer(1, 3), draw.integer(1, 4)))
    return Call(data, sizes, ratios, draw.flag(), draw.choice((-1, -1), (0.25, 0.125)), draw.choice((0.5, 0.5), (0, 1)))


@composite(sample=_sample_prior)
def contrib_MultiBoxPrior(
    data: Array,
    sizes: Any = (1,),
    ratios: Any = (1,),
    clip: bool = False,
    steps: Any = (-1, -1),
    offsets: Any = (0.5, 0.5),
) -> Array:
    """Anchors around each pixel of a feature map, as corners in shares of the image, in the shape (1, anchors, 4).

    A pixel has one for each of ``sizes`` with the first of ``ratios``, and one for each other ratio with the first
    size. ``steps`` and ``offsets`` place the pixels' centres, down and across; by default they fill the image.
    """
    check_images(data)
    sizes, ratios = as_numbers(sizes, "sizes"), as_numbers(ratios, "ratios")
    height, width = data.shape[2:]
    if min(ratios) <= 0 or not height * width:
        raise ValueError(f"ratios must be positive and the map have pixels, not {ratios} and {data.shape}")
    corners = []
    for size, ratio in [*((size, ratios[0]) for size in sizes), *((sizes[0], ratio) for ratio in ratios[1:])]:
        across, down = size * height / width * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2
        corners += [-across, -down, across, down]
    dtype, places = widened(data).spec.dtype, (as_numbers(steps, "steps", 2), as_numbers(offsets, "offsets", 2))
    centres = [
        (positions((size,), data.context, dtype) + offset) * (step if step > 0 else 1 / size)
        for size, step, offset in zip((height, width), *places, strict=True)
    ]
    boxes = on_grid(corners, *centres)
    return ops.cast(reshaped(ops.clip(boxes, 0, 1) if clip else boxes, (1, boxes.size // 4, 4)), data.dtype)


def offsets_of(boxes: Array, anchors: Array) -> Array:
    """How far each box's centre is from its anchor's, in that one's sizes, and the logs of their sizes' ratios."""
    (centre, size), (origin, unit) = (divided(converted(x, "corner", "center"), 2, (2, 2)) for x in (boxes, anchors))
    return ops._join((centre - origin) / unit, ops.log(size / unit), axis=2)


def at_offsets(offsets: Array, anchors: Array, most_growth: float = math.inf) -> Array:
    """The inverse of ``offsets_of``, for anchors that are given by their centres."""
    (shift, growth), (origin, unit) = divided(offsets, 2, (2, 2)), divided(anchors, 2, (2, 2))
    centre, half = origin + shift * unit, ops.exp(ops.minimum(growth, most_growth)) * unit / 2
    return ops._join(centre - half, centre + half, axis=2)


def _check_boxes(**arrays: Array) -> None:
    for name, boxes in arrays.items():
        if boxes.ndim != 3 or boxes.shape[2] != 4:
            raise ValueError(f"{name} must have shape (batch, boxes, 4), not {boxes.shape}")


def _sample_encode(draw: Draw) -> Call:
    batch, count, targets = draw.size(2), draw.size(), draw.integer(1, 3)
    samples = Fixed(draw.rng.integers(-1, 2, (batch, count)).astype(draw.dtype))
    boxes = [sample_boxes(draw, (batch, size), "corner") for size in (count, targets)]
    return Call(samples, draw.indices((batch, count), targets), *boxes, draw.array((4,)), draw.array((4,), 0.5, 2))


@composite(sample=_sample_encode, outputs=2, parameters=lambda data: {"means": (4,), "stds": (4,)})
def contrib_box_encode(
    samples: Array, matches: Array, anchors: Array, refs: Array, means: Array, stds: Array
) -> list[Array]:
    """The offsets from each anchor to the box of ``refs`` that it ``matches``, less ``means`` and over ``stds``.

    The second result is 1 for the anchors whose ``samples`` are positive. For the others both results are 0.
    """
    _check_boxes(anchors=anchors, refs=refs)
    column = (*anchors.shape[:2], 1)
    if not samples.shape == matches.shape == column[:2] or len(refs) != column[0] or {means.size, stds.size} != {4}:
        raise ValueError(f"samples and matches must have shape {column[:2]}, refs that batch, and means and stds 4")
    is_positive = reshaped(samples > 0.5, column)
    chosen = ops._keep(reshaped(matches, column), ops.cast(is_positive, matches.dtype))
    offsets = offsets_of(gathered(widened(refs), checked_indices(chosen, refs.shape[1])), widened(anchors))
    mask = broadcast(ops.cast(is_positive, offsets.dtype), anchors.shape)
    targets = ops._keep((offsets - reshaped(widened(means), (4,))) / reshaped(widened(stds), (4,)), mask)
    return [constant(targets, anchors), constant(mask, anchors)]


def _sample_decode(draw: Draw) -> Call:
    format, count = draw.choice("center", "corner"), draw.size()
    stds = [draw.number(0.1, 0.5) for _ in range(4)]
    data, anchors = draw.array((draw.size(2), count, 4)), sample_boxes(draw, (1, count), format)
    return Call(data, anchors, *stds, draw.choice(-1.0, 0.3), format)


@composite(sample=_sample_decode)
def contrib_box_decode(
    data: Array,
    anchors: Array,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: str = "center",
) -> Array:
    """The corners of the boxes at some offsets from anchors, once those are multiplied by the four ``std`` options.

    A positive ``clip`` bounds the logarithm of a box's growth. ``format`` is that of the anchors.
    """
    _check_boxes(data=data, anchors=anchors)
    if anchors.shape[0] not in (1, data.shape[0]) or anchors.shape[1] != data.shape[1]:
        raise ValueError(f"anchors of shape {anchors.shape} do not fit offsets of shape {data.shape}")
    centred = converted(widened(anchors), one_of(format, "format", "center", "corner"), "center")
    offsets = widened(data) * vector_of((std0, std1, std2, std3), centred.spec)
    return constant(at_offsets(offsets, centred, clip if clip > 0 else math.inf), data)
