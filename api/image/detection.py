"""Images with boxes. A label has a row for each object: its class, its corners as shares of the image, and more."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom import nd
from gradloom._support.files.image_lists import FilePath, Label
from gradloom.engine.errors import BadValue
from gradloom.io import DataDesc
from gradloom.ops import NDArray

from . import pixels
from .augmenters import Augmenter, ForceResizeAug, ResizeAug, colour_augmenters
from .iterator import ImageIter
from .pixels import Size, generator

Range = tuple[float, float]
Sample = tuple[NDArray, Label]


class DetAugmenter(Augmenter):
    """A subclass defines ``__call__(image, label)``, which gives both."""

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """An augmenter that moves no box."""

    def __init__(self, augmenter: Augmenter) -> None:
        super().__init__(augmenter=augmenter)

    def dumps(self) -> Any:
        """Its name, and what its augmenter gives."""
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of some augmenters, or with the probability ``skip_prob`` none."""

    def __init__(self, aug_list: DetAugmenter | Sequence[DetAugmenter], skip_prob: float = 0) -> None:
        super().__init__(aug_list=list(aug_list) if isinstance(aug_list, Sequence) else [aug_list], skip_prob=skip_prob)

    def dumps(self) -> Any:
        """Its name, and what its augmenters give."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.aug_list]]

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        rng = generator()
        if not self.aug_list or rng.random() < self.skip_prob:
            return src, label
        return self.aug_list[rng.integers(len(self.aug_list))](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """With the probability ``p``, mirrors left and right."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        if generator().random() >= self.p:
            return src, label
        mirrored = label.copy()
        mirrored[:, [1, 3]] = 1 - label[:, [3, 1]]
        return nd.flip(src, 1), mirrored


def _areas(label: Label) -> Any:
    return np.prod(np.maximum(label[:, 3:5] - label[:, 1:3], 0), axis=1)


def _seen_through(label: Label, window: pixels.Box, whole: Size) -> Label:
    """The boxes as shares of a window on the image, which may reach beyond it."""
    moved = label.copy()
    moved[:, 1:5] = (label[:, 1:5] * np.tile(whole, 2) - np.tile(window[:2], 2)) / np.tile(window[2:], 2)
    return moved


def _random_size(whole: Size, area: Any, ratio: Any, rng: np.random.Generator) -> Size:
    """A size whose share of another's area, and whose aspect ratio, each lie in a range or are one number."""
    pixel_count, aspect = (
        rng.uniform(np.min(limits), np.max(limits)) for limits in (np.multiply(area, math.prod(whole)), ratio)
    )
    return round(math.sqrt(pixel_count * aspect)), round(math.sqrt(pixel_count / aspect))


class DetRandomCropAug(DetAugmenter):
    """A random crop that holds more than ``min_object_covered`` of each object that it touches, and of at least one.

    Objects of which it holds no more than ``min_eject_coverage`` are dropped. If no attempt succeeds, nothing changes.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Range = (0.75, 1.33),
        area_range: Range = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        coverage = {"min_object_covered": min_object_covered, "min_eject_coverage": min_eject_coverage}
        super().__init__(
            aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, **coverage
        )

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        whole, rng = pixels.size_of(src), generator()
        for _ in range(self.max_attempts):
            w, h = _random_size(whole, self.area_range, self.aspect_ratio_range, rng)
            if not (0 < w <= whole[0] and 0 < h <= whole[1]):
                continue
            x, y = rng.integers(np.subtract(whole, (w, h)) + 1).tolist()
            moved = _seen_through(label, (x, y, w, h), whole)
            cut = moved.copy()
            cut[:, 1:5] = moved[:, 1:5].clip(0, 1)
            held = _areas(cut) / np.maximum(_areas(moved), np.finfo(float).tiny)
            if (held > self.min_eject_coverage).any() and (held[held > 0] > self.min_object_covered).all():
                return pixels.fixed_crop(src, x, y, w, h), cut[held > self.min_eject_coverage]
        return src, label


class DetRandomPadAug(DetAugmenter):
    """Puts the image at a random place on a canvas of the colour ``pad_val``, whose area is some times its own."""

    def __init__(
        self,
        aspect_ratio_range: Range = (0.75, 1.33),
        area_range: Range = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, pad_val=pad_val
        )

    def __call__(self, src: NDArray, label: Label) -> Sample:  # type: ignore[override]
        whole, rng = pixels.size_of(src), generator()
        for _ in range(self.max_attempts):
            size = _random_size(whole, self.area_range, self.aspect_ratio_range, rng)
            across, down = np.subtract(size, whole).tolist()
            if min(across, down) >= 0:
                x, y = rng.integers((across + 1, down + 1)).tolist()
                padded = pixels.copyMakeBorder(src, y, down - y, x, across - x, values=self.pad_val)
                return padded, _seen_through(label, (-x, -y, *size), whole)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """One of several ``DetRandomCropAug``. An option is a list with a value for each, or one value for all."""
    options = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    count = max(len(option) if isinstance(option, list) else 1 for option in options)
    columns = [option if isinstance(option, list) else [option] * count for option in options]
    return DetRandomSelectAug([DetRandomCropAug(*own) for own in zip(*columns, strict=True)], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Range = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual augmenters for (channels, height, width). ``rand_crop`` and ``rand_pad`` are probabilities."""
    augmenters: list[DetAugmenter] = [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        shares = area_range[0], min(area_range[1], 1)
        limits = min_object_covered, aspect_ratio_range, shares, min_eject_coverage, max_attempts
        augmenters.append(CreateMultiRandCropAugmenter(*limits, 1 - rand_crop))
    if rand_mirror:
        augmenters.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        padding = DetRandomPadAug(aspect_ratio_range, (1, area_range[1]), max_attempts, pad_val)
        augmenters.append(DetRandomSelectAug(padding, 1 - rand_pad))
    rest = colour_augmenters(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray)
    return [*augmenters, *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *rest])]


