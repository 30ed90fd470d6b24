"""Flips, crops, resizes and colours of an image (height, width, channel), or of a batch of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom import image
from gradloom.image import colours
from gradloom.image import pixels as images
from gradloom.ops import NDArray, ops


def flip_left_right(data: Any, **options: Any) -> Any:
    """The image mirrored left and right."""
    return ops.flip(data, -2, **options)


def flip_top_bottom(data: Any, **options: Any) -> Any:
    """The image mirrored top and bottom."""
    return ops.flip(data, -3, **options)


def random_flip_left_right(data: NDArray) -> NDArray:
    """``flip_left_right`` half of the time, and else a copy."""
    return flip_left_right(data) if images.generator().random() < 0.5 else data.copy()


def random_flip_top_bottom(data: NDArray) -> NDArray:
    """``flip_top_bottom`` half of the time, and else a copy."""
    return flip_top_bottom(data) if images.generator().random() < 0.5 else data.copy()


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


def random_color_jitter(data: NDArray, brightness: float, contrast: float, saturation: float, hue: float) -> NDArray:
    """Scales brightness, contrast and saturation by up to ± their amounts, and turns the hue, in a random order."""
    images.size_of(data)
    return images.like(
        colours.jittered(data.asnumpy(), images.generator(), (brightness, contrast, saturation, hue)), data
    )


def _changed_by_factor(change: Callable[[Any, float], Any]) -> Callable[..., NDArray]:
    def changed(data: NDArray, min_factor: float, max_factor: float) -> NDArray:
        images.size_of(data)
        return images.like(
            change(data.asnumpy().astype(float), images.generator().uniform(min_factor, max_factor)), data
        )

    changed.__doc__ = f"The {change.__name__} changed by a random amount between two limits."
    return changed


random_brightness, random_contrast = _changed_by_factor(colours.brightness), _changed_by_factor(colours.contrast)
random_saturation, random_hue = _changed_by_factor(colours.saturation), _changed_by_factor(colours.hue)


def adjust_lighting(data: NDArray, alpha: Any) -> NDArray:
    """Adds one colour to all pixels: ImageNet's three principal components, times ``alpha``."""
    images.size_of(data)
    return images.like(colours.lit(data.asnumpy(), np.asarray(alpha)), data)


def random_lighting(data: NDArray, alpha_std: float = 0.05) -> NDArray:
    """``adjust_lighting`` by normal noise."""
    return adjust_lighting(data, images.generator().normal(0, alpha_std, 3))


__all__ = [
    *("adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "random_brightness", "random_color_jitter"),
    *("random_contrast", "random_flip_left_right", "random_flip_top_bottom", "random_hue", "random_lighting"),
    *("random_saturation", "resize"),
]
