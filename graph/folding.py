"""Folds a per-channel scale or shift, which is what BatchNorm is in prediction, into the layer before it."""

from collections.abc import Sequence
from typing import Any

from gradloom.ops.core import Array, ops
from gradloom.ops.core.primitive import Plan
from gradloom.ops.movement import reshaped

from .trace import traced


def fold_channel_affine(plan: Plan, inputs: Sequence[Any]) -> Array | None:
    """The layer with new weights and bias. They are computed at each run, so it pays only where they are small."""
    if plan.op not in (ops.broadcast_mul, ops.broadcast_add) or not all(isinstance(x, Array) for x in inputs):
        return None
    output, factor = inputs
    layer = output._data.node
    is_dense = layer.op is ops._product and layer.attributes["transpose_b"] and output.ndim == 2
    if not (is_dense or layer.op is ops._convolve) or output.spec.dtype.name == "float16":
        return None
    data, weight, *bias = map(traced, layer.inputs)
    channels = output.shape[1]
    per_channel = (1, channels, *[1] * (output.ndim - 2))
    if (1,) * (output.ndim - factor.ndim) + factor.shape != per_channel or 4 * weight.size > output.size:
        return None
    factor = reshaped(factor, (channels,))
    if plan.op is ops.broadcast_add:
        bias = [bias[0] + factor if bias else factor]
    else:
        weight, bias = weight * reshaped(factor, (channels, *[1] * (weight.ndim - 1))), [b * factor for b in bias]
    return layer.op.apply([data, weight, *bias], layer.attributes)
