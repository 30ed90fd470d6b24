"""What single-shot detectors and region proposal networks do around their layers. No gradient passes these."""

import math
from typing import Any

import numpy as np

from gradloom.ops.core import Array, Call, Draw, Fixed, dtypes, ops
from gradloom.ops.core.spec import as_int
from gradloom.ops.families import composite
from gradloom.ops.indexing.selection import gathered, scattered
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.creation import filled, positions, vector_of
from gradloom.ops.shape.movement import broadcast, divided, permuted, reshaped, sliced

from .anchors import as_numbers, at_offsets, constant, offsets_of, on_grid
from .boxes import converted, greedy_matches, sample_boxes

_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LEAST_OVERLAP = 1e-6  # with which an object can claim an anchor


def _column(x: Array) -> Array:
    return reshaped(x, (*x.shape, 1))


def _ranked(scores: Array) -> Array:
    """The positions of each row's elements, from the largest to the smallest."""
    return ops.argsort(scores, is_ascend=False, dtype=dtypes.INT64)


def _anchor_count(anchor: Array, scores: Array) -> int:
    if anchor.ndim != 3 or (anchor.shape[0], anchor.shape[2]) != (1, 4):
        raise ValueError(f"anchor must have shape (1, anchors, 4), not {anchor.shape}")
    if scores.ndim != 3 or scores.shape[1] < 2 or scores.shape[2] != anchor.shape[1]:
        raise ValueError(f"the scores must have shape (batch, 2 or more, {anchor.shape[1]}), not {scores.shape}")
    return anchor.shape[1]


def _hardest(candidates: Array, scores: Array, wanted: Array) -> Array:
    """In each image, so many of the candidates as are wanted, of those that look least like the background."""
    background = reshaped(sliced(ops.softmax(scores, axis=1), 1, 0, 1), candidates.shape)
    order = ops.argsort(ops._select(candidates, background, 2), dtype=dtypes.INT64)
    return candidates * (ops.argsort(order, dtype=candidates.dtype) < wanted)


def _sample_target(draw: Draw) -> Call:
    batch, count, objects = draw.size(2), draw.integer(1, 9), draw.integer(1, 3)
    classes = draw.rng.integers(0, 2, (batch, objects, 1)).astype(draw.dtype)
    label = np.concatenate([classes, sample_boxes(draw, (batch, objects), "corner")], -1)
    label[:, draw.choice(objects, 1, 0) :] = -1
    anchor, scores = sample_boxes(draw, (1, count), "corner"), draw.array((batch, 3, count))
    mining = draw.choice(-1.0, 1.5), draw.choice(0.51, 0.21), draw.choice(0, 2)
    return Call(anchor, Fixed(label), scores, draw.choice(0.31, 0.11), draw.choice(-1.0, -2.0), *mining)


@composite(sample=_sample_target, outputs=3)
def contrib_MultiBoxTarget(
    anchor: Array,
    label: Array,
    cls_pred: Array,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Any = _VARIANCES,
) -> list[Array]:
    """What each anchor should predict: its offsets over ``variances``, a mask for those, and its class plus 1.

    A row of ``label`` is a class and four corners, and a class of -1 ends an image's objects. Each object claims the
    anchor that overlaps it most, and other anchors take one that they overlap by more than ``overlap_threshold``. The
    rest are the background, class 0. With a positive ``negative_mining_ratio``, only so many for each matched anchor
    are: those that overlap less than ``negative_mining_thresh`` and that ``cls_pred`` gets most wrong. The others, and
    all in an image without objects, get ``ignore_label``.
    """
    count = _anchor_count(anchor, cls_pred)
    if label.ndim != 3 or label.shape[0] != cls_pred.shape[0] or label.shape[1] < 1 or label.shape[2] < 5:
        raise ValueError(f"label must have shape ({cls_pred.shape[0]}, objects, 5 or more), not {label.shape}")
    (batch, objects, _), anchors = label.shape, widened(anchor)
    rows = ops.cast(sliced(label, 2, 0, 5), anchors.dtype)
    classes, boxes = divided(rows, 2, (1, 4))
    is_object = reshaped(ops.cumsum(classes == -1, 1) == 0, (batch, 1, objects))
    overlaps = permuted(ops.contrib_box_iou(reshaped(anchors, (count, 4)), boxes), (1, 0, 2))
    overlaps = ops._select(is_object, overlaps, -1)

    claimed, best = greedy_matches(overlaps, _LEAST_OVERLAP)[0], ops.max(overlaps, axis=2)
    match = ops._select(claimed >= 0, claimed, ops.argmax(overlaps, 2, dtype=dtypes.INT64))
    is_matched = ops.cast(claimed >= 0, best.dtype)
    if overlap_threshold > 0:
        is_matched = ops.maximum(is_matched, best > overlap_threshold)
    is_background = (is_matched == 0) * reshaped(sliced(is_object, 2, 0, 1), (batch, 1))
    if negative_mining_ratio > 0:
        wanted = ops.floor(ops.sum(is_matched, axis=1, keepdims=True) * negative_mining_ratio)
        wanted = ops.maximum(wanted, as_int(minimum_negative_samples, "minimum_negative_samples"))
        is_background = _hardest(is_background * (best < negative_mining_thresh), widened(cls_pred), wanted)

    own_class, own_box = divided(gathered(rows, _column(match)), 2, (1, 4))
    mask = broadcast(_column(is_matched), own_box.shape)
    offsets = offsets_of(own_box, anchors) / vector_of(as_numbers(variances, "variances", 4), anchors.spec)
    targets = ops._select(is_matched, reshaped(own_class, match.shape) + 1, (is_background == 0) * ignore_label + 0)
    flat = [reshaped(x, (batch, 4 * count)) for x in (ops._keep(offsets, mask), mask)]
    return [constant(x, anchor) for x in (*flat, targets)]