def _objects(raw: Any) -> Label:
    """A stored label begins with the lengths of its header and of each object's row. Boxes with no area are dropped."""
    values = np.ravel(raw)
    header, width = map(int, values[:2]) if values.size > 1 else (0, 0)
    if header < 2 or width < 5 or values.size < header or (values.size - header) % width:
        raise BadValue(f"a label of {values.size} numbers is no header with rows of 5 or more", "ImageDetIter")
    rows = values[header:].reshape(-1, width)
    return rows[_areas(rows) > 0]


class ImageDetIter(ImageIter):
    """``ImageIter`` for images with boxes. Each label is padded with rows of -1 to the most objects that any has."""

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: FilePath | None = None,
        path_imglist: FilePath | None = None,
        path_root: FilePath | None = None,
        path_imgidx: FilePath | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[DetAugmenter] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        augmenters = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        sources = path_imgrec, path_imglist, path_root, path_imgidx, shuffle, part_index, num_parts
        super().__init__(
            batch_size,
            data_shape,
            1,
            *sources,
            augmenters,
            imglist,
            data_name,
            label_name,
            "float32",
            last_batch_handle,
        )
        labels = (self._files[i].label if self._records is None else self._records[i][0] for i in self.seq)
        self.label_shape: tuple[int, ...] = (0, 5)
        self.reshape(label_shape=np.max([(0, 5), *(_objects(label).shape for label in labels)], axis=0).tolist())

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """Change the shape of an image, which the augmenters must give, or make room for more objects."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [DataDesc(self.provide_data[0].name, (self.batch_size, *data_shape))]
        if label_shape is not None:
            if len(label_shape) != 2 or np.less(label_shape, self.label_shape).any():
                raise BadValue(f"the labels need the shape {self.label_shape} or more, not {label_shape}", "reshape")
            self.label_shape = tuple(label_shape)
            self.provide_label = [DataDesc(self.provide_label[0].name, (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give this iterator and another, which is returned, labels of one shape."""
        shape = np.maximum(self.label_shape, it.label_shape).tolist()
        for each in (self, it):
            each.reshape(label_shape=shape)
        if verbose:
            logging.info("The labels have the shape %s", shape)
        return it

    def augmentation_transform(self, data: NDArray, label: Label) -> Sample:  # type: ignore[override]
        """An image and its label after all the augmenters."""
        augmenters: Sequence[Any] = self.auglist  # which here take a label too
        for augmenter in augmenters:
            data, label = augmenter(data, label)
        return data, label

    def _prepared(self, image: NDArray, label: Any) -> tuple[NDArray, Any]:
        image, objects = self.augmentation_transform(image, _objects(label))
        padded = np.full(self.label_shape, -1.0)
        padded[: len(objects), : objects.shape[1]] = objects
        return self.postprocess_data(image), padded
