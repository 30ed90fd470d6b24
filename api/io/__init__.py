"""Iterators over batches, from before Gluon's ``DataLoader``."""

from gradloom._support.lazy import lazy_attributes

from .files import CSVIter, LibSVMIter, MNISTIter
from .iterators import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter
from .records import ImageRecordIter, ImageRecordUInt8Iter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "LibSVMIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
_ABSENT = {"ImageDetRecordIter": "ImageDetRecordIter; use image.ImageDetIter", "ImageRecordInt8Iter": "quantization"}
__getattr__ = lazy_attributes(__name__, {}, _ABSENT)
