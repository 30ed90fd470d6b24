"""The array: a window on a storage, which is one of the core's arrays.

Functions are written on three levels. ``stored`` gives an array's values to the primitives, and ``wrap`` takes their
result. ``view_of`` and ``assign`` make and write views. All else is written in NumPy's own terms.

A complex array is always a view, on a storage of reals: its window points at the real parts, each of which is followed
by its imaginary part. So complex gradients follow from real ones, as ``d/d(real) + 1j * d/d(imag)``.
"""

from __future__ import annotations

import enum
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from gradloom import autograd
from gradloom.autograd.derive.scalar_operators import Derived
from gradloom.autograd.parts import note_lent, read_part, write_part
from gradloom.autograd.tape import sink_of
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.launch import DType, Shape
from gradloom.ops.core import Array, NDArray, dtypes, ops
from gradloom.ops.core.window import Window, contiguous_strides
from gradloom.ops.core.wrapper import Wrapper, call_unwrapped, with_numpys_adopted
from gradloom.ops.families.fused import Pointwise

from ._members import Members

_new = object.__new__
PART_OF: dict[DType, DType] = {np.dtype("complex64"): dtypes.FLOAT32, np.dtype("complex128"): dtypes.FLOAT64}
_MADE_OF = {part: whole for whole, part in PART_OF.items()}


class Access(enum.Enum):
    """What a write to an array does."""

    WRITABLE = enum.auto()
    READ_ONLY = enum.auto()
    SCALAR = enum.auto()  # it stands for one of NumPy's scalars, so ``+=`` makes a new one


_WRITABLE, _READ_ONLY, _SCALAR = Access  # an attribute of an enum takes a tenth of the time of a view


