"""Numbers that a compiled function is given, and that may change without a new plan.

The function is traced with stand-ins that know their present values. A ledger notes what Python computes from them,
and does that again at each call. Where Python decides by a value, as in a comparison or a shape, the plan holds only
while the outcome is the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.launch import DType, as_word
from gradloom.ops.core import dtypes
from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.unknown import NumberArgument, TracedFloat, TracedInt, TracedNumber, traced_number

NUMBER_CLASSES = frozenset({int, float, *(dtype.type for dtype in dtypes.NUMBERS)})


class _Entry(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[int, ...]  # places among the given numbers and the entries' results
    kind: type  # of its result
    outcome: Hashable  # the result's key if the plan depends on it, and else ``None``


class Ledger:
    """``values`` are the given numbers and then each entry's result, in the latest call."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.is_open = True  # afterwards the stand-ins are just their values
        self.places: dict[TracedNumber, int] = {}  # of what the graph takes
        self._entries: list[_Entry] = []
        self._stand_ins: dict[tuple[int, type, DType | None], TracedNumber] = {}
        self._pinned: set[int] = set()

    def given(self, value: float) -> Varying:
        """The stand-in for the next number of the call. These come before any entry."""
        self.values.append(value)
        return (_VaryingInt if isinstance(value, int | np.integer) else _VaryingFloat)(self, value)

    def worked_out(self, numbers: Sequence[float]) -> list[Any] | None:
        """The values for another call, or ``None`` if Python would decide something otherwise."""
        values = list(numbers)
        try:
            for function, operands, kind, outcome in self._entries:
                values.append(result := function(*map(values.__getitem__, operands)))
                if type(result) is not kind or (outcome is not None and exact_key(result) != outcome):
                    return None
        except (ArithmeticError, ValueError):  # a new trace raises that where it belongs
            return None
        self.values = values
        return values

    def place_of(self, x: object) -> int | None:
        """Where a number is among the values, if it still varies."""
        is_ours = isinstance(x, Varying) and x._ledger is self and self.is_open and x._place not in self._pinned
        return x._place if is_ours else None  # type: ignore[attr-defined]

    def computed(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A function of some numbers: another stand-in, or else a value that the plan depends on."""
        places = list(map(self.place_of, operands))
        pairs = zip(operands, places, strict=True)
        fixed = [value_of(x) if place is None else None for x, place in pairs]

        def of_varying(*values: Any) -> Any:
            rest = iter(values)
            return function(*[x if place is None else next(rest) for x, place in zip(fixed, places, strict=True)])

        varying = tuple([place for place in places if place is not None])
        result = of_varying(*map(self.values.__getitem__, varying))
        if not varying:
            return result
        is_number = type(result) in NUMBER_CLASSES
        outcome = None if is_number else exact_key(result)
        self._entries.append(_Entry(of_varying if None in places else function, varying, type(result), outcome))
        if is_number:
            return self.given(result)
        self.values.append(result)
        return result

    def pin(self, x: Varying) -> Any:
        """A stand-in's value, which the plan then depends on."""
        if (place := self.place_of(x)) is not None:
            self._entries.append(_Entry(operator.pos, (place,), type(x._value), exact_key(x._value)))
            self.values.append(x._value)
            self._pinned.add(place)
        return x._value

    def stand_in(self, x: Varying, kind: type[int] | type[float], whole_dtype: DType | None) -> TracedNumber | float:
        """See ``NumberArgument``."""
        if (place := self.place_of(x)) is None:
            return x._value
        if (place, kind, whole_dtype) not in self._stand_ins:
            if whole_dtype is not None:
                x = self.computed(lambda value: as_word(dtypes.whole_number(value, whole_dtype)), x)
            elif type(x._value) is not kind:
                x = self.computed(kind, x)
            number = self._stand_ins[place, kind, whole_dtype] = traced_number(kind)
            self.places[number] = x._place
        return self._stand_ins[place, kind, whole_dtype]


def value_of(x: Any) -> Any:
    """A stand-in's value, on which its plan then depends; and anything else as it is."""
    return x._ledger.pin(x) if isinstance(x, Varying) else x


class Varying(NumberArgument):
    """A stand-in. It passes for its value's class, but is no subclass of that: C code would read it unnoticed."""

    __slots__ = ("_ledger", "_place", "_value")

    def __init__(self, ledger: Ledger, value: float) -> None:
        self._ledger, self._place, self._value = ledger, len(ledger.values) - 1, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def stand_in(self, kind: type[int] | type[float], whole_dtype: DType | None) -> TracedNumber | float:
        return self._ledger.stand_in(self, kind, whole_dtype)

    def latest(self) -> float:
        return self._ledger.values[self._place]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._value, name)  # which raises for most of the names that are asked for
        return member if name in ("dtype", "ndim", "shape", "size") else getattr(value_of(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._value), (value_of(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(value_of(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if any(hasattr(type(x), "__apply_operator__") for x in operands):
            return NotImplemented
        if method == "__call__" and not options and all(isinstance(x, dtypes.REAL) for x in operands):
            return self._ledger.computed(ufunc, *operands)
        return getattr(ufunc, method)(*map(value_of, operands), **options)


class _VaryingInt(Varying, TracedInt):
    __slots__ = ()


class _VaryingFloat(Varying, TracedFloat):
    __slots__ = ()


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Varying, Any], Any]:
    def method(self: Varying, other: Any) -> Any:
        if isinstance(other, list | tuple | str | np.ndarray):  # as in ``[0] * count``
            return function(other, value_of(self)) if is_reflected else function(value_of(self), other)
        if not isinstance(other, (*dtypes.REAL, complex)):
            return NotImplemented  # an array then takes over
        return self._ledger.computed(function, *((other, self) if is_reflected else (self, other)))

    return method


def _unary(function: Callable[[Any], Any]) -> Callable[[Varying], Any]:
    return lambda self: self._ledger.computed(function, self)


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(value_of(self), *map(value_of, args))


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_METHODS: dict[str, Callable[..., Any]] = {
    **{
        name: _binary(getattr(operator, f"__{name}__"), False)
        for name in (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge")
    },
    **{f"r{name}": _binary(getattr(operator, f"__{name}__"), True) for name in _ARITHMETIC},
    **{f.__name__: _unary(f) for f in (operator.neg, operator.pos, operator.abs, operator.invert, bool)},
    **{f.__name__: _on_value(f) for f in (int, float, complex, operator.index, hash, round, str, repr, format)},
    **{f.__name__: _on_value(f) for f in (math.trunc, math.floor, math.ceil)},
    "divmod": lambda self, other: (self // other, self % other),
    "rdivmod": lambda self, other: (other // self, other % self),
}
for _name, _method in _METHODS.items():
    setattr(Varying, f"__{_name}__", _method)
