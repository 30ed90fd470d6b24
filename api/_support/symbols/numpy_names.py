"""The operators that graphs in NumPy's style are made of, by MXNet's names. Each calls a function of ``mx.np``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradloom import np, npx
from gradloom.np._array import wrapped
from gradloom.ops.core import Array, Op, registry
from gradloom.ops.core.nesting import mapped
from gradloom.ops.core.op import with_parameters
from gradloom.ops.core.spec import as_ints
from gradloom.ops.core.wrapper import unwrapped
from gradloom.ops.families.composites import Composite

from .extension_names import EXTENSIONS

Function = Callable[..., Any]
REQUIRED = object()
NUMPY_OPERATORS: dict[str, Op] = {f"_npx_{name}": registry[theirs] for name, theirs in EXTENSIONS.items()}


class NumpyOperator(Composite):
    """Its function takes and gives the arrays of ``mx.np``."""

    is_numpys = True

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        args, kwargs = mapped(lambda x: wrapped(x) if isinstance(x, Array) else x, (tuple(args), kwargs))
        result = mapped(unwrapped, self.function(*args, **kwargs))
        return result if isinstance(result, Array) else list(result)


def _operator(*names: str, **declared: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        NUMPY_OPERATORS.update(dict.fromkeys(names, NumpyOperator(function, name=names[0], register=False, **declared)))
        return function

    return declare


def _plain(names: str, target: Function, inputs: str = "", outputs: int = 1, **attributes: Any) -> None:
    """An operator that gives its inputs in order, and its attributes by name, to a function."""
    arrays = inputs.split()

    def call(*values: Any) -> Any:
        return target(*values[: len(arrays)], **dict(zip(attributes, values[len(arrays) :], strict=True)))

    function = with_parameters(call, [*arrays, *attributes])
    function.__defaults__ = tuple(default for default in attributes.values() if default is not REQUIRED)
    function.__annotations__ = dict.fromkeys(arrays, "Array")
    _operator(*names.split(), outputs=outputs)(function)


# Elementwise functions

UNARY = """
    absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_not cbrt ceil cos cosh degrees exp expm1 fix floor
    isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative radians reciprocal rint sign sin
    sinh sqrt square tan tanh trunc
