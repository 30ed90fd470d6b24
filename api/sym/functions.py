"""The functions of ``sym`` that are more than an operator's call."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gradloom._support.files import graphs
from gradloom._support.files.attributes import DTYPE_CODES, STORAGE_CODES, as_notes, declared_shape, is_dunder
from gradloom._support.files.errors import reading
from gradloom._support.symbols.internal_names import find
from gradloom._support.symbols.node import Edge, Node
from gradloom.attribute import AttrScope
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, blame
from gradloom.ops.core import Op, dtypes
from gradloom.ops.core.spec import as_ints
from gradloom.ops.sparse.formats import storage_type

from .symbol import Symbol, apply, binary

__all__ = [
    *("Group", "Variable", "arange", "eye", "full", "histogram", "hypot", "linspace", "load", "load_json"),
    *("maximum", "minimum", "ones", "pow", "power", "split_v2", "var", "zeros"),
]  # fmt: skip


def as_function(op: Op, name: str) -> Callable[..., Symbol]:
    """An operator as a function that makes symbols, which are numbered after ``name``."""
    hint = name.lower()

    def function(*args: Any, name: str | None = None, **kwargs: Any) -> Symbol:
        return apply(op, args, kwargs, name, hint)

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = op.__doc__, "gradloom.sym"
    vars(function)["__wrapped__"] = op
    return function


def call(operator_name: str, /, *args: Any, **kwargs: Any) -> Symbol:
    """The symbol for an operator under any of its names."""
    op = find(operator_name)
    assert op, operator_name
    return apply(op, args, kwargs, kwargs.pop("name", None), operator_name.lower())


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """A variable. A size of 0 in ``shape`` is left to inference, and further keywords must be spelled ``__key__``."""
    if not isinstance(name, str):
        raise BadType(f"name must be a string, not {type(name).__name__}", "var")
    for key in kwargs:
        if not is_dunder(key):
            raise BadValue(f"there is no argument {key}; an annotation is spelled __{key}__", "var")
    try:
        declared = {
            "__shape__": None if shape is None else as_ints(shape, "shape"),
            "__lr_mult__": lr_mult,
            "__wd_mult__": wd_mult,
            "__dtype__": None if dtype is None else DTYPE_CODES.index(dtypes.as_dtype(dtype).name),
            "__init__": init if init is None or isinstance(init, str) else init.dumps(),
            "__storage_type__": stype and STORAGE_CODES.index(storage_type(stype)),
        }
        given = {key: value for key, value in declared.items() if value is not None}
        notes = as_notes(AttrScope.current.get(attr) | given | kwargs, on_operator=False)
        declared_shape(notes)
    except BAD_INPUT as error:
        raise blame("var", error) from None
    return Symbol([Edge(Node(None, (), {}, name, notes))])


Variable = var


def Group(symbols: Sequence[Symbol]) -> Symbol:
    """One symbol with the outputs of several."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise BadType("it takes a list of one or more symbols", "Group")
    kind = type(members[0]) if len(set(map(type, members))) == 1 else Symbol
    return kind([edge for member in members for edge in member._heads], is_group=True)


def load(fname: str | os.PathLike[str]) -> Symbol:
    """The symbol in a JSON file of MXNet 0.8 or later."""
    if not isinstance(fname, str | os.PathLike):
        raise BadType(f"fname must be a path, not {type(fname).__name__}", "load")
    with reading(fname):
        return Symbol(graphs.read(Path(fname).read_bytes()))


def load_json(json_str: str | bytes) -> Symbol:
    """The symbol in a JSON text."""
    if not isinstance(json_str, str | bytes):
        raise BadType(f"json_str must be a string, not {type(json_str).__name__}", "load_json")
    with reading("the JSON text"):
        return Symbol(graphs.read(json_str))


def _of_two(target: str, on_numbers: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    are_numbers = isinstance(left, dtypes.REAL) and isinstance(right, dtypes.REAL)
    return on_numbers(left, right) if are_numbers else binary(target, left, right)


def maximum(left: Any, right: Any) -> Any:
    """The larger of each pair. Either may be a number; two symbols must have one shape."""
    return _of_two("broadcast_maximum", max, left, right)


def minimum(left: Any, right: Any) -> Any:
    """The smaller of each pair. Either may be a number; two symbols must have one shape."""
    return _of_two("broadcast_minimum", min, left, right)


def hypot(left: Any, right: Any) -> Any:
    """``sqrt(left**2 + right**2)``. Either may be a number; two symbols must have one shape."""
    return _of_two("broadcast_hypot", math.hypot, left, right)


def power(base: Any, exp: Any) -> Any:
    """``base ** exp``. Either may be a number; two symbols must have one shape."""
    return _of_two("broadcast_power", operator.pow, base, exp)


pow = power


def _created(operator_name: str, dtype: Any, **kwargs: Any) -> Symbol:
    return call(operator_name, dtype="float32" if dtype is None else dtype, **kwargs)


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Zeros. A size of 0 is inferred from where the symbol is used."""
    return _created("_zeros", dtype, shape=shape, **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Ones. A size of 0 is inferred from where the symbol is used."""
    return _created("_ones", dtype, shape=shape, **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    """``val`` everywhere. A size of 0 is inferred from where the symbol is used."""
    return _created("_full", dtype, shape=shape, value=val, **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:
    """A matrix with ones on its ``k``-th diagonal. It is square if ``M`` is 0."""
    return _created("_eye", dtype, N=N, M=M, k=k, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Symbol:
    """Values from ``start`` up to but without ``stop``. With ``infer_range``, the symbol's use decides ``stop``."""
    bounds = {"start": start, "stop": stop, "step": step}
    return _created(
        "_arange", dtype, **bounds, repeat=repeat, infer_range=infer_range and stop is None, name=name, **kwargs
    )


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    name: str | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Symbol:
    """``num`` evenly spaced values from ``start`` to ``stop``."""
    return _created("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name, **kwargs)


def histogram(a: Symbol, bins: Any = 10, range: Any = None, **kwargs: Any) -> Symbol:
    """The counts and the bins' edges. ``bins`` is a symbol of edges, or a number of bins over ``range``."""
    if isinstance(bins, Symbol):
        return call("_histogram", a, bins, **kwargs)
    return call("_histogram", a, bin_cnt=bins, range=range, **kwargs)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False, **kwargs: Any) -> Symbol:
    """A number of equal parts along an axis, or the parts between some positions."""
    is_count = hasattr(indices_or_sections, "__index__")
    indices, sections = ((), indices_or_sections) if is_count else ((0, *indices_or_sections), 0)
    return call("_split_v2", ary, indices, axis, squeeze_axis, sections, **kwargs)
