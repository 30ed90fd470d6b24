"""Bounding boxes, as corners ``(left, top, right, bottom)`` or as centres ``(x, y, width, height)``."""

import math
from typing import Any

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by, folding, meet, place_in_team, team_for
from gradloom.engine.launch import Launch, Number, Shape, Slot, Write
from gradloom.engine.scalar import minimum, real
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.spec import as_int, one_of
from gradloom.ops.families import Fused, composite, kernel
from gradloom.ops.indexing.selection import gathered, indices_as
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.movement import divided, reshaped, sliced

_FORMATS = ("corner", "center")
_LOOK_AHEAD = 8  # places that a lane tries before its team confers


def converted(boxes: Array, source: str, target: str) -> Array:
    """Boxes in another of the two formats."""
    if source == target:
        return boxes
    axis = boxes.ndim - 1
    first, second = divided(boxes, axis, (2, 2))
    if target == "corner":
        return ops._join(first - second / 2, first + second / 2, axis=axis)
    return ops._join((first + second) / 2, second - first, axis=axis)


@Fused
def overlap(*edges: Array) -> Array:
    """The intersection over the union, from the four edges of some boxes and then those of others."""
    left, top, right, bottom, other_left, other_top, other_right, other_bottom = edges
    width = ops.relu(ops.minimum(right, other_right) - ops.maximum(left, other_left))
    shared = width * ops.relu(ops.minimum(bottom, other_bottom) - ops.maximum(top, other_top))
    both = (right - left) * (bottom - top) + (other_right - other_left) * (other_bottom - other_top)
    return shared / ops._select(shared, both - shared, 1)


def sample_boxes(draw: Draw, shape: tuple[int, ...], format: str) -> Any:
    places, sizes = draw.array((*shape, 2), 2, 4), draw.array((*shape, 2), 0.4, 3)
    return np.concatenate([places, places + sizes if format == "corner" else sizes], -1)


def _sample_iou(draw: Draw) -> Call:
    format = draw.choice(*_FORMATS)
    return Call(sample_boxes(draw, draw.shape(2, 3)[:-1], format), sample_boxes(draw, draw.shape(1, 2), format), format)


