"""Regions of interest: boxes that are data, each a row of an image's index, x1, y1, x2 and y2."""

import math
from typing import Any

import numpy as np

from gradloom.engine.cuda.teams import parts_for
from gradloom.engine.errors import BadValue
from gradloom.engine.launch import DType, Fault, Launch, Shape, Slot, Write, compute_type
from gradloom.engine.scalar import real
from gradloom.ops.core import NO_GRADIENT, Array, Draw, Fixed, Spec, dtypes, state
from gradloom.ops.families import kernel
from gradloom.ops.nn.conv.sliding import check_images

_FARTHEST = 1 << 30


def _scale_boxes(start: int, stop: int, rois: Any, out: Any, batch: int, scale: float, fault: Any) -> None:
    for i in range(start, stop):
        is_valid = rois[i, 0] < batch
        out[i, 0] = real(rois[i, 0]) if rois[i, 0] > -1 else -1.0
        for j in range(1, 5):
            out[i, j] = real(rois[i, j]) * real(scale)
            is_valid = is_valid and abs(out[i, j]) < _FARTHEST
        if not is_valid:
            out[i, 0], fault[0], fault[1], fault[2] = -1, 1, i, batch


def _lower_boxes(rois: Slot, out: Slot, *, batch: int, scale: float, dtype: DType, operator: str) -> Launch:
    fault = Fault(BadValue, "region {} must be in one of the {} images, with coordinates below 2**30", operator)
    return Launch(_scale_boxes, rois, Write(out), batch, scale, fault, over=out.shape[0], cost=5, real=dtype)


@kernel(_lower_boxes, grad=NO_GRADIENT, dtypes=dtypes.NUMBERS)
def _boxes(rois: Spec, *, batch: int, scale: float, dtype: DType, operator: str) -> Spec:
    """Regions in pixels. They are checked, so the kernels that follow need only skip a negative image."""
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must have shape (regions, 5), not {rois.shape}")
    return rois.like(dtype=dtype)


def boxes_on(data: Array, rois: Array, scale: float) -> Any:
    check_images(data)
    if data.spec.dtype.kind != "f":
        raise TypeError(f"data must have a float dtype, not {data.spec.dtype}")
    if 0 in data.shape[2:] or not 0 < scale < math.inf:
        raise ValueError(f"the images must have pixels and spatial_scale be positive, not {data.shape} and {scale}")
    dtype = compute_type(data.spec.dtype)
    return _boxes(rois, batch=data.shape[0], scale=float(scale), dtype=dtype, operator=state.operator)


def shares_of_bins(out: Slot, height: int, width: int) -> Shape:
    """Into how many parts to cut the rows and the columns of such bins, so that a few large ones fill a GPU."""
    parts = parts_for(out.size, height * width) if out.on_gpu else 1
    across = min(parts, width)
    return -(-parts // across), across


def sample_regions(draw: Draw, channels: int) -> tuple[Any, Fixed]:
    data, count = draw.array((draw.integer(1, 2), channels, draw.integer(1, 5), draw.integer(1, 5))), draw.size(3)
    corners = draw.indices((count, 2), 9, -3).values / 2
    columns = (
        draw.indices((count, 1), len(data), -1).values,
        corners,
        corners + draw.rng.integers(0, 12, (count, 2)) / 2,
    )
    return data, Fixed(np.concatenate(columns, 1).astype("float32"))
