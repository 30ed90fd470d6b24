"""Augmenters: each is called with an image, and gives another. The random ones follow ``mx.random.seed``."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradloom import nd
from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray

from . import colours, pixels
from .pixels import Size, generator

_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)


class Augmenter:
    """A subclass passes its options to this constructor, which keeps them as attributes, and defines ``__call__``."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        vars(self).update(kwargs)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def dumps(self) -> Any:
        """Its name and options, as JSON."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: np.asarray(value).tolist())

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """Augmenters, one after another."""

    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__(ts=list(ts))

    def dumps(self) -> Any:
        """Its name, and what its augmenters give."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.ts]]

    def _order(self) -> Sequence[int]:
        return range(len(self.ts))

    def __call__(self, src: NDArray) -> NDArray:
        for position in self._order():
            src = self.ts[position](src)
        return src


class RandomOrderAug(SequentialAug):
    """Augmenters, in a random order."""

    def _order(self) -> Sequence[int]:
        return generator().permutation(len(self.ts)).tolist()


class _Sized(Augmenter):
    def __init__(self, size: int | Size, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)


class ResizeAug(_Sized):
    """``resize_short``."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    """``imresize`` to a width and a height."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sized):
    """``random_crop``."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    """``center_crop``."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """``random_size_crop``."""

    def __init__(self, size: Size, area: Any, ratio: Any, interp: int = 2) -> None:
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


class _Jitter(Augmenter):
    def __call__(self, src: NDArray) -> NDArray:
        amounts = [self._kwargs.get(name, 0) for name in ("brightness", "contrast", "saturation", "hue")]
        amounts[3] /= 2  # here 1 is half a turn
        return pixels.like(colours.jittered(src.asnumpy(), generator(), tuple(amounts)), src)


class BrightnessJitterAug(_Jitter):
    """Scales the values by a factor within ``1 ± brightness``."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class ContrastJitterAug(_Jitter):
    """Scales the distance from the mean grey by a factor within ``1 ± contrast``."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class SaturationJitterAug(_Jitter):
    """Scales each pixel's distance from its own grey by a factor within ``1 ± saturation``."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class HueJitterAug(_Jitter):
    """Turns the hue by up to ``± hue`` times half the circle."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class ColorJitterAug(_Jitter):
    """The jitters of brightness, contrast and saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        super().__init__(brightness=brightness, contrast=contrast, saturation=saturation)


class LightingAug(Augmenter):
    """Adds one colour to all pixels: the columns of ``eigvec``, times ``eigval`` and normal noise."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=np.asarray(eigval), eigvec=np.asarray(eigvec))

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.like(
            colours.lit(src.asnumpy(), generator().normal(0, self.alphastd, 3), self.eigval, self.eigvec), src
        )


class ColorNormalizeAug(Augmenter):
    """``color_normalize``."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(**{name: x if x is None else nd.array(x) for name, x in (("mean", mean), ("std", std))})

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.color_normalize(src, self.mean, self.std)


class RandomGrayAug(Augmenter):
    """With the probability ``p``, gives each channel the pixel's grey."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: NDArray) -> NDArray:
        if generator().random() >= self.p:
            return src
        return pixels.like(np.repeat(src.asnumpy() @ np.array([[0.21], [0.72], [0.07]]), 3, -1), src)


class HorizontalFlipAug(Augmenter):
    """With the probability ``p``, mirrors left and right."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: NDArray) -> NDArray:
        return nd.flip(src, 1) if generator().random() < self.p else src


class CastAug(Augmenter):
    """The values in another dtype."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=np.dtype(typ).name)

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.type)


def colour_augmenters(
    mean: Any, std: Any, jitters: tuple[float, float, float], hue: float, pca_noise: float, rand_gray: float
) -> list[Augmenter]:
    """What follows the crops. ``True`` for the mean or the deviation is ImageNet's."""
    mean, std = _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std
    optional = [
        any(jitters) and ColorJitterAug(*jitters),
        hue and HueJitterAug(hue),
        pca_noise > 0 and LightingAug(pca_noise, colours.EIGENVALUES, colours.EIGENVECTORS),
        rand_gray > 0 and RandomGrayAug(rand_gray),
        (mean is not None or std is not None) and ColorNormalizeAug(mean, std),
    ]
    return [CastAug(), *(each for each in optional if isinstance(each, Augmenter))]


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual augmenters for images of (channels, height, width): a resize, a crop, a flip, and then colours."""
    if rand_resize and not rand_crop:
        raise BadValue("rand_resize needs rand_crop", "CreateAugmenter")
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    return [
        *([ResizeAug(resize, inter_method)] if resize > 0 else []),
        RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop,
        *([HorizontalFlipAug(0.5)] if rand_mirror else []),
        *colour_augmenters(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray),
    ]
