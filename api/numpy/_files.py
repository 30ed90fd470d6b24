"""NumPy's file formats. Nothing is ever pickled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.ops.core.nesting import mapped

from ._array import ArrayLike, ndarray
from ._conversion import asarray
from ._declaring import Values, function
from ._host import by_numpy


def _values(x: Any) -> Any:
    return x.asnumpy() if isinstance(x, ndarray) else x


@function()
def save(file: Any, arr: ArrayLike) -> None:
    """Write an array as ``.npy``."""
    np.save(file, mapped(_values, arr), allow_pickle=False)


def _values_of_all(args: Sequence[Any], kwds: dict[str, Any]) -> tuple[list[Values], dict[str, Any]]:
    unnamed = [np.asarray(mapped(_values, x)) for x in args]
    named = {name: np.asarray(mapped(_values, x)) for name, x in kwds.items()}
    if any(x.dtype.hasobject for x in (*unnamed, *named.values())):
        raise TypeError("arrays of objects would be pickled, so they are not saved")
    return unnamed, named


@function()
def savez(file: Any, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """Write some arrays as ``.npz``."""
    unnamed, named = _values_of_all(args, kwds)
    np.savez(file, *unnamed, **named)


@function()
def savez_compressed(file: Any, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """Write some arrays as a compressed ``.npz``."""
    unnamed, named = _values_of_all(args, kwds)
    np.savez_compressed(file, *unnamed, **named)


class Archive(dict[str, ndarray]):
    """The arrays of an ``.npz`` file. It is closed already, but may be used as NumPy's open one is."""

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self) -> None:
        pass

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


@function()
def load(file: Any) -> Any:
    """The array in an ``.npy`` file, or a dict of those in an ``.npz`` file."""
    found = np.load(file, allow_pickle=False)
    if isinstance(found, np.ndarray):
        return asarray(found)
    with found:
        return Archive({name: asarray(values) for name, values in found.items()})


loadtxt = by_numpy("loadtxt", is_stepped=True)
savetxt = by_numpy("savetxt", is_stepped=True)
array2string = by_numpy("array2string", is_stepped=True)
array_repr = by_numpy("array_repr", is_stepped=True)
array_str = by_numpy("array_str", is_stepped=True)
