"""Normalisation layers. float16 data is normalised in float32, and may have float32 parameters."""

import math
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Shape, Slot, Write, compute_type
from gradloom.engine.scalar import real, sqrt
from gradloom.ops.core import Array, Call, Draw, Fixed, Spec, dtypes, modes, ops, state
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import around, as_axis, as_int, one_of
from gradloom.ops.families import Fused, composite, indexed, kernel
from gradloom.ops.math.lengths import normalised, unit_for_squares
from gradloom.ops.shape.movement import axis_moved, reshaped

from .group_norm import group_norm
from .standardise import row_norm, scaled_and_shifted, statistics


def widened(data: Array) -> Array:
    """A float array in the dtype that it is computed in."""
    if data.spec.dtype not in dtypes.FLOATS:
        raise TypeError(f"dtype {data.spec.dtype} is not supported; it takes {dtypes.names(dtypes.FLOATS)}")
    return data.astype(compute_type(data.spec.dtype), copy=False)


def _parameters(data: Array, size: int, **given: Array) -> list[Array]:
    """Vectors of one size, in the dtype of some widened data."""
    for name, values in given.items():
        if values.shape != (size,):
            raise ValueError(f"{name} must have shape {(size,)} for data of shape {data.shape}, not {values.shape}")
    return [values.astype(data.spec.dtype, copy=False) for values in given.values()]


def _check_rank(data: Array, least: int) -> None:
    if data.ndim < least:
        raise ValueError(f"data must have at least {least} axes, but its shape is {data.shape}")


def _along(axis: int, data: Array, *vectors: Array) -> list[Array]:
    """Vectors seen so that they broadcast along one axis of the data."""
    return [reshaped(values, values.shape + (1,) * (data.ndim - axis - 1)) for values in vectors]


def _one_or_three(output_mean_var: bool) -> int:
    return 3 if output_mean_var else 1


def _sample_eps(draw: Draw) -> float:
    return draw.choice(0.1, 0.5)


@Fused
def _scale_and_shift(gamma: Array, beta: Array, mean: Array, variance: Array, eps: float) -> Any:
    scale = gamma / ops.sqrt(variance + eps)
    return scale, beta + -mean * scale  # the tape saves the negated copy, so the state is free to move


@Fused
def _moved(old_mean: Array, old_variance: Array, mean: Array, variance: Array, kept: float, taken: float) -> Any:
    return old_mean * kept + mean * taken, old_variance * kept + variance * taken


def _move_statistics(moving: list[Array], batch: list[Array], momentum: float) -> None:
    with modes(recorder=None):
        pairs = zip(batch, moving, strict=True)
        news = [reshaped(new.detach(), old.shape).astype(old.spec.dtype, copy=False) for new, old in pairs]
        _moved(*moving, *news, momentum, 1 - momentum, out=moving)


def _batch_norm_shapes(data: Shape, axis: int) -> dict[str, Shape]:
    return dict.fromkeys(("gamma", "beta", "moving_mean", "moving_var"), (data[as_axis(axis, len(data))],))


def _sample_batch_norm(draw: Draw) -> Call:
    shape = draw.shape(2, 4)
    axis = draw.axis(len(shape))
    size = (shape[axis],)
    arrays = (
        draw.array(shape),
        draw.array(size),
        draw.array(size),
        Fixed(draw.array(size)),
        Fixed(draw.array(size, 0.5)),
    )
    return Call(*arrays, _sample_eps(draw), 0.8, draw.flag(), draw.choice(False, False, True), draw.flag(), axis)


