"""Which of MXNet's optional features are there."""

import importlib.util
from typing import NamedTuple

from gradloom.engine.errors import BadValue

from . import context

_NEVER = (
    "CUDNN NCCL TENSORRT OPENMP MKLDNN OPENCV CAFFE PROFILER JEMALLOC SIGNAL_HANDLER DEBUG TVM_OP"
    " BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE CUDA_RTC"
)


class Feature(NamedTuple):
    """A feature's name, and whether it is there."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """All the features."""
    present = {"CUDA": context.num_gpus() > 0, "DIST_KVSTORE": importlib.util.find_spec("mpi4py") is not None}
    present |= {"LAPACK": True, "INT64_TENSOR_SIZE": True, **dict.fromkeys(_NEVER.split(), False)}
    return [Feature(*pair) for pair in present.items()]


class Features(dict[str, Feature]):
    """The features by name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        """Whether a feature is there."""
        if feature_name.upper() not in self:
            raise BadValue(f"there is no feature {feature_name!r}; there are {', '.join(self)}", "is_enabled")
        return self[feature_name.upper()].enabled