@composite(sample=_sample_iou)
def contrib_box_iou(lhs: Array, rhs: Array, format: str = "corner") -> Array:
    """The area of the intersection over that of the union, for each box of ``lhs`` with each box of ``rhs``."""
    one_of(format, "format", *_FORMATS)
    if lhs.shape[-1:] != (4,) or rhs.shape[-1:] != (4,):
        raise ValueError(f"the last axes of shapes {lhs.shape} and {rhs.shape} must hold 4 coordinates")
    pairs = reshaped(lhs, (lhs.size // 4, 1, 4)), reshaped(rhs, (1, rhs.size // 4, 4))
    corners = [converted(widened(boxes), format, "corner") for boxes in pairs]  # an area soon outgrows float16
    edges = [edge for boxes in corners for edge in divided(boxes, 2, (1,) * 4)]
    return reshaped(ops.cast(overlap(*edges), lhs.dtype), lhs.shape[:-1] + rhs.shape[:-1] or (1,))


def _overlaps_beyond(a: Any, b: Any, limit: float) -> bool:
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if not (width > 0 and height > 0):
        return limit < 0
    both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (both - width * height) > limit


_least = folding(minimum)


def _suppress(
    start: int, stop: int, boxes: Any, classes: Any, eligible: Any, order: Any, limit: Any, out: Any, most: int,
    team_size: int, cells: Span,
) -> None:  # fmt: skip
    """A team takes one image, and shares a box's rivals. The result lists the boxes that stay, and then -1."""
    for item in range(start, stop):
        n, lane, lanes = place_in_team(item, team_size)
        kept = seen = 0
        for place in range(order.shape[1]):
            i = order[n, place]
            if seen < most and kept < out.shape[1] and eligible[n, i] != 0:
                seen, rival = seen + 1, lane
                while rival < kept:
                    j = out[n, rival]
                    if classes[n, i] == classes[n, j] and _overlaps_beyond(boxes[n][i], boxes[n][j], real(limit)):
                        break
                    rival += lanes
                if _least(real(rival >= kept), lane, lanes, cells):
                    if kept & lanes - 1 == lane:  # which is also the one lane that reads it
                        out[n, kept] = i
                    kept += 1
        for place in range(kept + lane, out.shape[1], lanes):
            out[n, place] = -1


def _lower_survivors(
    boxes: Slot, classes: Slot, eligible: Slot, order: Slot, limit: Number, out: Slot, *, most: int, room: int
) -> Launch:
    images, count = order.shape
    lanes, team = team_for(out.on_gpu, count, boxes.dtype)
    arguments = boxes, classes, eligible, order, limit, Write(out), most, lanes, team
    return Launch(_suppress, *arguments, over=images * lanes, cost=2 * count + most * room)


@kernel(_lower_survivors, grad=NO_GRADIENT, any_dtype=["order"])
def _survivors(boxes: Spec, classes: Spec, eligible: Spec, order: Spec, limit: float, *, most: int, room: int) -> Spec:
    """For each image, the first ``room`` boxes that stay among its ``most`` first eligible ones, and then -1."""
    return order.like((order.shape[0], room))


def _sample_nms(draw: Draw) -> Call:
    shape, formats = draw.shape(), {"in_format": draw.choice(*_FORMATS), "out_format": draw.choice(*_FORMATS)}
    margin = 0.5 if draw.purpose == "gradients" else 0  # so that a small step changes no class
    classes = (draw.rng.integers(0, 3, (*shape, 1)) + margin).astype(draw.dtype)
    labels, boxes = [classes, draw.array((*shape, 1), -0.2, 1)], sample_boxes(draw, shape, formats["in_format"])
    boxes_first = draw.flag()
    data = np.concatenate([boxes, *labels] if boxes_first else [*labels, boxes], -1)
    places = (0, 5, draw.choice(4, -1)) if boxes_first else (2, 1, draw.choice(0, -1))
    limits = draw.choice(0.31, 0.07), draw.choice(0.0, 0.3), draw.choice(-1, 3)
    return Call(data, *limits, *places, -1 if margin else draw.choice(-1, 1), draw.flag(), **formats)


@composite(sample=_sample_nms, aliases=["contrib_box_non_maximum_suppression"])
def contrib_box_nms(
    data: Array,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Array:
    """Detections by falling score, without those that overlap a better one, and then rows of -1.

    Each row of the last two axes is a detection, with its box from ``coord_start`` on, its score and, unless
    ``id_index`` is negative, its class. Only the best ``topk`` that score above ``valid_thresh`` and are not of class
    ``background_id`` take part. A box suppresses those of its class, or with ``force_suppress`` of any, whose
    ``box_iou`` with it exceeds ``overlap_thresh``.
    """
    one_of(in_format, "in_format", *_FORMATS)
    one_of(out_format, "out_format", *_FORMATS)
    if data.ndim < 2:
        raise ValueError(f"shape {data.shape} does not hold rows of detections")
    images, (count, width) = math.prod(data.shape[:-2]), data.shape[-2:]
    rows = reshaped(data, (images, count, width))

    def field(start: int, what: str, size: int = 1) -> Array:
        if not 0 <= as_int(start, what) <= width - size:
            raise ValueError(f"{what} {start} does not fit in rows of {width} elements")
        return reshaped(sliced(rows, 2, start, start + size), (images, count, size)[: 2 + (size > 1)])

    boxes, scores = field(coord_start, "coord_start", 4), field(score_index, "score_index")
    eligible, classes = scores > valid_thresh, ops.zeros_like(scores)
    if id_index >= 0:
        ids = ops.trunc(field(id_index, "id_index"))
        eligible, classes = eligible * (ids != background_id), classes if force_suppress else ids
    order = ops.argsort(scores, is_ascend=False, dtype=dtypes.INT64)
    most = count if as_int(topk, "topk") < 0 else min(int(topk), count)
    corners = converted(widened(boxes), in_format, "corner")  # rounding them would move an overlap past the limit
    kept = _survivors(corners, widened(classes), widened(eligible), order, overlap_thresh, most=most, room=count)
    if in_format != out_format:
        before, after = sliced(rows, 2, 0, coord_start), sliced(rows, 2, coord_start + 4, None)
        rows = ops._join(before, converted(boxes, in_format, out_format), after, axis=2)
    kept = reshaped(kept, (images, count, 1))
    return reshaped(ops._select(ops.cast(kept >= 0, data.dtype), gathered(rows, ops.relu(kept)), -1), data.shape)


def _first_free(order: Span, eligible: Span, rows: Span, columns: Span, place: int, lanes: int) -> int:
    """Among a lane's next few places, the first whose element may still be a pair, or else the count of all places."""
    for _ in range(_LOOK_AHEAD):
        if place < len(order):
            i, j = divided_by(order[place], len(columns))
            if eligible[order[place]] != 0 and rows[i] < 0 and columns[j] < 0:
                return place
        place += lanes
    return len(order)


def _match_in_order(
    start: int, stop: int, order: Any, eligible: Any, rows: Any, columns: Any, most: int, team_size: int, cells: Span
) -> None:
    """A team takes one matrix, whose elements ``order`` lists from the best to the worst."""
    for item in range(start, stop):
        n, lane, lanes = place_in_team(item, team_size)
        for i in range(lane, rows.shape[1], lanes):
            rows[n, i] = -1
        for j in range(lane, columns.shape[1], lanes):
            columns[n, j] = -1
        pairs = place = 0
        while pairs < most and place < order.shape[1]:
            meet(lanes)
            own = _first_free(order[n], eligible[n], rows[n], columns[n], place + lane, lanes)
            found = _least(own, lane, lanes, cells)
            if found == order.shape[1]:
                place += _LOOK_AHEAD * lanes
                continue
            i, j = divided_by(order[n, found], columns.shape[1])
            if lane == 0:
                rows[n, i], columns[n, j] = j, i
            pairs, place = pairs + 1, found + 1


def _lower_matches(order: Slot, eligible: Slot, rows: Slot, columns: Slot, *, shape: Shape, most: int) -> Launch:
    (count, length), whole = order.shape, dtypes.INT64
    lanes, team = team_for(order.on_gpu, length, whole)
    arguments = order, eligible, Write(rows), Write(columns), most, lanes, team
    return Launch(_match_in_order, *arguments, over=count * lanes, cost=5 * length + sum(shape), real=whole)


@kernel(_lower_matches, grad=NO_GRADIENT, any_dtype=["order"])
def _matches(order: Spec, eligible: Spec, *, shape: Shape, most: int) -> list[Spec]:
    return [order.like((order.shape[0], size)) for size in shape]


def greedy_matches(scores: Array, threshold: float, is_ascend: bool = False, most: int = -1) -> list[Array]:
    """``bipartite_matching`` of a stack of matrices, as int64."""
    count, *shape = scores.shape
    flat = reshaped(scores, (count, math.prod(shape)))
    order = ops.argsort(flat, is_ascend=is_ascend, dtype=dtypes.INT64)
    eligible = flat < threshold if is_ascend else flat > threshold
    return _matches(order, eligible, shape=tuple(shape), most=min(*shape, most) if most > 0 else min(shape))


def _sample_matching(draw: Draw) -> Call:
    return Call(draw.array(draw.shape(2, 4)), draw.flag(), draw.choice(0.3, -1.2), draw.choice(-1, 2))


@composite(sample=_sample_matching, outputs=2)
def contrib_bipartite_matching(
    data: Array, is_ascend: bool = False, threshold: float | None = None, topk: int = -1
) -> list[Array]:
    """Pairs rows with columns of each matrix of scores, best first. It gives each row's column and each column's row.

    A pair must score above ``threshold``, or with ``is_ascend`` below it, and there are at most ``topk``. Those that
    are left get -1.
    """
    if data.ndim < 2 or threshold is None:
        raise ValueError(f"it takes matrices and a threshold, not shape {data.shape} and {threshold}")
    *outer, rows, columns = data.shape
    scores = reshaped(data, (math.prod(outer), rows, columns))
    found = greedy_matches(scores, threshold, bool(is_ascend), as_int(topk, "topk"))
    pairs = zip(found, (rows, columns), (columns, rows), strict=True)
    return [reshaped(indices_as(partners, data.dtype, stop), (*outer, size)) for partners, size, stop in pairs]
