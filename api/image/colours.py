"""Changing the colours of images, which are NumPy's arrays of floats with their channels last."""

import numpy as np

from .pixels import Pixels

_LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's colours, as columns, and their eigenvalues.
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
EIGENVALUES = np.array([55.46, 4.794, 1.148])


def grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.shape[-1] == 1 else (pixels @ _LUMA)[..., None]


def brightness(pixels: Pixels, factor: float) -> Pixels:
    return factor * pixels


def contrast(pixels: Pixels, factor: float) -> Pixels:
    return factor * pixels + (1 - factor) * grey(pixels).mean((-3, -2), keepdims=True)


def saturation(pixels: Pixels, factor: float) -> Pixels:
    return factor * pixels + (1 - factor) * grey(pixels)


def hue(pixels: Pixels, turns: float) -> Pixels:
    """Moves each colour round the hue circle. Its largest and its smallest channel keep their values."""
    if pixels.shape[-1] == 1:
        return pixels
    high, chroma = pixels.max(-1, keepdims=True), np.ptp(pixels, -1, keepdims=True)
    red, green, blue = np.split(pixels / np.where(chroma, chroma, 1), 3, -1)
    sixths = np.choose(pixels.argmax(-1, keepdims=True), [green - blue, blue - red + 2, red - green + 4])
    phase = (sixths + 6 * turns + [5, 3, 1]) % 6
    return high - chroma * np.minimum(phase, 4 - phase).clip(0, 1)


def jittered(pixels: Pixels, rng: np.random.Generator, amounts: tuple[float, float, float, float]) -> Pixels:
    """Brightness, contrast and saturation scaled by up to ± their amounts, and the hue turned, in a random order."""
    scalings = zip((brightness, contrast, saturation), amounts, strict=False)
    changes = [(change, max(1 - x, 0), 1 + x) for change, x in scalings if x]
    changes += [(hue, -amounts[3], amounts[3])] if amounts[3] else []  # type: ignore[list-item]
    pixels = pixels.astype(np.result_type(pixels, np.float32), copy=False)
    for i in rng.permutation(len(changes)):
        change, low, high = changes[i]
        pixels = change(pixels, rng.uniform(low, high))
    return pixels


def lit(pixels: Pixels, alpha: Pixels, values: Pixels = EIGENVALUES, vectors: Pixels = EIGENVECTORS) -> Pixels:
    """One colour added to all pixels: the principal components, times their eigenvalues and ``alpha``."""
    return pixels if pixels.shape[-1] == 1 else pixels + vectors @ (values * alpha)
