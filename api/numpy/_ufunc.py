"""Universal functions: NumPy chooses the dtypes, and a primitive or a function of arrays computes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.engine.launch import DType
from gradloom.ops.core import Call, dtypes
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.plan import MOST_PLANS
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.core.unknown import TracedNumber

from . import _folding
from ._array import ArrayLike, Axes, Weak, as_scalar, ndarray, stored, weak, wrap
from ._conversion import DTypeLike, as_dtype, as_order, converted, from_values, into, operand, weak_kind
from ._declaring import MATRIX, SCALAR, VECTOR, Numbers, register

Way = Primitive | Callable[..., Any] | None
"""How some dtypes are computed: by a primitive, or by a function of arrays that have been converted."""

NO_ATTRIBUTES: dict[str, object] = {}
_NUMBERS = (int, float, complex)
_new = object.__new__


@functools.lru_cache(maxsize=4096, typed=True)
def _loop(numpys: np.ufunc, dtype: DType | None, casting: Any, *kinds: DType | type) -> tuple[DType, ...]:
    """The dtypes in which NumPy would compute: its inputs', and then its outputs'."""
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    fixed: dict[str, Any] = {} if dtype is None else {"signature": (None,) * numpys.nin + (dtype,) * numpys.nout}
    return numpys.resolve_dtypes((*kinds, *[None] * numpys.nout), casting=casting, **fixed)


class ufunc:
    """A function of each element, whose operands broadcast. It has the arguments and methods of NumPy's."""

    def __init__(
        self,
        numpys: np.ufunc,
        summary: str,
        real: Way,
        complex_: Way = None,
        *,
        whole: Way = None,
        boolean: Way = None,
        domain: tuple[float, float] = (-2, 2),
    ) -> None:
        """``whole`` and ``boolean`` replace ``real`` for those dtypes. The tests draw operands from ``domain``."""
        self.numpys, self.__name__, self.__doc__ = numpys, numpys.__name__, summary
        self.nin, self.nout, self.identity = numpys.nin, numpys.nout, numpys.identity
        self.ways = {"f": real, "c": complex_, **dict.fromkeys("iu", whole or real), "b": boolean or whole or real}
        self.plans: Cache[object, Any] = Cache(MOST_PLANS)  # of the calls that are just one of a primitive
        first, second, single = (Numbers(x.shape, *domain) for x in (MATRIX, VECTOR, SCALAR))
        unary, binary = [Call(first), Call(single)], [Call(first, second), Call(first, 2), Call(1.5, second)]
        register(self.__name__, self, unary if self.nin == 1 else binary)

    @property
    def __signature__(self) -> inspect.Signature:
        names = ["x"] if self.nin == 1 else ["x1", "x2"]
        operands = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        return inspect.Signature([*operands, *list(inspect.signature(self._with_options).parameters.values())[1:]])

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__,)

    def __call__(self, x: ArrayLike, /, *rest: Any, **options: Any) -> ndarray:
        if not options and type(x) is ndarray and (array := x._array) is not None:  # ``compute``, in half its time
            other = rest[0]._array if len(rest) == 1 and type(rest[0]) is ndarray else None
            plan = self.plans.get(array.spec if not rest else other is not None and (array.spec, other.spec))
            if plan is not None:
                result = _new(ndarray)
                result._array = plan.op.apply((array, other) if rest else (array,), NO_ATTRIBUTES, plan)
                return result
        try:
            if len(rest) == self.nin - 1 and not options:
                return self.compute((x, *rest))
            if not self.nin <= 1 + len(rest) <= self.nin + self.nout:
                raise TypeError(f"it takes {self.nin} operands, but was given {1 + len(rest)}")
            outs = rest[self.nin - 1 :]
            return self._with_options((x, *rest[: self.nin - 1]), *([outs] if outs else []), **options)
        except BAD_INPUT as error:
            raise blame(self.__name__, error) from None

    def _with_options(
        self,
        operands: Sequence[Any],
        out: Any = None,
        *,
        where: ArrayLike = True,
        casting: str = "same_kind",
        order: str = "K",
        dtype: DTypeLike = None,
        subok: bool = True,
    ) -> Any:
        outs = out if isinstance(out, tuple) else (out,) * self.nout
        if where is not True:  # what is left out must not spoil the gradient, as a division by zero would
            operands = [x if type(x) in _NUMBERS else xp.where(where, x, operand(x).detach()) for x in operands]
        found = self._converting(operands, None if dtype is None else as_dtype(dtype), casting)
        results = [
            y if as_order(order) != "F" else xp.asarray(y, order="F") for y in (found if self.nout > 1 else [found])
        ]
        results = [into(target, y, where, casting) for target, y in zip(outs, results, strict=True)]
        return tuple(results) if self.nout > 1 else results[0]

    def compute(self, operands: Sequence[Any]) -> Any:
        """The result for just the operands. Those that need no conversion go straight to a primitive's plan."""
        values: list[Any] = []
        key: list[Any] = []
        for x in operands:
            if type(x) is ndarray and (x._array is not None or x._dtype.kind != "c"):
                values.append(array := x._array if x._array is not None else stored(x))
                key.append(array.spec)
            elif type(x) is float or (type(x) is int and 0 <= x < 128):  # which fits in any dtype
                values.append(x)
                key.append(type(x))
            else:
                return self._converting(operands, None, "same_kind")
        if (plan := self.plans.get(tuple(key) if len(key) > 1 else key[0])) is not None:
            return wrap(plan.op.apply(values, NO_ATTRIBUTES, plan))
        kinds = [of if isinstance(of, type) else of.dtype for of in key]
        loop = _loop(self.numpys, None, "same_kind", *kinds)
        way, given = self.ways[loop[0].kind], {kind for kind in kinds if not isinstance(kind, type)}
        has_rounding = loop[0] in (dtypes.FLOAT16, dtypes.BOOL) and any(isinstance(kind, type) for kind in kinds)
        if isinstance(way, Primitive) and given == {loop[0]} == set(loop[: self.nin]) and not has_rounding:
            plan = self.plans.keep(tuple(key) if len(key) > 1 else key[0], way.plan(key, NO_ATTRIBUTES))
            return wrap(plan.op.apply(values, NO_ATTRIBUTES, plan))
        return self._converting([x if type(x) in _NUMBERS else wrap(x) for x in values], None, "same_kind")

    def _converting(self, operands: Sequence[Any], dtype: DType | None, casting: str) -> Any:
        if any(type(x) is Weak or isinstance(x, TracedNumber) for x in operands):
            return self._with_stand_ins(operands, dtype, casting)
        given = [x if type(x) in _NUMBERS else _number_or_array(x) for x in operands]
        kinds: list[Any] = [type(x) if type(x) in _NUMBERS else x.dtype for x in given]
        loop = _loop(self.numpys, dtype, casting, *kinds)
        way, inputs = self.ways[loop[0].kind], loop[: self.nin]
        if way is None:
            raise TypeError(f"dtype {loop[0]} is not supported")
        if loop[-1] == dtypes.BOOL and self.nin == 2 and (found := self._compared_across(given, inputs)) is not None:
            return found
        with np.errstate(over="ignore"):
            values = [
                converted(x, to) if isinstance(x, ndarray) else np.asarray(x, to)
                for x, to in zip(given, inputs, strict=True)
            ]
        arrays = [x for x in values if isinstance(x, ndarray)]
        if isinstance(way, Primitive) and arrays and loop[0].kind != "b":
            return wrap(way.apply([stored(x) if isinstance(x, ndarray) else x.item() for x in values]))
        device = arrays[0].device if arrays else None
        arrays = [x if isinstance(x, ndarray) else from_values(x, device) for x in values]
        if isinstance(way, Primitive):
            return wrap(way.apply(list(map(stored, arrays))))
        found = way(*arrays)
        return tuple(map(as_scalar, found)) if self.nout > 1 else as_scalar(found)

    def _with_stand_ins(self, operands: Sequence[Any], dtype: DType | None, casting: str) -> Any:
        """For what stands for Python's numbers. A result that comes from those alone is like them."""
        kinds: list[Any] = [weak_kind(x) or (complex if type(x) is complex else operand(x).dtype) for x in operands]
        loop = _loop(self.numpys, dtype, casting, *kinds)
        device = next((x.device for x in operands if isinstance(x, ndarray)), None)
        # A comparison must see an integer that the other operand's dtype cannot hold.
        given = [
            xp.asarray(x, None if loop[-1] == dtypes.BOOL and to.kind in "iu" else to, device=device)[()]
            if weak_kind(x) and type(x) not in _NUMBERS
            else operand(x)  # type: ignore[arg-type]
            if isinstance(x, TracedNumber)
            else x
            for x, to in zip(operands, loop, strict=False)
        ]
        found = self._converting(given, dtype, casting)
        is_like_pythons = all(map(weak_kind, operands)) and any(type(x) is Weak for x in operands) and self.nout == 1
        return weak(stored(found)) if is_like_pythons and found.dtype in (dtypes.INT64, dtypes.FLOAT64) else found

    def _compared_across(self, given: Sequence[Any], inputs: Sequence[DType]) -> ndarray | None:
        """A comparison of integers that no one dtype holds, or ``None`` for any other."""
        if inputs[0].kind not in "iu":
            return None
        limits = np.iinfo(inputs[0])
        if any(type(x) is int and not limits.min <= x <= limits.max for x in given):  # it decides for all elements
            answer = self.numpys(*[x if type(x) is int else inputs[0].type(0) for x in given])
            return as_scalar(xp.full(np.broadcast_shapes(*map(np.shape, given)), answer))
        if inputs[0] == inputs[1]:
            return None
        arrays, signed = list(map(operand, given)), 0 if inputs[0].kind == "i" else 1
        if_negative = self.numpys(*((-1, 0) if signed == 0 else (0, -1)))
        unsigned = [converted(x, inputs[1 - signed]) for x in arrays]
        return as_scalar(xp.where(arrays[signed] < 0, if_negative, self.compute(unsigned)))

    def _named(self, method: str, action: Callable[..., Any], *args: Any) -> Any:
        try:
            if self.nin != 2 and method != "at":
                raise ValueError("only a function of two operands has this method")
            return action(self, *args)
        except BAD_INPUT as error:
            raise blame(f"{self.__name__}.{method}", error) from None

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike = None,
        out: ndarray | None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> ndarray:
        """Combine the elements along some axes."""
        return into(_one(out), self._named("reduce", _folding.reduce, array, axis, dtype, keepdims, initial, where))

    def accumulate(
        self, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: ndarray | None = None
    ) -> ndarray:
        """The running results along an axis."""
        return into(_one(out), self._named("accumulate", _folding.accumulate, array, axis, dtype))

    def reduceat(
        self, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: ndarray | None = None
    ) -> ndarray:
        """Combine the elements from each index up to the next."""
        return into(_one(out), self._named("reduceat", _folding.reduceat, array, indices, axis, dtype))

    def outer(self, A: ArrayLike, B: ArrayLike, /, **options: Any) -> ndarray:
        """The result for each element of the first with each of the second."""
        first, second = operand(A), operand(B)
        return self(first.reshape(first.shape + (1,) * second.ndim), second, **options)

    def at(self, a: ndarray, indices: object, b: ArrayLike | None = None, /) -> None:
        """``a[indices] = ufunc(a[indices], b)``, once for each time that an element is named."""
        self._named("at", _folding.update_at, a, indices, b)


def _one(out: ndarray | tuple[ndarray] | None) -> ndarray | None:
    return out[0] if isinstance(out, tuple) else out


def _number_or_array(x: ArrayLike) -> ndarray | np.generic:
    """NumPy's scalars stay on the host, and reach a kernel as numbers."""
    return np.bool_(x) if type(x) is bool else x if isinstance(x, np.number | np.bool_) else operand(x)


def _named(name: str) -> ufunc:
    return getattr(xp, name)
