"""NumPy's functions as MXNet's operators. Most only pass their arguments on, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from gradloom._support.symbols.numpy_names import BINARY, NUMPY_OPERATORS, UNARY
from gradloom.engine.errors import BadType
from gradloom.sym.symbol import Symbol

from ._symbol import binary, node

Function = Callable[..., Any]
FUNCTIONS: dict[str, Function] = {}
# What means nothing in a graph, with the values that can be passed over. The device is chosen by binding.
_WITHOUT_EFFECT = {"out": (None,), "order": (None, "C", "K")}
_STABLE_WILL_DO = (None, "stable", "quicksort", "mergesort", "heapsort")


def passing(operator: str, parameters: str, **renamed: str) -> Function:
    """A function with NumPy's parameters, the first of which are the operator's inputs."""
    names, op = parameters.split(), NUMPY_OPERATORS[operator]
    own = inspect.signature(op.function).parameters
    # A file has them too, since those of MXNet's operators are not always those of its functions.
    defaults = {name: each.default for name, each in own.items() if each.default not in (None, each.empty)}

    def function(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & kwargs.keys() or kwargs.keys() - {*names, "out", "ctx"}:
            raise BadType(f"it takes {', '.join(names)}, each at most once", op.label)
        given |= kwargs
        given.pop("ctx", None)
        for option, values in _WITHOUT_EFFECT.items():
            if (
                option not in own
                and (value := given.pop(option, None)) is not None
                and not (isinstance(value, str) and value in values)
            ):
                raise BadType(f"a symbol cannot take {option}={value!r}", op.label)
        inputs = [given.pop(key) for key in names[: len(op.inputs)] if key in given]
        attributes = {
            renamed.get(key, key): value for key, value in given.items() if key != "dtype" or value is not None
        }
        return node(operator, *inputs, name=name, **defaults | attributes)

    return function


def function(defined: Function) -> Function:
    FUNCTIONS[defined.__name__] = defined
    return defined


_PASSED_ON = {
    **{name: (f"_npi_{name}", "x out") for name in UNARY},
    **{name: (f"_np_{name}", "a axis dtype out keepdims initial") for name in ("sum", "prod")},
    **{name: (f"_np_{name}", "a axis out keepdims initial") for name in ("max", "min")},
    **{name: (f"_np_{name}", "a axis out keepdims") for name in ("all", "any")},
    **{name: (f"_npi_{name}", "a axis dtype out ddof keepdims") for name in ("std", "var")},
    **{name: (f"_npi_{name}", "a axis out") for name in ("argmax", "argmin")},
    **{name: (f"_npi_{name}", "shape dtype order ctx") for name in ("zeros", "ones")},
    **{name: (f"_npi_{name}", "M dtype ctx") for name in ("hanning", "hamming", "blackman")},
    **{name: (f"_np_{name}", "v k") for name in ("diag", "diagflat")},
    **{name: (f"_np_{name}", "a offset axis1 axis2") for name in ("diagonal", "trace")},
    "around": ("_npi_around", "x decimals out"),
    "copy": ("_np_copy", "a order"),
    "cumsum": ("_np_cumsum", "a axis dtype out"),
    "diag_indices_from": ("_npi_diag_indices_from", "arr"),
    "diff": ("_npi_diff", "a n axis"),
    "dot": ("_np_dot", "a b out"),
    "expand_dims": ("_npi_expand_dims", "a axis"),
    "eye": ("_npi_eye", "N M k dtype"),
    "full_like": ("_npi_full_like", "a fill_value dtype order ctx out"),
    "indices": ("_npi_indices", "dimensions dtype ctx"),
    "matmul": ("_npi_matmul", "a b out"),
    "mean": ("_npi_mean", "a axis dtype out keepdims"),
    "moveaxis": ("_np_moveaxis", "a source destination"),
    "nan_to_num": ("_npi_nan_to_num", "x copy nan posinf neginf"),
    "polyval": ("_npi_polyval", "p x"),
    "repeat": ("_np_repeat", "a repeats axis"),
    "reshape": ("_np_reshape", "a newshape order"),
    "resize": ("_npi_resize_fallback", "a new_shape"),
    "roll": ("_np_roll", "a shift axis"),
    "rot90": ("_npi_rot90", "m k axes"),
    "shares_memory": ("_npi_share_memory", "a b"),
    "squeeze": ("_np_squeeze", "a axis"),
    "tile": ("_npi_tile", "A reps"),
    "transpose": ("_np_transpose", "a axes"),
    "tril": ("_npi_tril", "m k"),
    "unique": ("_npi_unique", "ar return_index return_inverse return_counts axis"),
    "unravel_index": ("_npi_unravel_index_fallback", "indices shape order"),
}
FUNCTIONS |= {name: passing(*how) for name, how in _PASSED_ON.items()}
FUNCTIONS["swapaxes"] = passing("_npi_swapaxes", "a axis1 axis2", axis1="dim1", axis2="dim2")


def _declare_binary(name: str) -> None:
    def of_two(x1: Any, x2: Any, out: None = None) -> Any:
        are_numbers = not isinstance(x1, Symbol) and not isinstance(x2, Symbol)
        return getattr(numpy, name)(x1, x2) if are_numbers else binary(name, x1, x2)

    FUNCTIONS[name] = of_two


for _name in BINARY:
    _declare_binary(_name)


@function
def clip(a: Symbol, a_min: float | None, a_max: float | None, out: None = None) -> Any:
    return a.as_np_ndarray().clip(a_min, a_max)


@function
def where(condition: Any, x: Any, y: Any) -> Any:
    if not isinstance(condition, Symbol):
        return x if condition else y
    if isinstance(x, Symbol):
        return (
            node("_npi_where", condition, x, y)
            if isinstance(y, Symbol)
            else node("_npi_where_rscalar", condition, x, scalar=y)
        )
    return (
        node("_npi_where_lscalar", condition, y, scalar=x)
        if isinstance(y, Symbol)
        else node("_npi_where_scalar2", condition, x=x, y=y)
    )


@function
def ravel(x: Symbol, order: str = "C") -> Any:
    return node("_np_reshape", x, newshape=(-1,), order=order)


@function
def broadcast_to(array: Any, shape: Any) -> Any:
    return node("_npi_broadcast_to", array, shape=shape) if isinstance(array, Symbol) else full(shape, array)


def _sorting(operator: str, **fixed: Any) -> Function:
    def sort(a: Symbol, axis: int | None = -1, kind: str | None = None, order: None = None) -> Any:
        if kind not in _STABLE_WILL_DO or order is not None:
            raise BadType(f"a symbol cannot take kind={kind!r} and order={order!r}", operator)
        return node(operator, a, axis=axis, is_ascend=True, **fixed)

    return sort


FUNCTIONS |= {"sort": _sorting("_npi_sort"), "argsort": _sorting("_npi_argsort", dtype="int64")}


@function
def flip(m: Symbol, axis: Any = None, out: None = None) -> Any:
    return node("_npi_flip", m, axis=axis)


@function
def fliplr(m: Symbol) -> Any:
    return node("_npi_flip", m, axis=1)


@function
def flipud(m: Symbol) -> Any:
    return node("_npi_flip", m, axis=0)


@function
def take(a: Symbol, indices: Symbol, axis: int | None = None, mode: str = "raise", out: None = None) -> Any:
    return node("_npi_take", ravel(a) if axis is None else a, indices, axis=axis or 0, mode=mode)


@function
def pad(
    x: Symbol, pad_width: Any, mode: str = "constant", constant_values: float = 0, reflect_type: str = "even"
) -> Any:
    widths = numpy.asarray(pad_width).tolist()
    widths = tuple(map(tuple, widths)) if numpy.ndim(widths) == 2 else widths
    return node("_npi_pad", x, pad_width=widths, mode=mode, constant_value=constant_values, reflect_type=reflect_type)


# New arrays


@function
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: object = None, out: None = None) -> Any:
    if isinstance(fill_value, Symbol):
        spread = node("_npi_broadcast_to", fill_value, shape=shape)
        return spread if dtype is None else spread.astype(dtype)
    default = "bool" if isinstance(fill_value, bool) else "float32"
    return node("_npi_full", shape=shape, value=fill_value + 0, dtype=default if dtype is None else dtype)


@function
def zeros_like(a: Symbol, *args: Any, **kwargs: Any) -> Any:
    return FUNCTIONS["full_like"](a, 0, *args, **kwargs)


@function
def ones_like(a: Symbol, *args: Any, **kwargs: Any) -> Any:
    return FUNCTIONS["full_like"](a, 1, *args, **kwargs)


@function
def empty_like(prototype: Symbol, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None) -> Any:
    return zeros_like(prototype, dtype) if shape is None else full(shape, zeros_like(prototype, dtype).sum(), dtype)


@function
def arange(
    start: float, stop: float | None = None, step: float | None = 1, dtype: Any = None, ctx: object = None
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return node("_npi_arange", start=start, stop=stop, step=1 if step is None else step, dtype=dtype or "float32")


@function
def identity(n: int, dtype: Any = None, ctx: object = None) -> Any:
    return node("_npi_identity", shape=(n, n), dtype=dtype or "float32")


@function
def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    ctx: object = None,
) -> Any:
    line = node("_npi_linspace", start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype or "float32")
    return (line, (stop - start) / (num - endpoint)) if retstep else line


@function
def logspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: object = None,
) -> Any:
    if axis not in (0, -1):
        raise BadType("its result has one axis", "logspace")
    return node(
        "_npi_logspace", start=start, stop=stop, num=num, endpoint=endpoint, base=base, dtype=dtype or "float32"
    )


# Joining and splitting


@function
def concatenate(seq: Sequence[Symbol], axis: int | None = 0, out: None = None) -> Any:
    return node("_npi_concatenate", *seq, axis=axis)


@function
def stack(arrays: Sequence[Symbol], axis: int = 0, out: None = None) -> Any:
    return node("_npi_stack", *arrays, axis=axis)


@function
def append(arr: Symbol, values: Symbol, axis: int | None = None) -> Any:
    return concatenate((arr, values), axis)


def _joining(name: str) -> Function:
    return lambda tup: node(f"_npi_{name}", *tup)


def _at_least(name: str) -> Function:
    return lambda *arys: [node(f"_np_{name}", x) for x in arys] if len(arys) != 1 else node(f"_np_{name}", *arys)


def _splitting(operator: str, usual_axis: int) -> Function:
    def split(ary: Symbol, indices_or_sections: Any, axis: int = usual_axis) -> list[Any]:
        is_count = hasattr(indices_or_sections, "__index__")
        indices, sections = ((), indices_or_sections) if is_count else ((0, *indices_or_sections), 0)
        return node(operator, ary, indices=indices, axis=axis, sections=sections)._outputs()

    return split


FUNCTIONS |= {name: _joining(name) for name in ("vstack", "hstack", "dstack", "column_stack")}
FUNCTIONS |= {name: _at_least(name) for name in ("atleast_1d", "atleast_2d", "atleast_3d")}
FUNCTIONS |= {"split": _splitting("_npi_split", 0), "array_split": _splitting("_split_v2", 0)}
FUNCTIONS |= {
    "vsplit": FUNCTIONS["split"],
    "hsplit": _splitting("_npi_hsplit", 1),
    "dsplit": _splitting("_npi_dsplit", 2),
}


def _places(obj: int | slice) -> dict[str, Any]:
    return {"start": obj.start, "stop": obj.stop, "step": obj.step or 1} if isinstance(obj, slice) else {"int_ind": obj}


@function
def delete(arr: Symbol, obj: Any, axis: int | None = None) -> Any:
    return (
        node("_npi_delete", arr, obj, axis=axis)
        if isinstance(obj, Symbol)
        else node("_npi_delete", arr, axis=axis, **_places(obj))
    )


@function
def insert(arr: Symbol, obj: Any, values: Any, axis: int | None = None) -> Any:
    given = {"values": values} if isinstance(values, Symbol) else {"val": values}
    if isinstance(obj, Symbol):
        return node("_npi_insert_tensor", arr, obj=obj, axis=axis, **given)
    return node(
        f"_npi_insert_{'slice' if isinstance(obj, slice) else 'scalar'}", arr, axis=axis, **given, **_places(obj)
    )


@function
def ediff1d(ary: Symbol, to_end: Any = None, to_begin: Any = None) -> Any:
    options: dict[str, Any] = {}
    for name, value in (("to_begin", to_begin), ("to_end", to_end)):
        options |= {name: value, f"{name}_arr_given": True} if isinstance(value, Symbol) else {f"{name}_scalar": value}
    return node("_npi_ediff1d", ary, **options)


# Statistics and products


@function
def average(
    a: Symbol, axis: Any = None, weights: Symbol | None = None, returned: bool = False, out: None = None
) -> Any:
    found = node("_npi_average", a, weights, axis=axis, returned=returned, weighted=weights is not None)
    return found._outputs() if returned else found


@function
def percentile(
    a: Symbol,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    given = {"q": q} if isinstance(q, Symbol) else {"q_scalar": q}
    return node("_npi_percentile", a, axis=axis, interpolation=interpolation, keepdims=keepdims, **given)


@function
def quantile(a: Symbol, q: Any, *args: Any, **kwargs: Any) -> Any:
    return percentile(a, q * 100, *args, **kwargs)


@function
def bincount(x: Symbol, weights: Symbol | None = None, minlength: int = 0) -> Any:
    return node("_npi_bincount", x, weights, minlength=minlength, has_weights=weights is not None)


@function
def histogram(a: Symbol, bins: Any = 10, range: Any = None) -> Any:
    return node(
        "_npi_histogram", a, **({"bins": bins} if isinstance(bins, Symbol) else {"bin_cnt": bins, "range": range})
    )._outputs()


@function
def tensordot(a: Symbol, b: Symbol, axes: Any = 2) -> Any:
    if hasattr(axes, "__index__"):
        return node("_npi_tensordot_int_axes", a, b, axes=axes)
    ours, theirs = (tuple(numpy.atleast_1d(numpy.asarray(each, int)).tolist()) for each in axes)
    return node("_npi_tensordot", a, b, a_axes_summed=ours, b_axes_summed=theirs)


@function
def inner(a: Symbol, b: Symbol) -> Any:
    return tensordot(a, b, (-1, -1))


@function
def outer(a: Symbol, b: Symbol) -> Any:
    return tensordot(ravel(a), ravel(b), 0)


@function
def vdot(a: Symbol, b: Symbol) -> Any:
    return tensordot(ravel(a), ravel(b), 1)


@function
def einsum(subscripts: str, *operands: Symbol, optimize: Any = False, out: None = None) -> Any:
    return node("_npi_einsum", *operands, subscripts=subscripts, optimize=int(bool(optimize)))


_OTHER_NAMES = {"abs": "absolute", "fabs": "absolute", "amax": "max", "amin": "min", "deg2rad": "radians"}
_OTHER_NAMES |= {"rad2deg": "degrees", "divide": "true_divide", "invert": "bitwise_not", "remainder": "mod"}
_OTHER_NAMES |= {"round": "around", "round_": "around", "product": "prod", "sometrue": "any", "row_stack": "vstack"}
_OTHER_NAMES |= {"may_share_memory": "shares_memory"}
FUNCTIONS |= {name: FUNCTIONS[usual] for name, usual in _OTHER_NAMES.items()}