""".split()  # noqa: SIM905
# For each function of two operands, the one that takes them the other way round, if there is one.
BINARY: dict[str, str | None] = {
    **{name: name for name in ("add", "multiply", "maximum", "minimum", "hypot", "lcm")},
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{"equal": "equal", "not_equal": "not_equal", "less": "greater", "greater": "less"},
    **{"less_equal": "greater_equal", "greater_equal": "less_equal"},
    **dict.fromkeys(("subtract", "true_divide", "mod", "power", "arctan2", "copysign", "ldexp")),
}


def _with_scalar(name: str, function: Function) -> None:
    @_operator(f"_npi_{name}_scalar")
    def with_scalar(data: Array, scalar: float = 1, is_int: bool | None = None) -> Any:
        is_whole = data.dtype.kind != "f" and float(scalar).is_integer() and is_int is not False
        return function(data, int(scalar) if is_whole else scalar)


for _name in UNARY:
    _plain(f"_npi_{_name}", getattr(np, _name), "x")
NUMPY_OPERATORS["_npi_abs"] = NUMPY_OPERATORS["_npi_absolute"]
for _name, _mirror in BINARY.items():
    _function = getattr(np, _name)
    _plain(f"_npi_{_name}", _function, "lhs rhs")
    _with_scalar(_name, _function)
    if _mirror is None:
        _with_scalar(f"r{_name}", functools.partial(lambda function, x, number: function(number, x), _function))

_plain("_npi_around", np.around, "x", decimals=0)
_plain("_npi_clip", np.clip, "data", a_min=REQUIRED, a_max=REQUIRED)
_plain(
    "_npi_nan_to_num",
    lambda x, copy, **fills: np.nan_to_num(x, **fills),
    "data",
    copy=True,
    nan=0.0,
    posinf=None,
    neginf=None,
)
_plain("_npi_cast", lambda x, dtype: x.astype(dtype), "data", dtype=REQUIRED)
_plain("_np_copy", np.copy, "a")
_plain("_npi_where", np.where, "condition x y")
_plain("_npi_where_lscalar", lambda test, y, scalar: np.where(test, _like(scalar, y), y), "condition x", scalar=0.0)
_plain("_npi_where_rscalar", lambda test, x, scalar: np.where(test, x, _like(scalar, x)), "condition y", scalar=0.0)
_plain("_npi_where_scalar2", lambda test, x, y: np.where(test, float(x), float(y)), "condition", x=0.0, y=0.0)


def _like(number: float, array: Any) -> float:
    """A file has a float where the program had an integer."""
    return int(number) if array.dtype.kind != "f" and float(number).is_integer() else number


# Reductions


def _reduction(function: Function) -> Function:
    return lambda a, **options: function(a, **{name: value for name, value in options.items() if value is not None})


for _names, _function in (("_np_sum", np.sum), ("_np_prod _np_product", np.prod), ("_npi_mean", np.mean)):
    _plain(_names, _reduction(_function), "a", axis=None, dtype=None, keepdims=False, initial=None)
for _names, _function in (("_np_max _np_amax", np.max), ("_np_min _np_amin", np.min)):
    _plain(_names, _reduction(_function), "a", axis=None, keepdims=False, initial=None)
for _names, _function in (("_np_all", np.all), ("_np_any _np_sometrue", np.any)):
    _plain(_names, _function, "data", axis=None, keepdims=False)
for _name in ("std", "var"):
    _plain(f"_npi_{_name}", getattr(np, _name), "a", axis=None, dtype=None, ddof=0, keepdims=False)
for _name in ("argmax", "argmin"):
    _plain(f"_npi_{_name}", getattr(np, _name), "data", axis=None, keepdims=False)
_plain("_np_cumsum", np.cumsum, "a", axis=None, dtype=None)
_plain("_npi_diff", np.diff, "a", n=1, axis=-1)
_plain("_np_trace", np.trace, "data", offset=0, axis1=0, axis2=1)


@_operator("_npi_average", outputs=lambda returned: 1 + bool(returned), uses={"weights": lambda weighted: weighted})
def _average(
    a: Array, weights: Array | None = None, axis: Any = None, returned: bool = False, weighted: bool = True
) -> Any:
    return np.average(a, axis, weights, returned)


@_operator("_npi_percentile", uses={"q": lambda q_scalar: q_scalar is None})
def _percentile(
    a: Array,
    q: Array | None = None,
    axis: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
    q_scalar: Any = None,
) -> Any:
    return np.percentile(a, q_scalar if q is None else q, axis, None, None, interpolation, keepdims)


@_operator("_npi_bincount", uses={"weights": lambda has_weights: has_weights})
def _bincount(data: Array, weights: Array | None = None, minlength: int = 0, has_weights: bool = False) -> Any:
    return np.bincount(data, weights, minlength)


@_operator("_npi_histogram", outputs=2, uses={"bins": lambda bin_cnt: bin_cnt is None})
def _histogram(data: Array, bins: Array | None = None, bin_cnt: int | None = None, range: Any = None) -> Any:
    return np.histogram(data, bin_cnt if bins is None else bins, range)


@_operator(
    "_npi_unique",
    outputs=lambda return_index, return_inverse, return_counts: 1 + return_index + return_inverse + return_counts,
)
def _unique(
    data: Array, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
) -> Any:
    return np.unique(data, return_index, return_inverse, return_counts, axis)


# Shapes


def _sorted(a: Any, axis: int | None, is_ascend: bool) -> Any:
    return np.sort(a, axis) if is_ascend else np.flip(np.sort(a, axis), axis)


def _order(a: Any, axis: int | None, is_ascend: bool, dtype: Any) -> Any:
    return np.argsort(a, axis, descending=not is_ascend).astype(dtype)


_plain("_np_reshape", lambda a, newshape, order: np.reshape(a, newshape, order), "a", newshape=REQUIRED, order="C")
_plain("_npx_reshape", npx.reshape, "a", newshape=REQUIRED, reverse=False, order="C")
_plain("_np_transpose", lambda a, axes: np.transpose(a, axes or None), "a", axes=None)
_plain("_np_squeeze", np.squeeze, "a", axis=None)
_plain("_npi_expand_dims", np.expand_dims, "data", axis=REQUIRED)
_plain("_npi_swapaxes", lambda a, dim1, dim2: np.swapaxes(a, dim1, dim2), "data", dim1=0, dim2=0)
_plain("_np_moveaxis", np.moveaxis, "a", source=REQUIRED, destination=REQUIRED)
_plain("_npi_flip", np.flip, "data", axis=None)
_plain("_npi_rot90", np.rot90, "data", k=1, axes=(0, 1))
_plain("_np_roll", np.roll, "data", shift=REQUIRED, axis=None)
_plain("_npi_tile", np.tile, "data", reps=REQUIRED)
_plain("_np_repeat", np.repeat, "data", repeats=REQUIRED, axis=None)
_plain("_np_diag", np.diag, "data", k=0)
_plain("_np_diagflat", np.diagflat, "data", k=0)
_plain("_np_diagonal", np.diagonal, "data", offset=0, axis1=0, axis2=1)
_plain("_npi_tril", np.tril, "data", k=0)
_plain("_npi_diag_indices_from", lambda a: np.stack(np.diag_indices_from(a)), "data")
_plain("_npi_take", np.take, "a indices", axis=0, mode="clip")
_plain("_npi_sort", _sorted, "data", axis=-1, is_ascend=True)
_plain("_npi_argsort", _order, "data", axis=-1, is_ascend=True, dtype="int64")
_plain("_npx_nonzero", npx.nonzero, "x")
_plain("_npi_share_memory", lambda a, b: np.full((), bool(np.shares_memory(a, b))), "a b")
# MXNet runs these in Python, as custom operators.
_plain("_npi_resize_fallback", np.resize, "data", new_shape=REQUIRED)
_plain("_npi_unravel_index_fallback", lambda x, shape: np.stack(np.unravel_index(x, shape)), "data", shape=REQUIRED)


@_operator("_npi_broadcast_to")
def _broadcast_to(array: Array, shape: Any) -> Any:
    """A size of -2 is the array's own."""
    sizes = as_ints(shape, "shape")
    own = (1,) * (len(sizes) - array.ndim) + array.shape
    return np.broadcast_to(array, [kept if size == -2 else size for size, kept in zip(sizes, own, strict=False)])


