"""Batches of images from files or records, through augmenters that are written in Python."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradloom import nd
from gradloom._support.files.errors import reading
from gradloom._support.files.image_lists import FilePath, Label, Listed, Records, part_of, read_list
from gradloom._support.threads import DaemonPool
from gradloom.engine.errors import BadValue
from gradloom.io import DataBatch, DataDesc, DataIter
from gradloom.ops import NDArray
from gradloom.ops.core.spec import one_of
from gradloom.ops.core.wrapper import unwrapped
from gradloom.util import in_present_style, with_present_switches

from .augmenters import CreateAugmenter
from .pixels import imdecode

_DECODING_THREADS = 4


class ImageIter(DataIter):
    """Images of ``data_shape``, (3, height, width), from ``path_imgrec``, or from files under ``path_root``.

    The files are listed in ``path_imglist``, or in ``imglist`` as labels and a path. Threads decode each batch, and the
    caller's then augments it, by default with ``CreateAugmenter`` of the further keywords. ``last_batch_handle`` is as
    in ``NDArrayIter``, and ``shuffle`` draws from ``random``.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: FilePath | None = None,
        path_imglist: FilePath | None = None,
        path_root: FilePath | None = None,
        path_imgidx: FilePath | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Callable[..., Any]] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.dtype = tuple(data_shape), label_width, dtype
        self.path_root, self.shuffle = path_root, shuffle
        self.last_batch_handle = one_of(last_batch_handle, "last_batch_handle", "pad", "discard", "roll_over")
        listed = read_list(path_imglist) if path_imglist else None
        if listed is None and imglist is not None:
            listed = {
                key: Listed(np.ravel(np.asarray(labels, float)), path) for key, (*labels, path) in enumerate(imglist, 1)
            }
        if not path_imgrec and listed is None:
            raise BadValue("give path_imgrec, path_imglist or imglist", type(self).__name__)
        self._records = Records(path_imgrec, path_imgidx, listed) if path_imgrec else None
        self._files = list((listed or {}).values())
        self.seq = list(part_of(len(self._files if self._records is None else self._records), num_parts, part_index))
        self.num_image = len(self.seq)
        self.auglist = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [
            DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,), dtype)
        ]
        self._pool = DaemonPool(_DECODING_THREADS, "gradloom-images")
        self.hard_reset()

    def hard_reset(self) -> None:
        """Start another epoch, without what was to roll over."""
        self._left_over: list[tuple[Any, Any]] = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0

    def next_sample(self) -> tuple[Label, bytes]:
        """The next image's label, and its file's bytes."""
        if self.cur >= self.num_image:
            raise StopIteration
        position, self.cur = self.seq[self.cur], self.cur + 1
        if self._records is not None:
            return self._records[position][:2]
        return self._files[position].label, self.read_image(self._files[position].path)

    def _samples(self, count: int) -> list[tuple[Any, Any]]:
        """So many labels and files' bytes, or as many as the epoch still has."""
        samples: list[tuple[Any, Any]] = []
        try:
            while len(samples) < count:
                samples.append(self.next_sample())
        except StopIteration:
            pass
        return samples

    def next(self) -> DataBatch:
        samples = self._left_over + self._samples(self.batch_size - len(self._left_over))
        pad, self._left_over = self.batch_size - len(samples), []
        if not samples or (pad and self.last_batch_handle != "pad"):
            self._left_over = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        while len(samples) < self.batch_size:
            self.cur = 0
            samples += self._samples(self.batch_size - len(samples))
            self.cur = self.num_image
        decode = with_present_switches(self.imdecode)
        decoded = [self._pool.submit(functools.partial(decode, data)) for _, data in samples]
        pairs = [self._prepared(image.result(), label) for image, (label, _) in zip(decoded, samples, strict=True)]
        data = nd.stack(*[unwrapped(image).astype("float32", copy=False) for image, _ in pairs])
        if data.shape[1:] != self.data_shape:
            raise BadValue(
                f"the augmenters give images of shape {data.shape[1:]}, not {self.data_shape}", type(self).__name__
            )
        labels = nd.array(np.reshape([label for _, label in pairs], self.provide_label[0].shape), dtype=self.dtype)
        return DataBatch(in_present_style([data]), in_present_style([labels]), pad)

    def _prepared(self, image: NDArray, label: Any) -> tuple[NDArray, Any]:
        if np.size(label) != self.label_width:
            raise BadValue(f"an image has {np.size(label)} labels, but label_width is {self.label_width}", "ImageIter")
        return self.postprocess_data(self.augmentation_transform(image)), np.ravel(label)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Raise unless it is that of a colour image with its channels first."""
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise BadValue(f"data_shape must be (3, height, width), not {data_shape}", type(self).__name__)

    def read_image(self, fname: FilePath) -> bytes:
        """The bytes of a file under ``path_root``."""
        with reading(path := Path(self.path_root or "", fname)):
            return path.read_bytes()

    def imdecode(self, s: bytes) -> NDArray:
        """An image from its file's bytes. Several threads call this at once."""
        return imdecode(s)

    def augmentation_transform(self, data: NDArray) -> Any:
        """An image after all the augmenters."""
        return functools.reduce(lambda image, augmenter: augmenter(image), self.auglist, data)

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """An image as a batch holds it, with its channels first."""
        return nd.transpose(datum, (2, 0, 1))