def _sample_detection(draw: Draw) -> Call:
    batch, count = draw.size(2), draw.integer(1, 7)
    arrays = draw.array((batch, 3, count), 0, 1), draw.array((batch, 4 * count))
    anchor, background = sample_boxes(draw, (1, count), "corner") / 6, draw.choice(0, 0, 1)
    limits = draw.choice(0.01, 0.61), background, draw.choice(0.31, 0.07, 0.0), draw.flag()
    return Call(*arrays, anchor, draw.flag(), *limits, nms_topk=draw.choice(-1, -1, 3))


@composite(sample=_sample_detection)
def contrib_MultiBoxDetection(
    cls_prob: Array,
    loc_pred: Array,
    anchor: Array,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = _VARIANCES,
    nms_topk: int = -1,
) -> Array:
    """A row for each anchor, by falling score: its likeliest class, other than background, that score and its box.

    The rows that score below ``threshold`` come last, and are all -1. The class alone is -1 beyond the best
    ``nms_topk``, and where a better box of that class, or with ``force_suppress`` of any, overlaps by ``nms_threshold``
    or more. If that is not within (0, 1], nothing is sorted or suppressed.
    """
    count, batch = _anchor_count(anchor, cls_prob), cls_prob.shape[0]
    if loc_pred.shape != (batch, 4 * count) or not 0 <= as_int(background_id, "background_id") < cls_prob.shape[1]:
        raise ValueError(f"loc_pred must have shape {(batch, 4 * count)}, and background_id be one of the classes")
    others = [sliced(widened(cls_prob), 1, *part) for part in ((0, background_id), (background_id + 1, None))]
    likelihoods = ops._join(*others, axis=1)
    scores, classes = ops.max(likelihoods, axis=1), ops.argmax(likelihoods, 1)
    scale = vector_of(as_numbers(variances, "variances", 4), scores.spec)
    offsets = reshaped(widened(loc_pred), (batch, count, 4)) * scale
    boxes = at_offsets(offsets, converted(widened(anchor), "corner", "center"))
    boxes, is_found = ops.clip(boxes, 0, 1) if clip else boxes, scores >= threshold
    order = _ranked(is_found)
    if 0 < nms_threshold <= 1:
        order, most = _ranked(ops._select(is_found, scores, -math.inf)), nms_topk if nms_topk > 0 else count
        rivals, limit = (
            ops.zeros_like(classes) if force_suppress else classes,
            np.nextafter(scores.dtype(nms_threshold), 0),
        )
        kept = _column(ops._survivors(boxes, rivals, is_found, order, float(limit), most=most, room=count))
        stays = scattered(ops.cast(kept >= 0, scores.dtype), ops.relu(kept), count)
        classes = ops._select(reshaped(stays, classes.shape), classes, -1)
    rows = ops._select(_column(is_found), ops._join(_column(classes), _column(scores), boxes, axis=2), -1)
    return constant(gathered(rows, _column(order)), cls_prob)


def _region_anchors(stride: int, scales: Any, ratios: Any) -> list[float]:
    """The corners of the anchors of the first cell. They are pixels, and both belong to the box."""
    corners, middle = [], (stride - 1) / 2
    for ratio in as_numbers(ratios, "ratios"):
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        for scale in as_numbers(scales, "scales"):
            across, down = (width * scale - 1) / 2, (math.floor(width * ratio + 0.5) * scale - 1) / 2
            corners += [middle - across, middle - down, middle + across, middle + down]
    return corners


def _scored_regions(
    cls_prob: Array, bbox_pred: Array, im_info: Array, corners: list[float], stride: int, least: float, iou_loss: bool
) -> tuple[Array, Array]:
    """Each anchor's box within its image, and its score. That is -1 outside the image or for too small a box."""
    (batch, _, height, width), kinds = cls_prob.shape, len(corners) // 4
    count, dtype = height * width * kinds, cls_prob.spec.dtype
    rows, columns = (positions((size,), cls_prob.context, dtype) * stride for size in (height, width))
    anchors = reshaped(on_grid(corners, rows, columns), (1, count, 4))
    offsets = reshaped(permuted(bbox_pred, (0, 2, 3, 1)), (batch, count, 4))
    far_edge = vector_of((0, 0, 1, 1), anchors.spec)  # a box ends after its last pixel
    if iou_loss:
        boxes = anchors + offsets
    else:
        boxes = at_offsets(offsets, converted(anchors + far_edge, "corner", "center")) - far_edge
    down, across, scale = divided(reshaped(im_info, (batch, 1, 3)), 2, (1, 1, 1))
    boxes = ops.relu(ops.minimum(boxes, ops._join(across, down, across, down, axis=2) - 1))

    is_inside = (_column(rows) + stride <= down) * (columns + stride <= across)
    scores = ops._select(_column(is_inside), permuted(sliced(cls_prob, 1, kinds, None), (0, 2, 3, 1)), -1)
    first, last = divided(boxes, 2, (2, 2))
    is_small = ops.max(last - first + 1 < least * scale, axis=2, keepdims=True)
    grown = boxes + least * scale * (far_edge - 0.5)
    scores = ops._select(is_small, -1, reshaped(scores, (batch, count, 1)))
    return ops._select(is_small, grown, boxes), scores


