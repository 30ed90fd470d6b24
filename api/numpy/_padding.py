"""``pad``."""

from __future__ import annotations

from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call
from gradloom.ops.core.spec import one_of, with_size

from ._array import ArrayLike, copied, ndarray
from ._conversion import converted, operand
from ._declaring import MATRIX, SCALAR, VECTOR, function
from ._views import sliced

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_OPTION_OF = {
    **{"constant": "constant_values", "linear_ramp": "end_values", "edge": None, "wrap": None, "empty": None},
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _for_each_end(values: Any, ndim: int) -> Any:
    """A pair for each axis."""
    return xp.broadcast_to(values, (ndim, 2)) if isinstance(values, ndarray) else np.broadcast_to(values, (ndim, 2))


def _margin(x: ndarray, axis: int, width: int, is_after: bool, mode: str, setting: Any) -> ndarray:
    """What is added at one end of an axis, in a mode that makes new values."""
    shape, inward = with_size(x.shape, axis, width), xp.flip(x, axis) if is_after else x
    if mode == "constant":
        return xp.full_like(x, setting, shape=shape)
    if mode == "linear_ramp":
        edge = xp.take(inward, 0, axis)
        ramp = xp.linspace(
            setting if isinstance(setting, ndarray) else setting.item(), edge, width, False, dtype=x.dtype, axis=axis
        )
        return xp.flip(ramp, axis) if is_after else ramp
    value = getattr(xp, _STATISTICS[mode])(sliced(inward, axis, None, setting), axis, keepdims=True)
    return xp.broadcast_to(converted(xp.round(value) if x.dtype.kind in "iu" else value, x.dtype), shape)


def _point_reflected(x: ndarray, axis: int, before: int, after: int, skips_edge: bool) -> ndarray:
    """Odd reflection, in whole periods and then cut to size."""
    size, start = x.shape[axis], 0
    while start < before or x.shape[axis] - start - size < after:
        mirror, end = xp.flip(x, axis), -1 if skips_edge else None
        left = 2 * sliced(x, axis, 0, 1) - sliced(mirror, axis, None, end)
        right = 2 * sliced(mirror, axis, 0, 1) - sliced(mirror, axis, int(skips_edge), None)
        x, start = converted(xp.concatenate([left, x, right], axis), x.dtype), start + left.shape[axis]
    return sliced(x, axis, start - before, start + size + after)


@function(
    Call(MATRIX, 1),
    Call(MATRIX, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))),
    Call(VECTOR, 2, constant_values=SCALAR),
    *[Call(MATRIX, (2, 5), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum", "mean")],
    *[Call(VECTOR, (9, 2), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    Call(MATRIX, 2, "linear_ramp", end_values=(1, 5)),
    Call(MATRIX, 1, "median", stat_length=3),
)
def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", **kwargs: Any) -> ndarray:
    """An array with more elements before and after each axis. It has all of NumPy's named modes."""
    x = given = operand(array)
    option = _OPTION_OF[one_of(mode, "mode", *_OPTION_OF)]
    for name in kwargs.keys() - {option}:
        raise ValueError(f"mode {mode!r} does not take {name}")
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be integers that are not negative, not {pad_width}")
    setting: Any = kwargs.get(option or "", {"stat_length": None, "reflect_type": "even"}.get(option or "", 0))
    if mode in ("constant", "empty") and not np.ndim(setting):
        padded = xp.full_like(x, setting, shape=widths.sum(1) + x.shape)
        padded[tuple([slice(before, before + size) for (before, _), size in zip(widths, x.shape, strict=True)])] = x
        return padded
    for axis, (before, after) in enumerate(widths.tolist()):
        if not before + after:
            continue
        if option == "reflect_type" and one_of(setting, option, "even", "odd") == "odd" and x.shape[axis] > 1:
            x = _point_reflected(x, axis, before, after, mode == "reflect")
        elif option in (None, "reflect_type"):
            x = xp.take(x, np.pad(np.arange(x.shape[axis]), (before, after), mode), axis)  # type: ignore[call-overload]
        else:
            first, last = _for_each_end(setting, x.ndim)[axis]
            margins = _margin(x, axis, before, False, mode, first), _margin(x, axis, after, True, mode, last)
            x = xp.concatenate([margins[0], x, margins[1]], axis)
    return copied(x) if x is given else x
