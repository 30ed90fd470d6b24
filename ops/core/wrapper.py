"""Arrays of another kind, such as those of ``gradloom.numpy``, and how code that is written for ours takes them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt

from gradloom.engine.launch import DType, Shape

from .array import Array
from .ndarray import NDArray
from .nesting import leaves_of, mapped
from .thread_state import state

F = TypeVar("F", bound=Callable[..., Any])


class Wrapper:
    """An array with rules of its own, whose values one of ours holds. Complex ones are pairs along a last axis."""

    __slots__ = ()

    def __apply_operator__(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None) -> Any:
        """Call an operator, whose result is then of this kind."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def asnumpy(self) -> npt.NDArray[Any]:
        raise NotImplementedError

    def detach(self) -> Any:
        raise NotImplementedError

    def _stored(self) -> Array:
        """Its present values. Unless it is all of its storage, they may be a copy."""
        raise NotImplementedError

    def _store(self, values: Array) -> None:
        """Overwrite it with values like those."""
        raise NotImplementedError

    def _rewrapper(self) -> Callable[[Array], Any]:
        """A function that makes such an array of such values, which nothing else may see."""
        raise NotImplementedError

    def _remaker(self) -> Callable[[Array], Any]:
        """The same, where the new array also takes writes just as this one does. It can be a key."""
        raise NotImplementedError

    def _memory(self) -> Array:
        """All of the storage that it is a view of. A gradient is attached to that."""
        raise NotImplementedError

    def _same_view_of(self, memory: Array) -> Any:
        """The elements in its places, in an array like its storage."""
        raise NotImplementedError

    def _shares_memory(self, other: Any) -> bool:
        raise NotImplementedError

    def _adopt(self, array: Any) -> Any:
        """One of our arrays or of NumPy's, as one of its kind."""
        raise NotImplementedError


def unwrapped(x: Any) -> Any:
    """The values of a wrapper, and anything else as it is."""
    return x._stored() if isinstance(x, Wrapper) else x


def _unchanged(array: Array) -> Array:
    return array


def rewrapper(x: Any) -> Callable[[Array], Any]:
    """What undoes ``unwrapped``."""
    return x._rewrapper() if isinstance(x, Wrapper) else _unchanged


def has_wrapper(values: Any) -> bool:
    """Whether there is one in a nest."""
    return any(isinstance(x, Wrapper) for x in leaves_of(values))


def write_mark(array: Array) -> tuple[object, ...]:
    """Something that a write changes."""
    data = array._data
    return data, isinstance(array, NDArray) and array.context.backend.version(data)


def call_unwrapped(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], may_write: bool = False
) -> Any:
    """Call a function of our arrays on wrappers, and give its results as such. Its writes reach the wrappers.

    A recorded write to one of ours is refused if it has views, so a function that ``may_write`` gets copies then.
    """
    given = {id(x): x for x in leaves_of((args, kwargs)) if isinstance(x, Wrapper)}
    first, lent = next(iter(given.values())), {key: x._stored() for key, x in given.items()}
    if any(x.shape != lent[key].shape for key, x in given.items()):
        raise TypeError("complex arrays are not supported; pass their real and imaginary parts")
    if may_write and state.recorder is not None:
        lent = {key: array.copy() for key, array in lent.items()}
    marks = {key: write_mark(array) for key, array in lent.items() if may_write or array is not given[key]._memory()}
    args, kwargs = mapped(lambda x: lent.get(id(x), x), (args, kwargs))
    result = function(*args, **kwargs)
    written = [key for key, mark in marks.items() if write_mark(lent[key]) != mark]
    for key in written:
        if any(other is not given[key] and given[key]._shares_memory(other) for other in given.values()):
            raise ValueError("it writes to an argument that shares its memory with another; pass a copy")
    for key in written:
        if lent[key] is not given[key]._memory():
            given[key]._store(lent[key])
    originals = {id(array): given[key] for key, array in lent.items()}
    arrays = [x for x in leaves_of((args, kwargs)) if isinstance(x, Array)]

    def wrapped(y: Any) -> Any:
        if not isinstance(y, Array) or id(y) in originals:
            return originals.get(id(y), y)
        return first._rewrapper()(y.copy() if any(map(y._overlaps, arrays)) else y)

    return mapped(wrapped, result)


def with_numpys_adopted(nest: Any) -> Any:
    """A nest that has a wrapper, with NumPy's arrays as such too."""
    first = next(x for x in leaves_of(nest) if isinstance(x, Wrapper))
    return mapped(lambda x: first._adopt(x) if isinstance(x, np.ndarray) else x, nest)


def takes_wrappers(function: F) -> F:
    """Lets a function of our arrays take wrappers, and then give them."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if has_wrapper((args, kwargs)):
            return call_unwrapped(function, *with_numpys_adopted((args, kwargs)))
        return function(*args, **kwargs)

    return cast(F, call)
