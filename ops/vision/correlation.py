"""Comparing two images at many displacements, for optical flow."""

import itertools

from gradloom.ops.core import Array, Call, Draw, ops
from gradloom.ops.core.spec import as_int
from gradloom.ops.families import composite
from gradloom.ops.nn.conv.sliding import check_images
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.movement import sliced


def _sample_correlation(draw: Draw) -> Call:
    size, reach, pad = draw.choice(1, 3), draw.integer(0, 2), draw.integer(0, 2)
    least = max(size + 2 * (reach - pad), 1)
    shape = draw.integer(1, 2), draw.integer(1, 2), least + draw.integer(0, 2), least + 1
    return Call(
        draw.array(shape), draw.array(shape), size, reach, draw.choice(1, 2), draw.choice(1, 2), pad, draw.flag()
    )


@composite(sample=_sample_correlation, parameters=lambda data: {"data2": data})
def Correlation(
    data1: Array,
    data2: Array,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Array:
    """The mean product, or else absolute difference, of each patch of ``data1`` and displaced patches of ``data2``.

    The patches are ``stride1`` apart. There is a channel for each displacement down and across that is a multiple of
    ``stride2`` within ``max_displacement``.
    """
    check_images(data1, "data1")
    sizes = [as_int(size, "each size") for size in (kernel_size, stride1, stride2, max_displacement + 1, pad_size + 1)]
    if data2.shape != data1.shape or min(sizes) < 1 or kernel_size % 2 == 0:
        raise ValueError("the images must have one shape, kernel_size be odd, and the strides be positive")
    height, width = (size + 2 * (pad_size - max_displacement) for size in data1.shape[2:])
    if min(height, width) < kernel_size:
        raise ValueError(f"images of shape {data1.shape} are too small for these patches and displacements")
    first, second = (ops.pad(widened(x), "constant", (0, 0, 0, 0, *[pad_size] * 4)) for x in (data1, data2))

    def displaced(image: Array, down: int, across: int) -> Array:
        top, left = max_displacement + down, max_displacement + across
        return sliced(sliced(image, 2, top, top + height), 3, left, left + width)

    farthest, still, planes = max_displacement // stride2 * stride2, displaced(first, 0, 0), []
    for move in itertools.product(range(-farthest, farthest + 1, stride2), repeat=2):
        other = displaced(second, *move)
        planes.append(ops.mean(still * other if is_multiply else ops.abs(still - other), axis=1, keepdims=True))
    means = ops.Pooling(ops._join(*planes, axis=1), (kernel_size,) * 2, "avg", stride=(stride1,) * 2)
    return ops.cast(means, data1.dtype)
