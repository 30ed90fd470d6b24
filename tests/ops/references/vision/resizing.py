import math

import numpy as np

from tests.ops.references.nn.conv.convolution import Deconvolution


def interpolation(old, new, align_corners):
    """The matrix that resizes an axis."""
    places = np.linspace(0, old - 1, new) if align_corners or new == 1 else (np.arange(new) + 0.5) * old / new - 0.5
    return np.stack([np.interp(places, np.arange(old), unit) for unit in np.eye(old)], 1)


def contrib_BilinearResize2D(
    data, like=None, height=1, width=1, scale_height=None, scale_width=None, mode="size", align_corners=True
):
    old, size = np.array(data.shape[2:]), (height, width)
    if mode == "like":
        size = like.shape[2:]
    elif mode.startswith("to_"):
        size = old + (old % 2 != ("odd" in mode)) * (1 if "up" in mode else -1)
    elif scale_height:
        odd = old % 2 * (mode == "odd_scale")
        size = ((old - odd) * (scale_height, scale_width)).astype(int) + odd
    return interpolation(old[0], size[0], align_corners) @ data @ interpolation(old[1], size[1], align_corners).T


def contrib_AdaptiveAvgPooling2D(data, output_size):
    size = np.broadcast_to(output_size or 1, 2)
    result = np.zeros((*data.shape[:2], *size))
    for index in np.ndindex(*size):
        triples = zip(index, data.shape[2:], size, strict=True)
        window = [slice(math.floor(i * old / new), math.ceil((i + 1) * old / new)) for i, old, new in triples]
        result[:, :, *index] = data[:, :, *window].mean((2, 3))
    return result


def UpSampling(*data, scale, sample_type, num_filter=0, multi_input_mode="concat"):
    if sample_type == "bilinear":
        window = {"kernel": data[1].shape[2:], "stride": (scale,) * 2, "dilate": 1, "pad": (scale // 2,) * 2}
        return Deconvolution(*data, num_filter=num_filter, no_bias=True, num_group=num_filter, **window)
    factors = [data[0].shape[2] * scale // x.shape[2] for x in data]
    images = [x.repeat(factor, 2).repeat(factor, 3) for x, factor in zip(data, factors, strict=True)]
    return sum(images) if multi_input_mode == "sum" else np.concatenate(images, 1)
