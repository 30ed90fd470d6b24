"""Batches of images from a RecordIO file, which threads decode and augment ahead."""

import collections
import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from gradloom import nd
from gradloom._support.files.image_lists import FilePath, Records, part_of, read_list
from gradloom._support.threads import DaemonPool
from gradloom.engine.errors import BAD_INPUT, BadValue, blame
from gradloom.image import pixels
from gradloom.ops.core.dtypes import as_dtype

from .augmenting import Augmentation
from .iterators import DataDesc
from .rounds import RoundRobinIter

# They say how MXNet should buffer or log, or where it should pin its memory.
_HINTS = ("ctx", "device_id", "shuffle_chunk_seed", "shuffle_chunk_size", "verbose")
Sample = tuple[pixels.Pixels, Any]


def _sample(
    records: Records, augmentation: Augmentation, mean: pixels.Pixels, position: int, seed: Sequence[int]
) -> Sample:
    label, data, key = records[position]
    try:
        image = pixels.decode(data, {1: 0, 3: 1}.get(augmentation.data_shape[0], -1))
        return augmentation(image, mean, np.random.default_rng(seed)), label
    except BAD_INPUT as error:
        raise blame(f"ImageRecordIter, at the record {key}", error) from None


class ImageRecordIter(RoundRobinIter):
    """Images of ``data_shape``, (channels, height, width). The further keywords are those of ``Augmentation``.

    ``preprocess_threads`` work ``prefetch_buffer`` batches ahead. ``seed`` fixes the order of a ``shuffle``, and
    ``seed_aug``, or else ``mx.random.seed``, the augmentation, whatever the number of threads.
    """

    _usual_dtype = "float32"

    def __init__(
        self,
        *,
        path_imgrec: FilePath,
        data_shape: Sequence[int],
        batch_size: int,
        path_imgidx: FilePath | None = None,
        path_imglist: FilePath | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        seed_aug: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        preprocess_threads: int = 4,
        prefetch_buffer: int = 4,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **options: Any,
    ) -> None:
        try:
            if len(data_shape) != 3 or data_shape[0] not in (1, 3, 4) or preprocess_threads < 1:
                raise ValueError("data_shape must be (1, 3 or 4, height, width), and preprocess_threads positive")
            options = {name: value for name, value in options.items() if name not in _HINTS}
            augmentation, self._dtype = (
                Augmentation(data_shape=tuple(data_shape), **options),
                as_dtype(dtype or self._usual_dtype),
            )
        except BAD_INPUT as error:
            raise blame(type(self).__name__, error) from None
        records = Records(path_imgrec, path_imgidx, read_list(path_imglist) if path_imglist else None)
        self._load = functools.partial(_sample, records, augmentation, augmentation.mean())
        self._seed = int(pixels.generator().integers(1 << 62)) if seed_aug is None else seed_aug
        self._pool, self._prefetch = DaemonPool(preprocess_threads, "gradloom-images"), max(prefetch_buffer, 0)
        self._epochs, self._label_width = itertools.count(), label_width
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape), self._dtype.type)]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        shuffler = np.random.default_rng(seed) if shuffle else None
        super().__init__(part_of(len(records), num_parts, part_index), batch_size, round_batch, shuffler)

    def reset(self) -> None:
        super().reset()
        self._requests = map(
            functools.partial(self._request, next(self._epochs)), itertools.count(), list(self._batches)
        )
        self._ahead = collections.deque(itertools.islice(self._requests, self._prefetch))

    def _request(self, epoch: int, number: int, batch: tuple[Sequence[int], int]) -> list[Future[Sample]]:
        seeds = ((self._seed, epoch, number, i) for i in itertools.count())
        return [self._pool.submit(functools.partial(self._load, *call)) for call in zip(batch[0], seeds, strict=False)]

    def _arrays_at(self, positions: Sequence[int]) -> tuple[Any, Any]:
        self._ahead += itertools.islice(self._requests, 1)
        images, labels = zip(*[request.result() for request in self._ahead.popleft()], strict=True)
        for size in {label.size for label in labels} - {self._label_width}:
            raise BadValue(f"an image has {size} labels, but label_width is {self._label_width}", type(self).__name__)
        data = nd.array(pixels.as_dtype(np.stack(images), self._dtype), dtype=self._dtype)
        return data, nd.array(np.reshape(labels, self.provide_label[0].shape))


class ImageRecordUInt8Iter(ImageRecordIter):
    """``ImageRecordIter`` whose images are bytes."""

    _usual_dtype = "uint8"