class ndarray(Wrapper, Members):
    """An n-dimensional array with NumPy's rules. Its functions run on the engine, and have gradients."""

    __slots__ = ("__weakref__", "_access", "_array", "_base", "_dtype", "_storage", "_window")
    __array_priority__ = 1000.0

    # Most arrays are all of a storage. They have just this, and if they have no axes they are scalars.
    _array: Array | None
    # For the others that is ``None``, and these are set.
    _storage: Array
    _window: Window
    _dtype: DType
    _access: Access
    _base: ndarray | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise BadType("make arrays with functions such as array and empty", "ndarray")

    @property
    def shape(self) -> Shape:
        array = self._array
        return self._window.shape if array is None else array.spec.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        other = self.reshape(shape, copy=False)
        _make_view(self, other._memory(), window_of(other), self.dtype, access_of(self), self.base)

    @property
    def dtype(self) -> DType:
        array = self._array
        return self._dtype if array is None else array.spec.dtype

    @property
    def ndim(self) -> int:
        array = self._array
        return len(self._window.shape) if array is None else array.spec.ndim

    @property
    def size(self) -> int:
        array = self._array
        return math.prod(self._window.shape) if array is None else array.spec.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return tuple([stride * self._memory().spec.dtype.itemsize for stride in window_of(self).strides])

    @property
    def base(self) -> ndarray | None:
        """The array that this one is a view of."""
        return self._base if self._array is None else None

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def device(self) -> Context:
        return self._memory().spec.context

    ctx = context = device

    def __len__(self) -> int:
        if not self.ndim:
            raise BadType("an array with no axes has no length", "len")
        return self.shape[0]

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of the values as NumPy's own array, with no history."""
        with autograd.pause(autograd.is_training()):
            values = stored(self).asnumpy()
        return values.view(self.dtype).reshape(self.shape) if is_complex(self) else values

    def as_nd_ndarray(self) -> Array:
        """An ``NDArray`` with the same history. It is on the same storage, unless the elements are not contiguous."""
        if is_complex(self):  # which only files can use
            return NDArray.from_values(np.asarray(self), self.device)
        note_lent(self._memory())
        window = window_of(self)
        if self._array is None and window.is_contiguous and self.size:
            return ops._view(self._storage, shape=window.shape, offset=window.offset)
        return stored(self)

    def as_np_ndarray(self) -> ndarray:
        """An array of ``gradloom.np``, with MXNet's defaults, on the same storage."""
        return importlib.import_module("gradloom.np").asarray(self)

    def wait_to_read(self) -> None:
        """Wait until the values have been computed. Raises if they could not be."""
        self._memory().wait_to_read()  # type: ignore[attr-defined]

    def attach_grad(self, grad_req: str = "write") -> None:
        """Give the array a ``grad`` of zeros, which ``backward`` writes or adds to. A view shares its base's."""
        self._memory().attach_grad(grad_req)

    @property
    def grad(self) -> ndarray | None:
        """The array that holds the gradient, or ``None`` if none is attached."""
        sink = sink_of(self._memory()._node)
        return self._same_view_of(sink.grad) if sink else None

    def backward(
        self,
        out_grad: ArrayLike | None = None,
        retain_graph: bool | None = None,
        train_mode: bool = True,
        create_graph: bool = False,
    ) -> None:
        """``autograd.backward`` with this array as the head."""
        if out_grad is None and is_complex(self):
            raise BadType("a complex array needs a head gradient; a loss must be real", "backward")
        seed = out_grad if out_grad is None else self._adopt(out_grad).astype(self.dtype, copy=False)
        autograd.backward(self, seed, retain_graph, train_mode, create_graph)

    def detach(self) -> ndarray:
        """A view through which no gradient flows."""
        return self._same_view_of(self._memory().detach())

    def _stored(self) -> Array:
        return stored(self)

    def _store(self, values: Array) -> None:
        check_writable(self)
        write_part(self._memory(), stored_window(self), values)

    def _rewrapper(self) -> Callable[[Array], ndarray]:
        return wrap_pairs if is_complex(self) else wrap

    def _remaker(self) -> Callable[[Array], ndarray]:
        if self._array is not None or (self._access is _WRITABLE and self.ndim and self._dtype.kind != "c"):
            return wrap
        return _Remaker(self._dtype, self._access)

    def _memory(self) -> Array:
        array = self._array
        return self._storage if array is None else array

    def _same_view_of(self, memory: Array) -> ndarray:
        if self._array is not None:
            return wrap(memory)
        return _make_view(_new(ndarray), memory, self._window, self._dtype, self._access, None)

    def _shares_memory(self, other: ndarray) -> bool:
        ours, theirs = self._memory(), other._memory()
        if ours is not theirs:
            return bool(self.size and other.size and ours._overlaps(theirs))
        places = np.empty(ours.size, np.uint8)  # whose pages are never touched
        windows = stored_window(self), stored_window(other)
        views = [np.ndarray(x.shape, np.uint8, places, x.offset, x.strides) for x in windows if 0 not in x.shape]
        return len(views) == 2 and bool(np.shares_memory(views[0], views[1]))

    def _adopt(self, array: ArrayLike) -> ndarray:
        from ._conversion import asarray

        return asarray(array, device=self.device)

    def __apply_operator__(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None) -> Any:
        """Operators take these arrays. For elementwise ones, their dtypes are promoted."""
        args, kwargs = with_numpys_adopted((tuple(args), dict(kwargs)))
        if isinstance(op, Pointwise | Derived):
            arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, ndarray | Array)]
            dtype = np.result_type(*[x.dtype.type(0).item() if type(x) is Weak else x.dtype for x in arrays])
            dtype = dtype if dtype in op.dtypes or dtype.kind == "c" else dtypes.FLOAT64
            args = [x.astype(dtype, copy=False) if isinstance(x, ndarray | Array) else x for x in args]
        return call_unwrapped(op, args, dict(kwargs))


class Weak(ndarray):
    """A scalar that stands for one of Python's numbers in a loop. Like that, it takes the dtype of an array."""

    __slots__ = ()


def weak(array: Array) -> Weak:
    """An int64 or a float64 with no axes as such a scalar."""
    x = _new(Weak)
    x._array = array
    return x


ArrayLike: TypeAlias = ndarray | NDArray | npt.ArrayLike
Kind = TypeVar("Kind", bound=ndarray)
Axes: TypeAlias = int | Sequence[int] | None


@dataclass(frozen=True)
class _Remaker:
    dtype: DType
    access: Access

    def __call__(self, values: Array) -> ndarray:
        window = window_of(wrap_pairs(values) if self.dtype.kind == "c" else wrap(values))
        return _make_view(_new(ndarray), values, window, self.dtype, self.access, None)


class Flags:
    """What NumPy's ``flags`` says of an array's memory."""

    def __init__(self, array: ndarray) -> None:
        self._of = array

    @property
    def writeable(self) -> bool:
        return access_of(self._of) is not Access.READ_ONLY and getattr(self._of._memory(), "writable", True)

    @writeable.setter
    def writeable(self, is_writable: bool) -> None:
        x = self._of
        window = window_of(x)
        repeats = any(size > 1 and not stride for size, stride in zip(window.shape, window.strides, strict=True))
        if is_writable and repeats:
            raise BadValue("an array whose elements repeat cannot be made writable", "flags")
        _make_view(x, x._memory(), window, x.dtype, Access.WRITABLE if is_writable else Access.READ_ONLY, x.base)

    @property
    def c_contiguous(self) -> bool:
        return stored_window(self._of).is_contiguous

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return self._of.T.flags.c_contiguous

    @property
    def owndata(self) -> bool:
        return self._of.base is None

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, name.lower()))


