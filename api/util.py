"""MXNet's switches for NumPy's style, and small helpers.

The array switch makes parameters, loaders and images give the arrays of ``mx.np``. Arrays can always be empty or have
no axes, so the shape switch only changes how symbols and parameters read and write shapes.
"""

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core import NDArray
from gradloom.ops.core.nesting import mapped

from . import context

P = ParamSpec("P")
T = TypeVar("T")
Scope = Callable[[], contextlib.AbstractContextManager[None]]


class _Switches(threading.local):
    """The class has the whole process's values, and a thread has its own within a scope."""

    shape = array = False


_switches = _Switches()


def _set(name: str, active: bool) -> bool:
    earlier = getattr(_switches, name)
    setattr(_switches if name in vars(_switches) else _Switches, name, bool(active))
    return bool(earlier)


@contextlib.contextmanager
def _switched(**changes: bool) -> Iterator[None]:
    own = vars(_switches)
    earlier = {name: own[name] for name in changes if name in own}
    own.update({name: bool(active) for name, active in changes.items()})
    try:
        yield
    finally:
        for name in changes:
            del own[name]
        own.update(earlier)


def is_np_shape() -> bool:
    """Whether 0 is a real size, and -1 an unknown one."""
    return _switches.shape


def is_np_array() -> bool:
    """Whether parameters, loaders and images give the arrays of ``mx.np``."""
    return _switches.array


def set_np_shape(active: bool) -> bool:
    """Set the shape switch, and give its earlier value."""
    return _set("shape", active)


def set_np(shape: bool = True, array: bool = True) -> None:
    """Set both switches."""
    if array and not shape:
        raise BadValue("NumPy's arrays need NumPy's shapes", "set_np")
    _set("shape", shape)
    _set("array", array)


def reset_np() -> None:
    """Turn both switches off."""
    set_np(False, False)


def np_shape(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """The shape switch for a block of code, in this thread."""
    return _switched(shape=active)


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """The array switch for a block of code, in this thread."""
    return _switched(array=active)


def _within(scope: Scope, target: Any) -> Any:
    """A function that runs in a scope, or a class whose constructor and own methods do."""
    if isinstance(target, type):
        for name, member in {"__init__": target.__init__, **vars(target)}.items():  # type: ignore[misc]
            if inspect.isfunction(member):
                setattr(target, name, _within(scope, member))
            elif isinstance(member, staticmethod | classmethod):
                setattr(target, name, type(member)(_within(scope, member.__func__)))
            elif isinstance(member, property) and member.fget:
                setattr(target, name, member.getter(_within(scope, member.fget)))
        return target
    if not callable(target):
        raise BadType(f"it decorates a function or a class, not a {type(target).__name__}", "use_np")

    @functools.wraps(target)
    def call(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return target(*args, **kwargs)

    return call


def use_np_shape(func: T) -> T:
    """A decorator that turns the shape switch on within a function, or within a class's methods."""
    return _within(np_shape, func)


def use_np_array(func: T) -> T:
    """The same for the array switch."""
    return _within(np_array, func)


def use_np(func: T) -> T:
    """The same for both switches."""
    return _within(functools.partial(_switched, shape=True, array=True), func)


def with_present_switches(function: Callable[P, T]) -> Callable[P, T]:
    """A function that runs with the switches as they are now, in whichever thread."""
    return _within(functools.partial(_switched, shape=is_np_shape(), array=is_np_array()), function)


def in_present_style(arrays: Any) -> Any:
    """New arrays, alone or nested, as those of ``mx.np`` if the array switch is on."""
    if not _switches.array:
        return arrays
    return mapped(lambda x: x.as_np_ndarray() if type(x) is NDArray else x, arrays)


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