def _sample_proposal(draw: Draw, batch: int) -> Call:
    image, scales, ratios = (draw.integer(1, 3), draw.integer(2, 3)), draw.choice((2.0,), (1.0, 3.0)), (0.5, 2.0)
    kinds, stride = len(scales) * len(ratios), draw.choice(16, 8)
    scores = draw.rng.permutation(batch * 2 * kinds * math.prod(image)).reshape(batch, -1, *image) / 256
    offsets = draw.array((batch, 4 * kinds, *image), -0.25, 0.25)
    info = Fixed(np.array([[stride * image[0] + 3, stride * image[1] + 1, 0.5]] * batch, draw.dtype))
    counts = draw.choice(6000, 5), draw.choice(4, 9)
    options = draw.choice(0.7, 0.3), 1, scales, ratios, stride, draw.flag(), draw.flag()
    return Call(scores.astype(draw.dtype), offsets, info, *counts, *options)


def _declare_proposal(name: str, batch: int) -> None:
    @composite(
        name=name,
        sample=lambda draw: _sample_proposal(draw, batch),
        outputs=lambda output_score: 1 + bool(output_score),
        parameters=lambda data: {"bbox_pred": (data[0], 2 * data[1], *data[2:]), "im_info": (data[0], 3)},
    )
    def proposal(
        cls_prob: Array,
        bbox_pred: Array,
        im_info: Array,
        rpn_pre_nms_top_n: int = 6000,
        rpn_post_nms_top_n: int = 300,
        threshold: float = 0.7,
        rpn_min_size: int = 16,
        scales: Any = (4, 8, 16, 32),
        ratios: Any = (0.5, 1, 2),
        feature_stride: int = 16,
        output_score: bool = False,
        iou_loss: bool = False,
    ) -> Any:
        """``rpn_post_nms_top_n`` regions an image, as ``ROIPooling`` takes them; with ``output_score``, scores.

        Each cell has an anchor for each ratio and scale. ``cls_prob`` scores them as background and then as objects,
        and ``bbox_pred`` has their offsets, or with ``iou_loss`` those of their corners. A row of ``im_info`` is an
        image's height, width and scale. The best ``rpn_pre_nms_top_n`` take part, a region suppresses worse ones that
        it overlaps by more than ``threshold``, and those that stay are repeated to make up the number.
        """
        corners = _region_anchors(as_int(feature_stride, "feature_stride"), scales, ratios)
        kinds, (images, _, *image) = len(corners) // 4, cls_prob.shape
        wanted = (images, 2 * kinds, *image), (images, 4 * kinds, *image), (images, 3)
        if len(image) != 2 or 0 in image or (cls_prob.shape, bbox_pred.shape, im_info.shape) != wanted:
            shapes = f"{cls_prob.shape}, {bbox_pred.shape} and {im_info.shape}"
            raise ValueError(f"{kinds} anchors in a cell need {2 * kinds} and {4 * kinds} channels, not {shapes}")
        likelihoods = widened(cls_prob)
        inputs = likelihoods, widened(bbox_pred), ops.cast(im_info, likelihoods.dtype)
        boxes, scores = _scored_regions(*inputs, corners, feature_stride, rpn_min_size, iou_loss)
        flat, room = reshaped(scores, scores.shape[:2]), as_int(rpn_post_nms_top_n, "rpn_post_nms_top_n")
        most, ones = rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else flat.shape[1], filled(flat.spec, 1)
        extents = boxes + vector_of((0, 0, 1, 1), boxes.spec)
        kept = ops._survivors(extents, ones, ones, _ranked(flat), threshold, most=most, room=room)
        turns = positions((room,), kept.context) % ops.sum(kept >= 0, axis=1, keepdims=True)
        chosen = gathered(_column(kept), _column(turns))
        numbers = broadcast(positions((images, 1, 1), kept.context, boxes.spec.dtype), chosen.shape)
        regions = reshaped(ops._join(numbers, gathered(boxes, chosen), axis=2), (images * room, 5))
        results = [constant(x, cls_prob) for x in (regions, reshaped(gathered(scores, chosen), (images * room, 1)))]
        return results if output_score else results[0]


_declare_proposal("contrib_Proposal", 1)  # MXNet's takes one image
_declare_proposal("contrib_MultiProposal", 2)