@_operator("_npx_constraint_check")
def _constraint_check(data: Array, msg: str = "a constraint is violated") -> Any:
    return npx.constraint_check(data, msg)


@_operator("_npi_pad")
def _pad(
    data: Array, pad_width: Any, mode: str = "constant", constant_value: float = 0, reflect_type: str = "even"
) -> Any:
    options = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(data, pad_width, mode, **options | ({"reflect_type": "odd"} if reflect_type == "odd" else {}))


def _declare_joining(name: str) -> None:
    @_operator(f"_npi_{name}")
    def joined(*data: Array) -> Any:
        return getattr(np, name)(data)


def _declare_at_least(name: str) -> None:
    @_operator(f"_np_{name}")
    def at_least(*arys: Array) -> Any:
        (array,) = arys
        return getattr(np, name)(array)


def _declare_split(name: str, function: Function) -> None:
    @_operator(name, outputs=lambda indices, sections: sections or len(indices))
    def split(data: Array, indices: Any = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0) -> Any:
        """``indices`` holds where each part starts, the first included."""
        parts = function(data, sections or list(indices[1:]), axis)
        return [np.squeeze(part, axis) for part in parts] if squeeze_axis else parts


for _name in ("vstack", "hstack", "dstack", "column_stack"):
    _declare_joining(_name)
for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    _declare_at_least(_name)
_declare_split("_npi_split", np.split)
_declare_split("_split_v2", np.array_split)
_declare_split("_npi_hsplit", lambda a, where, axis: np.hsplit(a, where))
_declare_split("_npi_dsplit", np.split)


@_operator("_npi_concatenate")
def _concatenate(*data: Array, axis: Any = 0) -> Any:
    return np.concatenate(data, axis)


@_operator("_npi_stack")
def _stack(*data: Array, axis: int = 0) -> Any:
    return np.stack(data, axis)


@_operator("_npi_delete", uses={"obj": lambda int_ind, step: int_ind is None and step is None})
def _delete(
    arr: Array,
    obj: Array | None = None,
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    int_ind: Any = None,
    axis: Any = None,
) -> Any:
    return np.delete(arr, obj if obj is not None else slice(start, stop, step) if int_ind is None else int_ind, axis)


@_operator("_npi_insert_scalar", uses={"values": lambda val: val is None})
def _insert_scalar(
    arr: Array,
    values: Array | None = None,
    val: Any = None,
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    int_ind: Any = None,
    axis: Any = None,
) -> Any:
    return np.insert(
        arr, slice(start, stop, step) if int_ind is None else int_ind, val if values is None else values, axis
    )


_operator("_npi_insert_slice", uses={"values": lambda val: val is None})(_insert_scalar)


