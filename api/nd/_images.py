"""Flips, crops and resizes of an image (height, width, channel), or of a batch of them."""

from typing import Any

import numpy as np

from gradloom import image
from gradloom.ops import NDArray, ops


def flip_left_right(data: Any, **options: Any) -> Any:
    """The image mirrored left and right."""
    return ops.flip(data, -2, **options)


def flip_top_bottom(data: Any, **options: Any) -> Any:
    """The image mirrored top and bottom."""
    return ops.flip(data, -3, **options)


def random_flip_left_right(data: NDArray) -> NDArray:
    """``flip_left_right`` half of the time, and else a copy."""
    return flip_left_right(data) if image.generator().random() < 0.5 else data.copy()


def random_flip_top_bottom(data: NDArray) -> NDArray:
    """``flip_top_bottom`` half of the time, and else a copy."""
    return flip_top_bottom(data) if image.generator().random() < 0.5 else data.copy()


def crop(data: NDArray, x: int, y: int, width: int, height: int) -> NDArray:
    """A box of the image."""
    return image.fixed_crop(data, x, y, width, height)


def resize(data: NDArray, size: Any, keep_ratio: bool = False, interp: int = 1) -> NDArray:
    """``image.imresize`` to a width and a height, or to one size: with ``keep_ratio`` that of the shorter side."""
    sizes = np.ravel(size).tolist()
    if len(sizes) == 1 and keep_ratio:
        return image.resize_short(data, sizes[0], interp)
    width, height = sizes * 2 if len(sizes) == 1 else sizes
    return image.imresize(data, width, height, interp)


__all__ = ["crop", "flip_left_right", "flip_top_bottom", "random_flip_left_right", "random_flip_top_bottom", "resize"]
