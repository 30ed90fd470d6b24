"""Images from local files; nothing is downloaded. A sample is a uint8 image (height, width, channel) and a label.

Each dataset's ``transform`` takes the two and gives the sample.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gradloom import base, image, nd, recordio
from gradloom._support.files.idx import read_idx
from gradloom.engine.errors import BadValue
from gradloom.gluon.data.dataset import Dataset, RecordFileDataset
from gradloom.util import in_present_style

Transform = Callable[[Any, Any], Any] | None
Values = np.ndarray[Any, Any]

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")


def _sample(transform: Transform, picture: Any, label: Any) -> Any:
    return transform(picture, label) if transform else (picture, label)


class _InMemory(Dataset):
    """A well-known dataset, by default from its folder under ``~/.mxnet/datasets``."""

    _folder = ""

    def __init__(self, root: str | Path | None = None, train: bool = True, transform: Transform = None) -> None:
        self._root = Path(root or Path(base.data_dir(), "datasets", self._folder)).expanduser()
        pictures, labels = self._read(train)
        if len(pictures) != len(labels):
            raise BadValue(f"{self._root} has {len(pictures)} images but {len(labels)} labels", type(self).__name__)
        self._data, self._label = in_present_style(nd.array(pictures, dtype=np.uint8)), labels.astype(np.int32)
        self._transform = transform

    def _read(self, train: bool) -> tuple[Values, Values]:
        raise NotImplementedError

    def _find(self, *names: str) -> Path:
        for name in names:
            if (self._root / name).is_file():
                return self._root / name
        raise FileNotFoundError(f"{self._root} has no {' or '.join(names)}. gradloom downloads nothing: put it there")

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._transform, self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_InMemory):
    """Files in MNIST's format and with its names, such as ``train-images-idx3-ubyte``, with or without ``.gz``."""

    _folder = "mnist"

    def _read(self, train: bool) -> tuple[Values, Values]:
        part = "train" if train else "t10k"
        return self._read_idx(f"{part}-images-idx3-ubyte", 3)[..., None], self._read_idx(f"{part}-labels-idx1-ubyte", 1)

    def _read_idx(self, name: str, ndim: int) -> Values:
        return read_idx(self._find(f"{name}.gz", name), ndim, type(self).__name__)


class FashionMNIST(MNIST):
    """``MNIST`` from the folder ``fashion-mnist``."""

    _folder = "fashion-mnist"


class CIFAR10(_InMemory):
    """CIFAR-10's binary files: ``data_batch_1.bin`` to ``data_batch_5.bin``, or ``test_batch.bin``."""

    _folder, _label_bytes, _label_at = "cifar10", 1, 0

    def _files(self, train: bool) -> list[str]:
        return [f"data_batch_{n}.bin" for n in range(1, 6)] if train else ["test_batch.bin"]

    def _read(self, train: bool) -> tuple[Values, Values]:
        width, parts = self._label_bytes + 3 * 32 * 32, []
        for path in map(self._find, self._files(train)):
            if path.stat().st_size % width:
                raise BadValue(f"{path} does not hold whole records of {width} bytes", type(self).__name__)
            parts.append(np.fromfile(path, np.uint8).reshape(-1, width))
        rows = np.concatenate(parts)
        return rows[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, self._label_at]


class CIFAR100(CIFAR10):
    """CIFAR-100's ``train.bin`` or ``test.bin``, with the 20 coarse labels or the 100 fine ones."""

    _folder, _label_bytes = "cifar100", 2

    def __init__(
        self, root: str | Path | None = None, fine_label: bool = False, train: bool = True, transform: Transform = None
    ) -> None:
        self._label_at = int(fine_label)
        super().__init__(root, train, transform)

    def _files(self, train: bool) -> list[str]:
        return ["train.bin" if train else "test.bin"]


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a RecordIO file, in colour or with ``flag=0`` in grey."""

    def __init__(self, filename: str | Path, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        header, data = recordio.unpack(super().__getitem__(idx))
        return _sample(self._transform, image.imdecode(data, self._flag), header.label)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in ``root``'s folders, one for each class. A label is a position in ``synsets``."""

    def __init__(self, root: str | Path, flag: int = 1, transform: Transform = None) -> None:
        self._flag, self._transform = flag, transform
        folders = sorted(path for path in Path(root).expanduser().iterdir() if path.is_dir())
        files = [(path, label) for label, folder in enumerate(folders) for path in sorted(folder.iterdir())]
        self.synsets = [folder.name for folder in folders]
        self.items = [(str(path), label) for path, label in files if path.suffix.lower() in _IMAGE_SUFFIXES]
        if others := len(files) - len(self.items):
            warnings.warn(f"{others} files in {root} are not JPEG or PNG files, and are left out", stacklevel=2)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _sample(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)