@composite(
    sample=_sample_batch_norm,
    aliases=["BatchNorm_v1"],
    outputs=_one_or_three,
    parameters=_batch_norm_shapes,
    states=["moving_mean", "moving_var"],
)
def BatchNorm(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Any:
    """``(data - mean) / sqrt(variance + eps) * gamma + beta``, with statistics for each channel along ``axis``.

    Training uses the batch's statistics (the variance is the biased one), and each call sets the moving ones to
    ``momentum * moving + (1 - momentum) * batch``. Prediction and ``use_global_stats`` use the moving ones.
    ``fix_gamma`` reads gamma as ones. ``output_mean_var`` also returns the mean and ``1 / sqrt(variance + eps)``.
    """
    if min_calib_range is not None or max_calib_range is not None:
        raise NotImplementedError("gradloom has no quantization, so no calibration range")
    wide, axis = widened(data), as_axis(axis, data.ndim)
    gamma, beta, mean, variance = _parameters(
        wide, data.shape[axis], gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var
    )
    gamma = ops.ones_like(gamma) if fix_gamma else gamma
    if state.training and not use_global_stats:
        mean, variance, inverse_std = statistics(wide, axis, axis + 1, eps)
        out = ops._standardised(wide, reshaped(gamma, mean.shape), reshaped(beta, mean.shape), mean, inverse_std)
        if data.size:
            _move_statistics([moving_mean, moving_var], [mean, variance], momentum)
        extra = [reshaped(x, gamma.shape) for x in (mean, inverse_std) if output_mean_var]
    else:
        out = scaled_and_shifted(wide, *_along(axis, data, *_scale_and_shift(gamma, beta, mean, variance, eps)))
        extra = [mean.copy(), 1 / ops.sqrt(variance + eps)] if output_mean_var else []
    out = out.astype(data.spec.dtype, copy=False)
    return [out, *(x.astype(moving_mean.dtype, copy=False) for x in extra)] if extra else out


def _sample_layer_norm(draw: Draw) -> Call:
    shape = draw.shape(1, 3)
    axis = draw.choice(-1, draw.axis(len(shape)))
    return Call(
        draw.array(shape), draw.array((shape[axis],)), draw.array((shape[axis],)), axis, _sample_eps(draw), draw.flag()
    )


@composite(
    sample=_sample_layer_norm,
    outputs=_one_or_three,
    parameters=lambda data, axis: dict.fromkeys(("gamma", "beta"), (data[as_axis(axis, len(data))],)),
)
def LayerNorm(
    data: Array, gamma: Array, beta: Array, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Any:
    """``(data - mean) / sqrt(variance + eps) * gamma + beta``, with statistics for each line along ``axis``.

    ``output_mean_var`` also returns the mean and ``sqrt(variance + eps)``, with size 1 on that axis.
    """
    wide, axis, last = widened(data), as_axis(axis, data.ndim), data.ndim - 1
    rows = axis_moved(wide, axis, last)
    gamma, beta = _parameters(wide, data.shape[axis], gamma=gamma, beta=beta)
    results = [row_norm(rows, gamma, beta, eps)]
    if output_mean_var:
        mean, _, inverse_std = statistics(rows, 0, last, eps)
        results += [mean, 1 / inverse_std]
    results = [axis_moved(x, last, axis).astype(data.spec.dtype, copy=False) for x in results]
    return results if output_mean_var else results[0]


def _sample_instance_norm(draw: Draw) -> Call:
    shape = draw.shape(3, 4)
    return Call(draw.array(shape), draw.array(shape[1:2]), draw.array(shape[1:2]), _sample_eps(draw))


@composite(sample=_sample_instance_norm, parameters=lambda data: dict.fromkeys(("gamma", "beta"), data[1:2]))
def InstanceNorm(data: Array, gamma: Array, beta: Array, eps: float = 1e-3) -> Array:
    """``(data - mean) / sqrt(variance + eps) * gamma + beta``, with statistics for each channel of each sample."""
    _check_rank(data, 3)
    wide = widened(data)
    gamma, beta = _along(1, data, *_parameters(wide, data.shape[1], gamma=gamma, beta=beta))
    mean, _, inverse_std = statistics(wide, 0, 2, eps)
    return ops._standardised(wide, gamma, beta, mean, inverse_std).astype(data.spec.dtype, copy=False)


def _sample_group_norm(draw: Draw) -> Call:
    groups = draw.integer(1, 3)
    shape = (draw.size(), groups * draw.size(2), *draw.shape(1, 2))
    size = draw.choice((groups,), shape[1:2])
    return Call(draw.array(shape), draw.array(size), draw.array(size), groups, _sample_eps(draw), draw.flag())


@composite(
    sample=_sample_group_norm,
    outputs=_one_or_three,
    parameters=lambda num_groups: dict.fromkeys(("gamma", "beta"), (num_groups,)),
)
def GroupNorm(
    data: Array, gamma: Array, beta: Array, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> Any:
    """``(data - mean) / sqrt(variance + eps) * gamma + beta``, with statistics for each sample's groups of channels.

    ``gamma`` and ``beta`` have an element for each group, or else for each channel. ``output_mean_var`` also returns
    the mean and ``sqrt(variance + eps)``, in the shape ``(samples, num_groups)``.
    """
    _check_rank(data, 2)
    wide, (samples, channels) = widened(data), data.shape[:2]
    if as_int(num_groups, "num_groups") < 1 or channels % num_groups:
        raise ValueError(f"{channels} channels cannot be divided into {num_groups} groups")
    by_channel = gamma.shape == (channels,) != (num_groups,)
    affine = _parameters(wide, channels if by_channel else num_groups, gamma=gamma, beta=beta)
    each, pixels = channels // num_groups, math.prod(data.shape[2:])
    groups = reshaped(wide, (samples, num_groups, *((each, pixels) if by_channel else (1, each * pixels))))
    gamma, beta = (reshaped(x, groups.shape[1:3]) for x in affine)
    results = [reshaped(group_norm(groups, gamma, beta, eps), data.shape)]
    if output_mean_var:
        mean, _, inverse_std = statistics(groups, 0, 2, eps)
        results += [reshaped(x, groups.shape[:2]) for x in (mean, 1 / inverse_std)]
    results = [x.astype(data.spec.dtype, copy=False) for x in results]
    return results if output_mean_var else results[0]


@composite(sample=lambda d: Call(d.array(d.shape(3, 4)), _sample_eps(d), d.choice("instance", "channel", "spatial")))
def L2Normalization(data: Array, eps: float = 1e-10, mode: str = "instance") -> Array:
    """``data / sqrt(sum(data ** 2) + eps)``.

    By ``mode`` the sum is over each sample ("instance"), axis 1 ("channel") or the axes after it ("spatial").
    """
    first = 2 if one_of(mode, "mode", "instance", "channel", "spatial") == "spatial" else 1
    _check_rank(data, first + 1)
    if eps < 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    wide, axes = widened(data), (1,) if mode == "channel" else tuple(range(first, data.ndim))
    return normalised(wide, axes, math.sqrt(eps)).astype(data.spec.dtype, copy=False)


def _neighbours(i: int, channel: int, j: int, data: Any, reach: int) -> float:
    total = 0.0
    for other in range(max(channel - reach, 0), min(channel + reach + 1, data.shape[1])):
        total += data[i, other, j]
    return total


@indexed(_neighbours, cost=2, grad=lambda g, reach: _neighbour_sum(g, reach=reach), batch=over_rows())
def _neighbour_sum(data: Spec, *, reach: int) -> Spec:
    return data


def _roots_of_energy(start: int, stop: int, data: Span, out: Span, base: float, weight: float, reach: int) -> None:
    """A run of one channel at a time, in loops that vectorise. Squares that left the range are summed again."""
    _, channels, columns = data.shape
    while start < stop:
        i, channel, first = start // columns // channels, start // columns % channels, start % columns
        last, line = min(columns, first + stop - start), out[i, channel]
        low, high = max(channel - reach, 0), min(channel + reach + 1, channels)
        for j in range(first, last):
            line[j] = 0.0
        for other in range(low, high):
            for j in range(first, last):
                line[j] += data[i, other, j] * data[i, other, j]
        for j in range(first, last):
            line[j] = sqrt(real(base) + real(weight) * line[j])
        for j in range(first, last):
            unit, total = unit_for_squares(line[j]), 0.0
            if unit != 1.0:
                for other in range(low, high):
                    total += (data[i, other, j] * unit) * (data[i, other, j] * unit)
                line[j] = sqrt(real(base) * unit * unit + real(weight) * total) / unit
        start += last - first


def _lower_neighbour_length(data: Slot, out: Slot, *, base: float, weight: float, reach: int) -> Launch:
    return Launch(_roots_of_energy, data, Write(out), base, weight, reach, over=out.size, cost=1)


@kernel(
    _lower_neighbour_length,
    grad=lambda g, data, out, weight, reach: data * weight * _neighbour_sum(g / out, reach=reach),
    batch=over_rows(),
)
def _neighbour_length(data: Spec, *, base: float, weight: float, reach: int) -> Spec:
    """``sqrt(base + weight * energy)``, which fits where the energy does not."""
    return data


@Fused
def _damped(data: Array, length: Array, power: float) -> Array:
    factor = ops.exp(ops.log(length) * power)  # its square could vanish
    return data * factor * factor


@composite(sample=lambda d: Call(d.array(d.shape(2, 4)), d.number(0.1, 1), d.number(0.5, 1), 1.5, d.choice(3, 1, 5)))
def LRN(data: Array, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int | None = None) -> Array:
    """Local response normalisation: ``data / (knorm + alpha / nsize * energy) ** beta``.

    The energy is the sum of squares over the ``nsize`` channels around each element.
    """
    _check_rank(data, 2)
    wide, size = widened(data), as_int(nsize, "nsize")
    if size < 1 or size % 2 == 0:
        raise ValueError(f"nsize must be positive and odd, not {size}")
    rows, reach = reshaped(wide, around(data.shape, 1)), min(size // 2, data.shape[1])
    length = _neighbour_length(rows, base=float(knorm), weight=alpha / size, reach=reach)
    return _damped(wide, reshaped(length, data.shape), -beta).astype(data.spec.dtype, copy=False)
