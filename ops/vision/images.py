"""Preparing images for a network."""

from typing import Any

import numpy as np

from gradloom.ops.core import Array, Call, Draw, Fixed, dtypes, ops
from gradloom.ops.families import Fused, composite
from gradloom.ops.shape.creation import vector_of
from gradloom.ops.shape.movement import axis_moved, reshaped


def _check_images(data: Array, layout: str) -> None:
    if data.ndim not in (3, 4):
        raise ValueError(f"shape {data.shape} is not that of an image, ({layout}), or of a batch of images")


def _sample_pixels(draw: Draw) -> Call:
    """The result is float32, which is too coarse for finite differences."""
    pixels = draw.array(draw.shape(3, 4), 0, 127)
    return Call(Fixed(pixels) if draw.purpose == "gradients" else pixels)


@composite(dtypes=(np.dtype("uint8"), *(d for d in dtypes.NUMBERS if d != "uint8")), sample=_sample_pixels)
def image_to_tensor(data: Array) -> Array:
    """Images with their channels first and not last, as float32, and divided by 255."""
    _check_images(data, "height, width, channels")
    return ops.cast(axis_moved(data, data.ndim - 1, data.ndim - 3), dtypes.FLOAT32) / 255


def _for_each_channel(values: Any, what: str, data: Array) -> Any:
    numbers = np.ravel(np.asarray(values, float)).tolist()
    if len(numbers) not in (1, data.shape[-3]):
        raise ValueError(f"{what} must be one number, or one for each of the {data.shape[-3]} channels, not {values}")
    if len(numbers) == 1:
        return numbers[0]
    return reshaped(vector_of(numbers, data.spec), (len(numbers), 1, 1))


_standardised = Fused(lambda data, mean, std: (data - mean) / std)


def _sample_normalize(draw: Draw) -> Call:
    channels = draw.choice(3, 1)
    mean, std = (tuple(draw.number(0.5, 2) for _ in range(draw.choice(channels, 1))) for _ in range(2))
    return Call(draw.array((*draw.shape(1, 2)[:-1], channels, *draw.shape(2, 2))), draw.choice(mean, mean[0]), std)


@composite(sample=_sample_normalize)
def image_normalize(data: Array, mean: Any = 0.0, std: Any = 1.0) -> Array:
    """``(data - mean) / std`` for images with their channels first. Each is one number, or one for each channel."""
    _check_images(data, "channels, height, width")
    if data.spec.dtype not in dtypes.FLOATS:
        raise TypeError(f"dtype {data.spec.dtype} is not supported; convert the images with to_tensor or astype")
    return _standardised(data, _for_each_channel(mean, "mean", data), _for_each_channel(std, "std", data))
