"""Blocks that prepare images. Those before ``ToTensor`` take (height, width, channel), or a batch of such.

A size is a number, or a width and a height; ``interpolation`` is as in ``mx.image``. The random ones follow
``mx.random.seed``. ``Cast``, ``ToTensor`` and ``Normalize`` are hybrid blocks, and the others run on the host.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom import image, nd
from gradloom.engine.errors import BadValue
from gradloom.gluon import Block, HybridBlock, nn
from gradloom.image import pixels as images
from gradloom.ops import NDArray


def _pair(size: Any) -> tuple[int, int]:
    width, height = size if np.ndim(size) else (size, size)
    return width, height


class Compose(nn.Sequential):
    """Transforms, one after another."""

    def __init__(self, transforms: Sequence[Block]) -> None:
        super().__init__()
        self.add(*transforms)

    hybridize = Block.hybridize  # without Sequential's advice to use a HybridSequential


class RandomApply(Block):
    """A transform that is applied with the probability ``p``."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = Compose(transforms) if isinstance(transforms, list) else transforms, p

    def forward(self, x: NDArray) -> NDArray:
        return self.transforms(x) if images.generator().random() < self.p else x


class Cast(HybridBlock):
    """The values in another dtype."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class ToTensor(HybridBlock):
    """Puts the channels first, and turns values up to 255 into float32 up to 1."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """``(x - mean) / std`` after ``ToTensor``. Each is a number, or has one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.normalize(x, mean=self._mean, std=self._std)


class Resize(Block):
    """Resizes. With ``keep_ratio``, a single number is the size of the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep_ratio, self._interpolation = size, keep_ratio, interpolation

    def forward(self, x: NDArray) -> NDArray:
        if self._keep_ratio and not np.ndim(self._size):
            return image.resize_short(x, self._size, self._interpolation)
        return image.imresize(x, *_pair(self._size), self._interpolation)


class CenterCrop(Block):
    """The middle of the image, which is enlarged if it is too small."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._interpolation = _pair(size), interpolation

    def forward(self, x: NDArray) -> NDArray:
        return image.center_crop(x, self._size, self._interpolation)[0]


class CropResize(Block):
    """A fixed box of the image, resized if ``size`` is given."""

    def __init__(
        self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: int | None = None
    ) -> None:
        super().__init__()
        self._box, self._size = (x, y, width, height), None if size is None else _pair(size)
        self._interpolation = 1 if interpolation is None else interpolation

    def forward(self, x: NDArray) -> NDArray:
        return image.fixed_crop(x, *self._box, self._size, self._interpolation)


class RandomResizedCrop(Block):
    """A random box, resized. Its share of the area is in the range ``scale``, and its aspect in ``ratio``."""

    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__()
        self._arguments = _pair(size), scale, ratio, interpolation

    def forward(self, x: NDArray) -> NDArray:
        return image.random_size_crop(x, *self._arguments)[0]


class RandomFlipLeftRight(Block):
    """Mirrors left and right, half of the time."""

    _axis = -2

    def forward(self, x: NDArray) -> NDArray:
        images.size_of(x)
        return nd.flip(x, x.ndim + self._axis) if images.generator().random() < 0.5 else x


class RandomFlipTopBottom(RandomFlipLeftRight):
    """Mirrors top and bottom, half of the time."""

    _axis = -3


class Rotate(Block):
    """Turns the image after ``ToTensor``; see ``image.imrotate``."""

    def __init__(self, rotation_degrees: float, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._arguments = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: NDArray) -> NDArray:
        return image.imrotate(x, *self._arguments)


class RandomRotation(Block):
    """``Rotate`` by an angle between two limits, with the probability ``rotate_with_proba``."""

    def __init__(
        self, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False, rotate_with_proba: float = 1.0
    ) -> None:
        super().__init__()
        if not (angle_limits[0] < angle_limits[1] and 0 <= rotate_with_proba <= 1):
            raise BadValue("angle_limits must rise, and rotate_with_proba be from 0 to 1", "RandomRotation")
        self._limits, self._zooms, self._probability = angle_limits, (zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: NDArray) -> NDArray:
        return (
            image.random_rotate(x, self._limits, *self._zooms) if images.generator().random() < self._probability else x
        )


class RandomColorJitter(Block):
    """Scales brightness, contrast and saturation by up to ± their amounts, and turns the hue, in a random order."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__()
        self._amounts = brightness, contrast, saturation, hue

    def forward(self, x: NDArray) -> NDArray:
        return nd.image.random_color_jitter(x, *self._amounts)


class RandomBrightness(RandomColorJitter):
    """Scales the values by a factor within ``1 ± brightness``."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    """Scales the distance from the mean grey by a factor within ``1 ± contrast``."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    """Scales each pixel's distance from its own grey by a factor within ``1 ± saturation``."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    """Turns the hue by up to ``± hue`` of the circle."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(Block):
    """Adds one colour to all pixels: ImageNet's principal components, times normal noise of deviation ``alpha``."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: NDArray) -> NDArray:
        return nd.image.random_lighting(x, self._alpha)