@_operator("_npi_insert_tensor", uses={"values": lambda val: val is None, "obj": lambda: True})
def _insert_tensor(
    arr: Array, values: Array | None = None, obj: Array | None = None, val: Any = None, axis: Any = None
) -> Any:
    return np.insert(arr, obj, val if values is None else values, axis)


@_operator(
    "_npi_ediff1d",
    uses={
        "to_begin": lambda to_begin_arr_given: to_begin_arr_given,
        "to_end": lambda to_end_arr_given: to_end_arr_given,
    },
)
def _ediff1d(
    ary: Array,
    to_begin: Array | None = None,
    to_end: Array | None = None,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: Any = None,
    to_end_scalar: Any = None,
) -> Any:
    return np.ediff1d(
        ary, to_end if to_end_arr_given else to_end_scalar, to_begin if to_begin_arr_given else to_begin_scalar
    )


def _masked(data: Any, mask: Any, value: Any, start_axis: int) -> Any:
    result = data.copy()
    result[(slice(None),) * start_axis + (mask != 0,)] = value
    return result


_plain("_npi_boolean_mask", lambda data, index, axis: data[(slice(None),) * axis + (index != 0,)], "data index", axis=0)
_plain("_npi_boolean_mask_assign_scalar", _masked, "data mask", value=REQUIRED, start_axis=0)
_plain("_npi_boolean_mask_assign_tensor", _masked, "data mask value", start_axis=0)

# New arrays

_plain("_npi_zeros", np.zeros, shape=REQUIRED, dtype="float32")
_plain("_npi_ones", np.ones, shape=REQUIRED, dtype="float32")
_plain(
    "_npi_full",
    lambda shape, value, dtype: np.full(shape, value, dtype),
    shape=REQUIRED,
    value=REQUIRED,
    dtype="float32",
)
_plain("_npi_full_like", np.full_like, "a", fill_value=REQUIRED, dtype=None)
_plain("_npi_identity", lambda shape, dtype: np.identity(shape[0], dtype), shape=REQUIRED, dtype="float32")
_plain("_npi_eye", np.eye, N=REQUIRED, M=None, k=0, dtype="float32")
_plain("_npi_arange", np.arange, start=REQUIRED, stop=None, step=1, dtype="float32")
_plain("_npi_indices", np.indices, dimensions=REQUIRED, dtype="int32")
_plain("_npi_linspace", np.linspace, start=REQUIRED, stop=REQUIRED, num=REQUIRED, endpoint=True, dtype=None)
_plain("_npi_logspace", np.logspace, start=REQUIRED, stop=REQUIRED, num=REQUIRED, endpoint=True, base=10.0, dtype=None)
for _name in ("hanning", "hamming", "blackman"):
    _plain(f"_npi_{_name}", getattr(np, _name), M=REQUIRED, dtype="float32")

# Products and linear algebra

_plain("_np_dot", np.dot, "a b")
_plain("_npi_matmul", np.matmul, "a b")
_plain("_npi_polyval", np.polyval, "p x")
_plain("_npi_tensordot_int_axes", np.tensordot, "a b", axes=REQUIRED)
_plain(
    "_npi_tensordot",
    lambda a, b, **axes: np.tensordot(a, b, tuple(axes.values())),
    "a b",
    a_axes_summed=REQUIRED,
    b_axes_summed=REQUIRED,
)
for _name in ("cholesky", "det", "inv", "eigvals"):
    _plain(f"_npi_{_name}", getattr(np.linalg, _name), "A")
for _name, _count in (("slogdet", 2), ("eig", 2), ("svd", 3)):
    _plain(f"_npi_{_name}", getattr(np.linalg, _name), "A", _count)
_plain("_npi_eigh", np.linalg.eigh, "A", 2, UPLO="L")
_plain("_npi_eigvalsh", np.linalg.eigvalsh, "A", UPLO="L")
_plain("_npi_solve", np.linalg.solve, "A B")
_plain("_npi_pinv", np.linalg.pinv, "A rcond", hermitian=False)
_plain("_npi_pinv_scalar_rcond", np.linalg.pinv, "A", rcond=1e-15, hermitian=False)
_plain("_npi_tensorinv", np.linalg.tensorinv, "a", ind=2)
_plain("_npi_tensorsolve", lambda a, b, a_axes: np.linalg.tensorsolve(a, b, a_axes or None), "a b", a_axes=None)

NORM_FLAGS = {None: -2, "fro": 1, "nuc": 2}  # any other flag goes with a number as the order


