"""Discrete Fourier transforms. NumPy computes them on the host, and their gradients are transforms too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call
from gradloom.ops.core.spec import as_axis, as_int, as_ints, one_of, with_size

from ._array import ArrayLike, Axes, copied, is_complex, ndarray
from ._conversion import Device, DTypeLike, converted, inexact, into, operand
from ._declaring import BLOCK, MATRIX, SERIES, function
from ._host import HostFunction
from ._products import conjugated
from ._views import sliced

Line = Callable[[ndarray, int | None, int, str], ndarray]
"""A transform along one axis, from an array, a length, an axis counted from the end, and a norm."""

_ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _resized(x: ndarray, size: int, axis: int) -> ndarray:
    """Cut short, or with zeros after it."""
    if size < 1:
        raise ValueError(f"a transform needs at least one point, not {size}")
    if size <= x.shape[axis]:
        return x if size == x.shape[axis] else sliced(x, axis, None, size)
    return xp.concatenate([x, xp.zeros_like(x, shape=with_size(x.shape, axis % x.ndim, size - x.shape[axis]))], axis)


def _run(primitive: HostFunction, x: ndarray, size: int, dtype: Any, n: int, axis: int, norm: str) -> ndarray:
    return primitive(x, results=[(with_size(x.shape, axis % x.ndim, size), dtype)], n=n, axis=axis, norm=norm)[0]


def _of_complex(primitive: Callable[[], HostFunction]) -> Line:
    def transform(x: ndarray, n: int | None, axis: int, norm: str) -> ndarray:
        n = x.shape[axis] if n is None else n
        return _run(primitive(), _resized(x, n, axis), n, np.result_type(x.dtype, 1j), n, axis, norm)

    return transform


_forward, _inverse = _of_complex(lambda: _fft), _of_complex(lambda: _ifft)


def _from_real(x: ndarray, n: int | None, axis: int, norm: str) -> ndarray:
    if is_complex(x):
        raise TypeError("it takes real numbers")
    n = x.shape[axis] if n is None else n
    return _run(_rfft, _resized(x, n, axis), n // 2 + 1, np.result_type(x.dtype, 1j), n, axis, norm)


def _to_real(x: ndarray, n: int | None, axis: int, norm: str) -> ndarray:
    n = 2 * (x.shape[axis] - 1) if n is None else n
    return _run(_irfft, _resized(x, n // 2 + 1 if n > 0 else n, axis), n, x.real.dtype, n, axis, norm)


def _to_real_rule(g: ndarray, n: int, axis: int, norm: str) -> ndarray:
    """Each frequency stands for its negative too, unless it is its own."""
    counts = np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2).reshape(-1, *[1] * (-axis - 1))
    return _from_real(g, n, axis, _ADJOINT_NORM[norm]) * xp.asarray(counts, g.dtype, device=g.device)


def _adjoint(line: Line) -> Callable[..., ndarray]:
    return lambda g, n, axis, norm: line(g, n, axis, _ADJOINT_NORM[norm])


_fft = HostFunction("fft", np.fft.fft, _adjoint(_inverse), linear=True)
_ifft = HostFunction("ifft", np.fft.ifft, _adjoint(_forward), linear=True)
_rfft = HostFunction("rfft", np.fft.rfft, _adjoint(_inverse), linear=True)
_irfft = HostFunction("irfft", np.fft.irfft, _to_real_rule, linear=True)


def _as_norm(norm: str | None) -> str:
    return str(one_of(norm or "backward", "norm", *_ADJOINT_NORM))


def _along_one(name: str, summary: str, line: Line) -> Callable[..., ndarray]:
    def transform(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: ndarray | None = None
    ) -> ndarray:
        x = inexact(a)
        return into(out, line(x, n if n is None else as_int(n, "n"), as_axis(axis, x.ndim) - x.ndim, _as_norm(norm)))

    transform.__doc__ = f"{summary} The signal has ``n`` points, for which the input is cut or filled with zeros."
    return function(Call(SERIES), Call(MATRIX, 6, norm="ortho"), Call(BLOCK, 3, 1, "forward"), name=name)(transform)


def _along_several(name: str, default: Axes, others: Line, last: Line) -> Callable[..., ndarray]:
    def transform(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Axes = default,
        norm: str | None = None,
        out: ndarray | None = None,
    ) -> ndarray:
        x = given = inexact(a)
        chosen = range(-(x.ndim if s is None else len(s)), 0) if axes is None else as_ints(axes, "axes")
        if s is not None and len(s) != len(chosen):
            raise ValueError(f"s has {len(s)} sizes for {len(chosen)} axes")
        steps = []
        for i, axis in enumerate(as_axis(axis, x.ndim) - x.ndim for axis in chosen):
            size = None if s is None else x.shape[axis] if s[i] == -1 else s[i]
            steps.append((last if i == len(chosen) - 1 else others, size, axis))
        for line, size, axis in steps if last is _to_real else steps[::-1]:
            x = line(x, size, axis, _as_norm(norm))
        return into(out, copied(x) if x is given else x)

    transform.__doc__ = f"``{name[:-1]}`` over several axes, of the sizes ``s``."
    return function(Call(BLOCK), Call(BLOCK, (3, 2), (2, 0), "ortho"), name=name)(transform)


fft = _along_one("fft", "The discrete Fourier transform.", _forward)
ifft = _along_one("ifft", "The inverse of ``fft``.", _inverse)
rfft = _along_one("rfft", "The frequencies from 0 up of a real signal.", _from_real)
irfft = _along_one("irfft", "The inverse of ``rfft``.", _to_real)
hfft = _along_one(
    "hfft",
    "The real spectrum of a signal with Hermitian symmetry.",
    lambda x, n, axis, norm: _to_real(conjugated(x), n, axis, _ADJOINT_NORM[norm]),
)
ihfft = _along_one(
    "ihfft", "The inverse of ``hfft``.", lambda x, n, axis, norm: xp.conj(_from_real(x, n, axis, _ADJOINT_NORM[norm]))
)
fftn, fft2 = _along_several("fftn", None, _forward, _forward), _along_several("fft2", (-2, -1), _forward, _forward)
ifftn, ifft2 = _along_several("ifftn", None, _inverse, _inverse), _along_several("ifft2", (-2, -1), _inverse, _inverse)
rfftn = _along_several("rfftn", None, _forward, _from_real)
rfft2 = _along_several("rfft2", (-2, -1), _forward, _from_real)
irfftn = _along_several("irfftn", None, _inverse, _to_real)
irfft2 = _along_several("irfft2", (-2, -1), _inverse, _to_real)


def _frequencies(cycles: Any, n: int, d: ArrayLike, dtype: DTypeLike, device: Device) -> ndarray:
    found = xp.asarray(cycles, np.float64, device=device) * (1.0 / (operand(d) * n))
    return found if dtype is None else converted(found, np.dtype(dtype))


@function(Call(5), Call(4, 0.1))
def fftfreq(n: int, d: ArrayLike = 1.0, device: Device = None, *, dtype: DTypeLike = None) -> ndarray:
    """The frequency of each element of ``fft``, for samples that are ``d`` apart."""
    return _frequencies(np.fft.ifftshift(np.arange(as_int(n, "n")) - n // 2), n, d, dtype, device)


@function(Call(5), Call(4, 0.1))
def rfftfreq(n: int, d: ArrayLike = 1.0, device: Device = None, *, dtype: DTypeLike = None) -> ndarray:
    """The frequency of each element of ``rfft``, for samples that are ``d`` apart."""
    return _frequencies(np.arange(as_int(n, "n") // 2 + 1), n, d, dtype, device)


def _shifted(x: ndarray, axes: Axes, sign: int) -> ndarray:
    chosen = range(x.ndim) if axes is None else as_ints(axes, "axes")
    return xp.roll(x, [sign * (x.shape[as_axis(axis, x.ndim)] // 2) for axis in chosen], chosen)


@function(Call(MATRIX), Call(BLOCK, 1))
def fftshift(x: ArrayLike, axes: Axes = None) -> ndarray:
    """A spectrum with frequency 0 in the middle."""
    return _shifted(operand(x), axes, 1)


@function(Call(MATRIX), Call(BLOCK, (1, 2)))
def ifftshift(x: ArrayLike, axes: Axes = None) -> ndarray:
    """The inverse of ``fftshift``."""
    return _shifted(operand(x), axes, -1)