def wrap(array: Array) -> ndarray:
    """An array on a storage that nothing else sees."""
    x = _new(ndarray)
    x._array = array
    return x


def as_class(x: ndarray, kind: type[Kind]) -> Kind:
    """The same elements as an array of another class, such as that of ``mx.np``."""
    twin = _new(kind)
    if x._array is None:
        _make_view(twin, x._storage, x._window, x._dtype, x._access, x._base)
    else:
        twin._array = x._array
    return twin


def wrap_pairs(pairs: Array) -> ndarray:
    """A complex array on such a storage, whose last axis holds the real and the imaginary part."""
    shape = pairs.spec.shape
    window = Window(shape[:-1], contiguous_strides(shape)[:-1])
    access = Access.WRITABLE if window.shape else Access.SCALAR
    return _make_view(_new(ndarray), pairs, window, _MADE_OF[pairs.spec.dtype], access, None)


def wrap_like(x: ndarray, values: Array, *sources: Array) -> ndarray:
    """Values that are real or pairs as an array's are. They are copied if they are a view of one of some sources."""
    if any(values is source or values._overlaps(source) for source in sources):
        values = values.copy()
    return wrap_pairs(values) if x._array is None and x._dtype.kind == "c" else wrap(values)


def _make_view(
    x: ndarray, storage: Array, window: Window, dtype: DType, access: Access, base: ndarray | None
) -> ndarray:
    x._array, x._storage, x._window, x._dtype, x._access, x._base = None, storage, window, dtype, access, base
    return x


def view_of(x: ndarray, window: Window, dtype: DType | None = None, is_writable: bool = True) -> ndarray:
    """Other elements of an array's storage."""
    view, array = _new(ndarray), x._array
    if array is None:
        if x._access is _SCALAR:  # which no write may reach
            return view_of(as_array(copied(x)), window, dtype)
        is_writable = is_writable and x._access is not _READ_ONLY
        array, own, x = x._storage, x._dtype, x if x._base is None else x._base
    else:
        array, own = array if array.spec.ndim else array.copy(), array.spec.dtype
    view._array, view._storage, view._window, view._base = None, array, window, x
    view._dtype = own if dtype is None else dtype
    view._access = _WRITABLE if is_writable else _READ_ONLY
    return view


def as_array(x: ndarray) -> ndarray:
    """A new array as one that ``+=`` changes, even if it has no axes."""
    if x.ndim or access_of(x) is not Access.SCALAR:
        return x
    return _make_view(_new(ndarray), x._memory(), window_of(x), x.dtype, Access.WRITABLE, None)


def as_scalar(x: ndarray) -> ndarray:
    """A result as NumPy gives it: if it has no axes, as a scalar."""
    return x if x.ndim or access_of(x) is Access.SCALAR else x[()]


def is_complex(x: ndarray) -> bool:
    return x._array is None and x._dtype.kind == "c"


def access_of(x: ndarray) -> Access:
    array = x._array
    return x._access if array is None else Access.WRITABLE if array.spec.ndim else Access.SCALAR


def check_writable(x: ndarray) -> None:
    if x._array is None and x._access is Access.READ_ONLY:
        raise BadValue("assignment destination is read-only")


def window_of(x: ndarray) -> Window:
    """Where an array's elements are in its storage, or their real parts."""
    array = x._array
    return x._window if array is None else Window.whole(array.spec.shape)


def stored_window(x: ndarray) -> Window:
    """The same, with a last axis for the parts of complex numbers."""
    window = window_of(x)
    return Window((*window.shape, 2), (*window.strides, 1), window.offset) if is_complex(x) else window


def stored(x: ndarray) -> Array:
    """An array's values for the primitives, which may be its very storage. Complex ones are pairs."""
    if x._array is not None:
        return x._array
    storage, window = x._storage, stored_window(x) if x._dtype.kind == "c" else x._window
    is_whole = window.shape == storage.spec.shape and window == Window.whole(window.shape)
    return storage if is_whole else read_part(storage, window)


def copied(x: ndarray) -> ndarray:
    """The values in a storage of their own."""
    if x._array is not None:
        return wrap(x._array.copy())
    return wrap_like(x, read_part(x._storage, stored_window(x), must_copy=True))


def has_history(x: ndarray) -> bool:
    """Whether a function of an array would be recorded, or traced and so perhaps differentiated later."""
    memory = x._memory()
    return type(memory) is not NDArray or (memory._node is not None and autograd.is_recording())
