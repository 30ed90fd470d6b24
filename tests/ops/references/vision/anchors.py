import numpy as np

from .. import defined_gradient
from .boxes import corners_of


def without_gradient(*positions):
    """Marks a reference whose differentiable arguments, at these positions, all get zeros."""
    return defined_gradient(lambda head, *args, **options: [np.zeros_like(args[i]) for i in positions])


def contrib_MultiBoxPrior(data, sizes, ratios, clip, steps, offsets):
    height, width = data.shape[2:]
    down, across = steps if steps[0] > 0 else (1 / height, 1 / width)
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    centred = [
        ((j + offsets[1]) * across, (i + offsets[0]) * down, size * ratio**0.5 * height / width, size / ratio**0.5)
        for i, j in np.ndindex(height, width)
        for size, ratio in kinds
    ]
    boxes = np.array([[corners_of(box, "center") for box in centred]])
    return boxes.clip(0, 1) if clip else boxes


def encoded(box, anchor):
    unit, shift = anchor[2:] - anchor[:2], (box[:2] + box[2:] - anchor[:2] - anchor[2:]) / 2
    return np.concatenate([shift / unit, np.log((box[2:] - box[:2]) / unit)])


def decoded(offsets, anchor):
    unit = anchor[2:] - anchor[:2]
    return corners_of([*(anchor[:2] + (0.5 + offsets[:2]) * unit), *(np.exp(offsets[2:]) * unit)], "center")


@without_gradient(2, 3, 4, 5)
def contrib_box_encode(samples, matches, anchors, refs, means, stds):
    targets, mask = np.zeros_like(anchors), np.zeros_like(anchors)
    for n, i in np.argwhere(samples > 0):
        targets[n, i], mask[n, i] = (encoded(refs[n, int(matches[n, i])], anchors[n, i]) - means) / stds, 1
    return [targets, mask]


@without_gradient(0, 1)
def contrib_box_decode(data, anchors, *options):
    *stds, clip, format = options
    offsets, boxes = np.minimum(data * stds, [np.inf] * 2 + [clip if clip > 0 else np.inf] * 2), np.zeros_like(data)
    for n, i in np.ndindex(data.shape[:2]):
        boxes[n, i] = decoded(offsets[n, i], corners_of(anchors[0, i], format))
    return boxes
