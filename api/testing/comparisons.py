"""MXNet's comparisons of arrays, with its tolerances, which ``test_utils`` exports."""

from typing import Any

import numpy as np

from .calls import values_of

_EXACT = dict.fromkeys(map(np.dtype, ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64")), 0)


def _by_float(*values: float) -> dict[Any, float]:
    return dict(zip(map(np.dtype, ("float16", "float32", "float64")), values, strict=True))


def default_rtols() -> dict[Any, float]:
    """The relative tolerance of each dtype."""
    return _by_float(1e-2, 1e-4, 1e-5) | _EXACT


def default_atols() -> dict[Any, float]:
    """The absolute tolerance of each dtype."""
    return _by_float(1e-1, 1e-3, 1e-20) | _EXACT


def default_numeric_eps() -> dict[Any, float]:
    """The width of a finite difference in each dtype."""
    return _by_float(2**-6, 2**-9, 2**-14)


def effective_dtype(dat: Any) -> Any:
    """An array's dtype. No device computes in a narrower one."""
    return np.dtype(dat.dtype)


def get_rtol(rtol: float | None = None, dtype: Any = np.float64) -> float:
    """A relative tolerance, or the dtype's."""
    return default_rtols().get(np.dtype(dtype), 0) if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = np.float64) -> float:
    """An absolute tolerance, or the dtype's."""
    return default_atols().get(np.dtype(dtype), 0) if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    """The share of elements that may differ; by default none."""
    return etol or 0


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    """The two tolerances, by default the narrower array's. Either may be a dict by dtype."""
    dtypes = [effective_dtype(z if hasattr(z, "dtype") else values_of(z)) for z in (x, y)]
    relative, absolute = (
        max(get(tol.get(dtype) if isinstance(tol, dict) else tol, dtype) for dtype in dtypes)
        for get, tol in ((get_rtol, rtol), (get_atol, atol))
    )
    return relative, absolute


def same(a: Any, b: Any) -> bool:
    """Whether two arrays have the same shape and the same values."""
    return np.array_equal(values_of(a), values_of(b))


def _differing(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool, use_broadcast: bool = True) -> Any:
    a, b = values_of(a), values_of(b)
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    return ~np.isclose(a, b, *get_tols(a, b, rtol, atol), equal_nan)


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    """Whether ``|a - b| <= atol + rtol * |b|`` everywhere."""
    return not _differing(a, b, rtol, atol, equal_nan, use_broadcast).any()


def _mismatch(a: Any, b: Any, differs: Any, tolerances: Any, names: Any, most: int) -> AssertionError:
    a, b = np.broadcast_arrays(values_of(a), values_of(b))
    places = [tuple(place.tolist()) for place in np.argwhere(differs)[:most]]
    first = f"{differs.sum()} of {differs.size} elements differ by more than rtol={tolerances[0]}, atol={tolerances[1]}"
    return AssertionError("\n".join([first, *(f"at {i}: {names[0]} = {a[i]}, {names[1]} = {b[i]}" for i in places)]))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Raise ``AssertionError`` unless ``almost_equal``, showing up to ``mismatches[0]`` elements."""
    if (differs := _differing(a, b, rtol, atol, equal_nan, use_broadcast)).any():
        raise _mismatch(a, b, differs, get_tols(a, b, rtol, atol), names, mismatches[0])


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    etol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """``assert_almost_equal``, but a share ``etol`` of the elements may differ."""
    differs = _differing(a, b, rtol, atol, equal_nan)
    if differs.sum() > get_etol(etol) * differs.size:
        raise _mismatch(a, b, differs, get_tols(a, b, rtol, atol), names, mismatches[0])


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: tuple[str, str] = ("a", "b")
) -> None:
    """``assert_almost_equal`` where neither array is NaN."""
    a, b = values_of(a), values_of(b)
    ignored = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(ignored, 0, a), np.where(ignored, 0, b), rtol, atol, names)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """``assert_almost_equal`` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    """``assert_almost_equal`` through nested tuples, wherever both have an array."""
    if isinstance(t1, tuple) and t2 is not None:
        for first, second in zip(t1, t2, strict=False):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)
