"""What CSR and row-sparse arrays have in common.

One holds its values on its device, and their indices on the host, where they decide sizes. An operator without a
sparse rule reads and writes ``_data`` as it does any array's. That is a dense copy, which is made when it is asked for.
Once it has been written it is the truth, and the stored parts are found again from its nonzero elements.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np
import numpy.typing as npt

from gradloom.engine.backend import Buffer
from gradloom.engine.devices import Context
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, Unsupported, blame
from gradloom.ops.core import Array, NDArray, Op, Spec, dtypes, modes, ops, state, store
from gradloom.ops.core.primitive import is_plain
from gradloom.ops.core.thread_state import for_real
from gradloom.ops.indexing.selection import scattered, taken
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

Indices = npt.NDArray[np.int64]


class NotSupportedForSparseNDArray(Unsupported):
    """Something that only a dense array can do."""


class Parts(NamedTuple):
    """What is stored. Nothing ever writes to these, so arrays can share them."""

    values: NDArray
    indices: tuple[Indices, ...]
    is_canonical: bool = False  # whether they are known to be in range, in order and without repeats


def on_device(indices: Indices, context: Context) -> NDArray:
    return NDArray.from_values(indices, context)


def chosen(values: Array, places: Indices) -> Any:
    """Some of the rows of an array."""
    return taken(values, on_device(places, values.context), 0)


def summed_at(values: Array, places: Indices, count: int) -> Any:
    """``count`` rows of zeros, with each row of the values added at its place."""
    lines = reshaped(values, (1, len(places), math.prod(values.shape[1:])))
    total = scattered(lines, on_device(places.reshape(1, -1, 1), values.context), count)
    return reshaped(total, (count, *values.shape[1:]))


def _operator(name: str, is_reflected: bool = False) -> Callable[[SparseArray, Any], Any]:
    def operate(self: SparseArray, other: Any) -> Any:
        if not isinstance(other, (Array, *dtypes.REAL)):
            return NotImplemented
        return self.__apply_operator__(getattr(ops, name), (other, self) if is_reflected else (self, other), {}, None)

    return operate


def _in_place(operate: Callable[[Any, Any], Any]) -> Callable[[SparseArray, Any], Any]:
    return lambda self, other: self._assign(operate(self, other))


class SparseArray(NDArray):
    """An array of which only some entries are stored. An entry is a row, or in a CSR matrix an element."""

    __slots__ = ("_dense", "_found", "_seen")

    _STYPE: ClassVar[str]
    _call: ClassVar[Callable[..., Any]]  # ``rules.py`` gives it

    _dense: Buffer | None
    _found: Parts | None  # None if ``_dense`` has been replaced since
    _seen: int  # the version of ``_dense`` that they agree with

    # Storage

    @classmethod
    def of(cls, spec: Spec, parts: Parts) -> Self:
        """An array on some parts."""
        cls._check_shape(spec.shape)
        array = object.__new__(cls)
        array.spec, array._node, array._dense, array._found = spec, None, None, parts
        return array

    @classmethod
    def from_entries(cls, spec: Spec, keys: Indices, values: Any) -> Self:
        """An array from its entries' keys, which rise, and their values, whose dtype and device it takes."""
        cls._check_shape(spec.shape)
        return cls.of(values.spec.like(spec.shape), Parts(values, cls._indices_for(keys, spec), True))

    @classmethod
    def empty(cls, spec: Spec) -> Self:
        """Zeros."""
        with for_real():
            return cls.from_entries(spec, np.zeros(0, np.int64), filled(spec.like((0, *cls._as_entries(spec)[1:]))))

    @classmethod
    def from_dense(cls, dense: Array) -> Self:
        """An array on the storage of one that nothing else sees, with its history."""
        cls._check_shape(dense.shape)
        return cls.wrap(dense._data, dense.spec, dense._node)

    @staticmethod
    def _check_shape(shape: Sequence[int]) -> None:
        raise NotImplementedError

    @staticmethod
    def _as_entries(spec: Spec) -> tuple[int, ...]:
        """The shape in which the first axis counts entries. An entry's key is its place on that axis."""
        raise NotImplementedError

    @staticmethod
    def _indices_for(keys: Indices, spec: Spec) -> tuple[Indices, ...]:
        raise NotImplementedError

    def _keys_of(self, parts: Parts) -> Indices:
        raise NotImplementedError

    def _fault_in(self, parts: Parts) -> str | None:
        """Why some parts describe no array of this shape."""
        raise NotImplementedError

    @property
    def _data(self) -> Buffer:
        if self._dense is None:
            keys, values = self._entries()
            with for_real():
                self._dense = summed_at(values, keys, self._as_entries(self.spec)[0])._data
            self._seen = self.context.backend.version(self._dense)
        return self._dense

    @_data.setter
    def _data(self, buffer: Buffer) -> None:
        self._dense, self._found = buffer, None

    def _parts(self) -> Parts:
        if self._dense is not None:
            backend = self.context.backend
            if self._found is None or backend.version(self._dense) != self._seen:
                self._seen, self._found = backend.version(self._dense), self._nonzero_parts()
            elif self._node is None and backend.is_sole(self._dense, self.spec.nbytes):
                self._dense = None
        assert self._found is not None
        return self._found

    def _nonzero_parts(self) -> Parts:
        with for_real():
            entries = reshaped(NDArray.wrap(self._dense, self.spec), self._as_entries(self.spec))
            values = entries.asnumpy()
            keys = np.flatnonzero(values.any(axis=tuple(range(1, values.ndim))))
            return Parts(NDArray.from_values(values[keys], self.context), self._indices_for(keys, self.spec), True)

    def _canonical_parts(self) -> Parts:
        """Checked, and in order. Repeated entries are summed."""
        parts = self._parts()
        if not parts.is_canonical:
            if fault := self._fault_in(parts):
                raise BadValue(fault, type(self).__name__)
            keys, values = self._keys_of(parts), parts.values
            if not (np.diff(keys) > 0).all():
                keys, places = np.unique(keys, return_inverse=True)
                with for_real():
                    values = summed_at(values, places, len(keys))
            parts = self._found = Parts(values, self._indices_for(keys, self.spec), True)
        return parts

    def _entries(self) -> tuple[Indices, NDArray]:
        """The keys and the values."""
        parts = self._canonical_parts()
        return self._keys_of(parts), parts.values

    def _with_values(self, values: Array) -> Self:
        """An array with this one's entries, and other values for them."""
        parts = self._canonical_parts()._replace(values=values)  # type: ignore[arg-type]
        return self.of(values.spec.like(self.shape), parts)

    def _as_dense(self) -> NDArray:
        """A dense array with its history, a write to which reaches this one."""
        return NDArray.wrap(self._data, self.spec, self._node)

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.spec, twin._node, twin._dense, twin._found = self.spec, None, self._dense, self._found
        twin._seen = getattr(self, "_seen", 0)
        return twin

    def _assign(self, value: Array) -> Self:
        """Take the values of an array of this shape, dtype and device."""
        is_alike = type(value) is type(self) and value.spec.like() is self.spec.like()
        if not (is_alike and is_plain((self, value))):
            return store(value, self)
        self._found, self._dense = value._parts(), None  # type: ignore[attr-defined]
        return self

    def _is_sole(self) -> bool:
        return self._dense is None or super()._is_sole()

    def _overlaps(self, other: Array) -> bool:
        if self._dense is None or (isinstance(other, SparseArray) and other._dense is None):
            return other is self
        return self._as_dense()._overlaps(other._as_dense() if isinstance(other, SparseArray) else other)

    def __apply_operator__(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None) -> Any:
        try:
            return SparseArray._call(op, args, dict(kwargs))
        except BAD_INPUT as error:
            raise blame(op.label, error) from None

    # What users see

    @property
    def stype(self) -> str:
        return self._STYPE

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        with modes(recorder=None):
            return self._parts().values.copy()

    @property
    def indices(self) -> NDArray:
        """A copy of the stored rows' positions, or in a CSR matrix of the stored elements' columns."""
        return on_device(self._parts().indices[-1], self.context)

    def check_format(self, full_check: bool = True) -> None:
        """Raise unless the indices fit the shape and the values and, with ``full_check``, rise."""
        parts = self._parts()
        fault = self._fault_in(parts)
        if not fault and full_check and not (np.diff(self._keys_of(parts)) > 0).all():
            fault = "the indices must rise"
        if fault:
            raise BadValue(fault, "check_format")

    def asnumpy(self) -> npt.NDArray[Any]:
        """A dense copy of the values."""
        if self._dense is not None or state.tracer is not None:
            return super().asnumpy()
        keys, values = self._entries()
        dense = np.zeros(self._as_entries(self.spec), self.spec.dtype)
        dense[keys] = values.asnumpy()
        return dense.reshape(self.shape)

    def wait_to_read(self) -> None:
        (self._parts().values if self._dense is None else self._as_dense()).wait_to_read()

    def wait_to_write(self) -> None:
        (self._parts().values if self._dense is None else self._as_dense()).wait_to_write()

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_escape("pickle")
        values, indices, _ = self._parts()
        return _restored, (type(self), self.shape, values, indices)

    def copy(self) -> Self:
        return ops.identity(self)

    def detach(self) -> Self:
        """A copy through which no gradient flows."""
        with modes(recorder=None):
            return self.copy()

    def copyto(self, other: Any) -> Any:
        if not isinstance(other, Array | Context):
            raise BadType(f"other must be an NDArray or a Context, not {type(other).__name__}", "copyto")
        context = other if isinstance(other, Context) else other.context
        if is_plain((self, other)):
            moved = self._with_values(self._canonical_parts().values.as_in_context(context))
        else:
            moved = self.from_dense(self._as_dense().copyto(context))
        if isinstance(other, Context):
            return moved
        moved = moved.astype(other.dtype, copy=False)
        return other._assign(moved) if isinstance(other, SparseArray) else store(moved._as_dense(), other)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (key is Ellipsis or (isinstance(key, slice) and key == slice(None))):
            raise BadValue("only all of a sparse array can be written, with x[:] = value", "setitem")
        if isinstance(value, SparseArray):
            value.copyto(self)
        elif isinstance(value, dtypes.REAL) and value == 0:
            self._assign(self.empty(self.spec))
        else:
            whole = filled(self.spec)
            whole[:] = value
            store(whole, self)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotSupportedForSparseNDArray("a sparse array has no views; use tostype('default')", type(self).__name__)

    reshape = __dlpack__ = as_np_ndarray = _refuse

    __add__, __radd__ = _operator("broadcast_add"), _operator("broadcast_add", True)
    __sub__, __rsub__ = _operator("broadcast_sub"), _operator("broadcast_sub", True)
    __mul__, __rmul__ = _operator("broadcast_mul"), _operator("broadcast_mul", True)
    __truediv__, __pow__ = _operator("broadcast_div"), _operator("broadcast_power")
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __lt__, __le__ = _operator("broadcast_lesser"), _operator("broadcast_lesser_equal")
    __gt__, __ge__ = _operator("broadcast_greater"), _operator("broadcast_greater_equal")
    __eq__, __ne__ = _operator("broadcast_equal"), _operator("broadcast_not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return ops.negative(self)


def _restored(kind: type[SparseArray], shape: Sequence[int], values: NDArray, indices: tuple[Indices, ...]) -> Any:
    return kind.of(values.spec.like(shape), Parts(values, indices))
