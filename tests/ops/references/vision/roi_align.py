import math

import numpy as np


def bin_weights(low, high, bins, size, sample_ratio, aligned):
    """The weight of each pixel of an axis in each bin."""
    length = (high - low if aligned else max(high - low, 1)) / bins
    count = sample_ratio if sample_ratio > 0 else max(math.ceil(length), 1)
    places = low - 0.5 * aligned + (np.arange(bins * count) + 0.5) * length / count
    weights = np.maximum(1 - abs(places.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    return (weights * ((places >= -1) & (places <= size))[:, None]).reshape(bins, count, size).mean(1)


def contrib_ROIAlign(data, rois, pooled_size, spatial_scale, sample_ratio, position_sensitive, aligned):
    channels = data.shape[1] // (math.prod(pooled_size) if position_sensitive else 1)
    result = np.zeros((len(rois), channels, *pooled_size))
    for region, (image, *corners) in enumerate(rois.astype(float)):
        x1, y1, x2, y2 = np.multiply(corners, spatial_scale)
        down = bin_weights(y1, y2, pooled_size[0], data.shape[2], sample_ratio, aligned)
        across = bin_weights(x1, x2, pooled_size[1], data.shape[3], sample_ratio, aligned)
        pooled = down @ data[int(image)] @ across.T * (image >= 0)
        if position_sensitive:
            pooled = np.einsum("cijij->cij", pooled.reshape(channels, *pooled_size, *pooled_size))
        result[region] = pooled
    return result