@_operator("_npi_norm")
def _norm(data: Array, ord: Any = 2, axis: Any = None, keepdims: bool = False, flag: int = -1) -> Any:
    order = next((name for name, number in NORM_FLAGS.items() if number == flag), ord)
    return np.linalg.norm(data, order, axis, keepdims)


@_operator("_npi_einsum")
def _einsum(*data: Array, subscripts: str, optimize: int = 0) -> Any:
    return np.einsum(subscripts, *data, optimize=bool(optimize))


# Random arrays


def _declare_law(name: str, function: Function, parameters: Sequence[str], **attributes: Any) -> None:
    """A parameter is an attribute if it is a number. Those that are ``None`` are the inputs, in their order."""
    inputs = [f"input{i + 1}" for i in range(len(parameters))]

    def call(*values: Any) -> Any:
        arrays, numbers = (x for x in values[: len(inputs)] if x is not None), values[len(inputs) : 2 * len(inputs)]
        options = dict(zip(attributes, values[2 * len(inputs) :], strict=True))
        return function(*[next(arrays) if number is None else number for number in numbers], **options)

    def is_used(position: int) -> Function:
        return with_parameters(lambda *numbers: position < numbers.count(None), parameters)

    law = with_parameters(call, [*inputs, *parameters, *attributes])
    law.__defaults__ = (None,) * (2 * len(inputs)) + tuple(attributes.values())
    law.__annotations__ = dict.fromkeys(inputs, "Array | None")
    _operator(name, draws=True, uses={each: is_used(i) for i, each in enumerate(inputs)})(law)


# For each operator, its function and that one's parameters.
LAWS = {
    "uniform": (np.random.uniform, ("low", "high")),
    "normal": (np.random.normal, ("loc", "scale")),
    "gamma": (np.random.gamma, ("shape", "scale")),
    **{name: (getattr(np.random, name), ("loc", "scale")) for name in ("gumbel", "logistic")},
    **{name: (getattr(np.random, name), ("scale",)) for name in ("exponential", "rayleigh")},
    **{name: (getattr(np.random, name.removesuffix("d")), ("a",)) for name in ("pareto", "weibull", "powerd")},
    "uniform_n": (lambda low, high, size, dtype: npx.random.uniform_n(low, high, size, dtype), ("low", "high")),
    "normal_n": (lambda loc, scale, size, dtype: npx.random.normal_n(loc, scale, size, dtype), ("loc", "scale")),
}
for _name, (_function, _parameters) in LAWS.items():
    _has_dtype = _name.startswith(("uniform", "normal", "gamma"))
    _declare_law(f"_npi_{_name}", _function, _parameters, size=None, **({"dtype": "float32"} if _has_dtype else {}))


@_operator("_npi_bernoulli", draws=True, uses={"input1": lambda prob, logit: prob is None and logit is None})
def _bernoulli(
    input1: Array | None = None,
    prob: Any = None,
    logit: Any = None,
    size: Any = None,
    dtype: Any = "float32",
    is_logit: bool = False,
) -> Any:
    if input1 is not None:
        prob, logit = (None, input1) if is_logit else (input1, None)
    return npx.random.bernoulli(prob, logit, size, dtype)


@_operator("_npi_choice", draws=True, uses={"input1": lambda a: a is None, "input2": lambda weighted: weighted})
def _choice(
    input1: Array | None = None,
    input2: Array | None = None,
    a: Any = None,
    size: Any = None,
    replace: bool = True,
    weighted: bool = False,
) -> Any:
    """It gives positions, even in an array."""
    return np.random.choice(a if input1 is None else len(input1), size, replace, input2)


@_operator("_npi_random_randint", draws=True)
def _randint(low: int, high: int, shape: Any = None, dtype: Any = "int64") -> Any:
    return np.random.randint(low, high, shape, dtype)


@_operator("_npi_mvn_fallback", draws=True)
def _multivariate_normal(mean: Array, cov: Array, size: Any = None) -> Any:
    return np.random.multivariate_normal(mean, cov, size)


# MXNet writes these under older names, whose meaning differs in NumPy's style.
IN_NUMPYS_STYLE = {
    **{"_linalg_det": "_npi_det", "_linalg_slogdet": "_npi_slogdet", "_split_v2": "_split_v2", "take": "_npi_take"},
    **{"_full": "_npi_full", "_random_randint": "_npi_random_randint", "_np_cumsum": "_np_cumsum"},
    **{f"broadcast_{name}": f"_npi_{name}" for name in ("maximum", "minimum")},
}
