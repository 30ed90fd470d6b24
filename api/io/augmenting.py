"""What ``ImageRecordIter`` does to each image. It is all NumPy and Pillow, so threads can do it side by side."""

import dataclasses
import math
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.errors import BadValue
from gradloom.image import colours
from gradloom.image.pixels import Pixels, pillow, random_box_size, resized

Generator = np.random.Generator


def _cropped(pixels: Pixels, width: int, height: int, rng: Generator | None) -> Pixels:
    """A box at a random place, or without a generator in the middle."""
    room = np.subtract(pixels.shape[:2], (height, width))
    if room.min() < 0:
        raise BadValue(
            f"an image of {pixels.shape[1]} by {pixels.shape[0]} is smaller than its crop", "ImageRecordIter"
        )
    top, left = room // 2 if rng is None else rng.integers(room + 1)
    return pixels[top : top + height, left : left + width]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The options, in the order in which they apply. ``docs/data.md`` says what each does."""

    data_shape: tuple[int, ...]
    inter_method: int = 1
    fill_value: int = 255
    resize: int = -1

    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0

    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: float = 0
    random_s: float = 0
    random_l: float = 0
    pca_noise: float = 0

    mirror: bool = False
    rand_mirror: bool = False
    mean_img: Any = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def mean(self) -> Pixels:
        """What is taken from each image, which has its channels last."""
        if not self.mean_img:
            return np.array([self.mean_r, self.mean_g, self.mean_b, self.mean_a], np.float32)[: self.data_shape[0]]
        saved = nd.load(self.mean_img)
        (mean,) = saved.values() if isinstance(saved, dict) else saved
        return mean.asnumpy().transpose(1, 2, 0)

    def _resized(self, pixels: Pixels, width: int, height: int, rng: Generator) -> Pixels:
        if pixels.shape[:2] == (height, width):
            return pixels
        return np.rint(resized(pixels, width, height, self.inter_method, rng)).clip(0, 255)

    def _aspect_ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    def _warped(self, pixels: Pixels, rng: Generator) -> Pixels:
        """Turned, sheared and stretched about its middle."""
        ratios = (1, 1) if self.random_resized_crop else self._aspect_ratios()
        scales = (1, 1) if self.random_resized_crop else (self.min_random_scale, self.max_random_scale)
        is_bounded = not self.min_img_size <= min(pixels.shape[:2]) <= max(pixels.shape[:2]) <= self.max_img_size
        if not (
            self.rotate > 0 or self.max_rotate_angle or self.max_shear_ratio or is_bounded or {*ratios, *scales} != {1}
        ):
            return pixels
        degrees = self.rotate if self.rotate > 0 else rng.integers(-self.max_rotate_angle, self.max_rotate_angle + 1)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        ratio, shear = rng.uniform(*ratios), rng.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        stretch = 2 * rng.uniform(*scales) / (1 + ratio) * np.array([ratio, 1])
        old = np.array(pixels.shape[1::-1])
        new = np.clip(stretch * old, max(self.min_img_size, 1), self.max_img_size).astype(int)
        back = np.linalg.inv(np.array([[1, shear], [0, 1]]) @ np.array([[cos, sin], [-sin, cos]]) @ np.diag(stretch))
        numbers, images = np.column_stack([back, (old - back @ new) / 2]).ravel().tolist(), pillow()
        method = {0: images.NEAREST, 2: images.BICUBIC, 4: images.BICUBIC}.get(self.inter_method, images.BILINEAR)
        planes = [images.fromarray(plane.astype(np.uint8)) for plane in np.moveaxis(pixels, -1, 0)]
        return np.stack(
            [x.transform(tuple(new), images.AFFINE, numbers, method, fillcolor=self.fill_value) for x in planes], -1
        )

    def _at_final_size(self, pixels: Pixels, rng: Generator) -> Pixels:
        (height, width), (_, wanted_height, wanted_width) = pixels.shape[:2], self.data_shape
        size, place = None, rng if self.rand_crop or self.random_resized_crop else None
        if self.random_resized_crop:
            areas = self.min_random_area, self.max_random_area
            size = random_box_size((width, height), areas, self._aspect_ratios(), rng)
        elif self.max_crop_size > 0:
            size = (int(rng.integers(self.min_crop_size, self.max_crop_size + 1)),) * 2
        if size is not None:
            return self._resized(_cropped(pixels, *size, place), wanted_width, wanted_height, rng)
        growth = max(wanted_height / height, wanted_width / width, 1)
        pixels = self._resized(
            pixels, max(int(width * growth), wanted_width), max(int(height * growth), wanted_height), rng
        )
        return _cropped(pixels, wanted_width, wanted_height, rng if self.rand_crop else None)

    def _recoloured(self, pixels: Pixels, rng: Generator) -> Pixels:
        # The hue counts 180 to the circle, and the other two 255 to their whole range.
        pixels = colours.jittered(pixels, rng, (self.brightness, self.contrast, self.saturation, self.random_h / 180))
        if self.random_s:
            pixels = colours.saturation(pixels, 1 + rng.uniform(-self.random_s, self.random_s) / 255)
        if self.random_l:
            pixels = pixels + rng.uniform(-self.random_l, self.random_l)
        return (colours.lit(pixels, rng.normal(0, self.pca_noise, 3)) if self.pca_noise else pixels).clip(0, 255)

    def __call__(self, pixels: Pixels, mean: Pixels, rng: Generator) -> Pixels:
        """An image of ``data_shape``, as floats, from one with its channels last."""
        if self.resize > 0:
            (height, width), shorter = pixels.shape[:2], min(pixels.shape[:2])
            pixels = self._resized(pixels, self.resize * width // shorter, self.resize * height // shorter, rng)
        pixels = self._warped(pixels, rng)
        if self.pad:
            pixels = np.pad(pixels, [(self.pad, self.pad)] * 2 + [(0, 0)], constant_values=self.fill_value)
        pixels = self._recoloured(self._at_final_size(pixels, rng), rng)
        gain = 1 + rng.uniform(-self.max_random_contrast, self.max_random_contrast)
        light = rng.uniform(-self.max_random_illumination, self.max_random_illumination)
        stds = np.array([self.std_r, self.std_g, self.std_b, self.std_a], np.float32)[: self.data_shape[0]]
        pixels = ((pixels - mean) * gain + light) * (self.scale / stds)
        is_mirrored = self.mirror or (self.rand_mirror and rng.random() < 0.5)
        return (pixels[:, ::-1] if is_mirrored else pixels).transpose(2, 0, 1)
