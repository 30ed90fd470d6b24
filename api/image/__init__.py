"""Images on the host: reading, resizing and cropping them, augmenters, and iterators. Also ``mx.img``."""

from gradloom._support.lazy import lazy_attributes

from .pixels import (
    center_crop,
    color_normalize,
    copyMakeBorder,
    fixed_crop,
    imdecode,
    imread,
    imresize,
    imrotate,
    random_crop,
    random_rotate,
    random_size_crop,
    resize_short,
    scale_down,
)

_AUGMENTERS = """
    Augmenter BrightnessJitterAug CastAug CenterCropAug ColorJitterAug ColorNormalizeAug ContrastJitterAug
    CreateAugmenter ForceResizeAug HorizontalFlipAug HueJitterAug LightingAug RandomCropAug RandomGrayAug RandomOrderAug
    RandomSizedCropAug ResizeAug SaturationJitterAug SequentialAug
"""
_OF_DETECTION = """
    CreateDetAugmenter CreateMultiRandCropAugmenter DetAugmenter DetBorrowAug DetHorizontalFlipAug DetRandomCropAug
    DetRandomPadAug DetRandomSelectAug ImageDetIter
"""
# The iterators read records, whose module needs this one.
LAZY = {name: f"{__name__}.augmenters:{name}" for name in _AUGMENTERS.split()}
LAZY |= {name: f"{__name__}.detection:{name}" for name in _OF_DETECTION.split()}
LAZY |= {"ImageIter": f"{__name__}.iterator:ImageIter"}

__all__ = [
    "center_crop",
    "color_normalize",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]
__all__ += LAZY
__getattr__ = lazy_attributes(__name__, LAZY | {"det": f"{__name__}.detection"}, {})


def __dir__() -> list[str]:
    return [*{*globals(), *LAZY}]
