"""MXNet's switches for NumPy semantics, and small helpers.

Arrays can always be empty or have no axes, so the shape switch only changes how symbols read and write shapes.
There are no ``mx.np`` arrays, so the array switch cannot be turned on.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradloom.engine.errors import Unsupported

from . import context


class _Switches(threading.local):
    shape = False


_switches = _Switches()


def is_np_shape() -> bool:
    """What ``set_np_shape`` last set in this thread."""
    return _switches.shape


def set_np_shape(active: bool) -> bool:
    """Set the shape switch, and give its earlier value."""
    earlier, _switches.shape = _switches.shape, bool(active)
    return earlier


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    """``set_np_shape`` for a block of code."""
    earlier = set_np_shape(active)
    try:
        yield
    finally:
        set_np_shape(earlier)


def is_np_array() -> bool:
    """Always false."""
    return False


def set_np(shape: bool = True, array: bool = True) -> None:
    """Set both switches."""
    if array:
        raise Unsupported("gradloom has no NumPy-style interface; use nd", "set_np")
    set_np_shape(shape)


def reset_np() -> None:
    """Turn both switches off."""
    set_np(False, False)


@contextlib.contextmanager
def np_array(active: bool = True) -> Iterator[None]:
    """The array switch for a block of code."""
    set_np(is_np_shape(), active)
    yield


def use_np_shape(func: Any) -> Any:
    """A decorator for ``np_shape``. A class is left as it is."""
    return func if isinstance(func, type) else np_shape()(func)


def use_np(func: Any) -> Any:
    """A decorator for ``np_array``. The error comes at the call, so the rest of the module can be used."""
    if not isinstance(func, type):
        return np_array()(func)
    func.__init__ = np_array()(func.__init__)  # type: ignore[misc]
    return func


use_np_array = use_np
getenv = os.environ.get
get_gpu_count, get_gpu_memory = context.num_gpus, context.gpu_memory_info


def setenv(name: str, value: str | None) -> None:
    """Set an environment variable, or remove it with ``None``."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str | Path) -> None:
    """Make a folder and its parents, unless they exist."""
    Path(d).expanduser().mkdir(parents=True, exist_ok=True)
