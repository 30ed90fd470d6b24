"""Poolings. Each size is one number for all spatial axes, or one for each; the strides default to the pool's size."""

from typing import Any, ClassVar

from gradloom.gluon.block import HybridBlock

from ._windows import Sizes, checked_layout, per_axis


class _Pooling(HybridBlock):
    _rank: ClassVar[int]
    _pool_type: ClassVar[str]

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "kernel": per_axis("pool_size", pool_size, self._rank),
            "stride": per_axis("strides", pool_size if strides is None else strides, self._rank),
            "pad": per_axis("padding", padding, self._rank),
            "global_pool": False,
            "pool_type": self._pool_type,
            "layout": checked_layout(layout, self._rank),
            "pooling_convention": "full" if ceil_mode else "valid",
        }

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return (
            "{0}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={1}, global_pool={global_pool},"
            " pool_type={pool_type}, layout={layout})"
        ).format(type(self).__name__, self._kwargs["pooling_convention"] == "full", **self._kwargs)


class MaxPool1D(_Pooling):
    """The largest element of each window of a sequence."""

    _rank, _pool_type = 1, "max"


class MaxPool2D(_Pooling):
    """The largest element of each window of an image."""

    _rank, _pool_type = 2, "max"


class MaxPool3D(_Pooling):
    """The largest element of each window of a volume."""

    _rank, _pool_type = 3, "max"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)


class _AvgPooling(_Pooling):
    _pool_type = "avg"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class AvgPool1D(_AvgPooling):
    """The mean of each window of a sequence."""

    _rank = 1

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad, **kwargs)


class AvgPool2D(_AvgPooling):
    """The mean of each window of an image."""

    _rank = 2


class AvgPool3D(_AvgPooling):
    """The mean of each window of a volume."""

    _rank = 3


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, layout, True, **kwargs)
        self._kwargs["global_pool"] = True


class GlobalMaxPool1D(_GlobalPooling):
    """The largest element of each channel of a sequence."""

    _rank, _pool_type = 1, "max"


class GlobalMaxPool2D(_GlobalPooling):
    """The largest element of each channel of an image."""

    _rank, _pool_type = 2, "max"


class GlobalMaxPool3D(_GlobalPooling):
    """The largest element of each channel of a volume."""

    _rank, _pool_type = 3, "max"


class GlobalAvgPool1D(_GlobalPooling):
    """The mean of each channel of a sequence."""

    _rank, _pool_type = 1, "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """The mean of each channel of an image."""

    _rank, _pool_type = 2, "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """The mean of each channel of a volume."""

    _rank, _pool_type = 3, "avg"
