import math

import numpy as np


def ROIPooling(data, rois, pooled_size, spatial_scale):
    result = np.zeros((len(rois), data.shape[1], *pooled_size))
    for region, *cell in np.ndindex(len(rois), *pooled_size):
        image, corners = int(rois[region, 0]), rois[region, 1:] * spatial_scale
        x1, y1, x2, y2 = np.trunc(corners + np.copysign(0.5, corners)).astype(int)
        window = data[image]
        for axis, i, bins, low, high in zip((1, 2), cell, pooled_size, (y1, x1), (y2, x2), strict=True):
            length = max(high - low + 1, 1)
            span = np.arange(low + i * length // bins, low + math.ceil((i + 1) * length / bins))
            window = window.take(span[(span >= 0) & (span < window.shape[axis])], axis)
        if image >= 0 and window.size:
            result[region, :, *cell] = window.max((1, 2))
    return result
