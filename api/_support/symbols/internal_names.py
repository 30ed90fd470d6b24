"""MXNet's internal spellings of operators, which its graph files and its ``_internal`` namespaces use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom.ops.core import Array, Op, dtypes, ops, registry, state
from gradloom.ops.core.spec import as_shape
from gradloom.ops.families import composite
from gradloom.ops.random.keys import random_key
from gradloom.ops.sparse.rules import RULES, passed_on

# Operators that exist only under an internal name, by each of their names. They are not in the registry.
INTERNAL: dict[str, Op] = {}
CONTROL: dict[str, Op] = {}  # those that hold graphs, which ``sym`` declares


def _internal(name: str, *aliases: str, **declared: Any) -> Callable[[Callable[..., Any]], Op]:
    def declare(function: Callable[..., Any]) -> Op:
        op = composite(name=name, register=False, **declared)(function)
        INTERNAL.update(dict.fromkeys((name, *aliases), op))
        return op

    return declare


# For each broadcasting operator: its form for equal shapes, for a number on the right, and for one on the left.
BINARY = {
    "broadcast_add": ("_plus _Plus _add _grad_add", "_plus_scalar _PlusScalar", "_plus_scalar"),
    "broadcast_sub": ("_minus _Minus _sub", "_minus_scalar _MinusScalar", "_rminus_scalar _RMinusScalar"),
    "broadcast_mul": ("_mul _Mul", "_mul_scalar _MulScalar", "_mul_scalar"),
    "broadcast_div": ("_div _Div", "_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar"),
    "broadcast_mod": ("_mod _Mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar"),
    "broadcast_power": ("_power _Power", "_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar"),
    "broadcast_maximum": ("_maximum _Maximum", "_maximum_scalar _MaximumScalar", "_maximum_scalar"),
    "broadcast_minimum": ("_minimum _Minimum", "_minimum_scalar _MinimumScalar", "_minimum_scalar"),
    "broadcast_hypot": ("_hypot _Hypot", "_hypot_scalar _HypotScalar", "_hypot_scalar"),
    "broadcast_equal": ("_equal _Equal", "_equal_scalar _EqualScalar", "_equal_scalar"),
    "broadcast_not_equal": ("_not_equal _Not_Equal", "_not_equal_scalar _NotEqualScalar", "_not_equal_scalar"),
    "broadcast_greater": ("_greater _Greater", "_greater_scalar _GreaterScalar", "_lesser_scalar"),
    "broadcast_lesser": ("_lesser _Lesser", "_lesser_scalar _LesserScalar", "_greater_scalar"),
    "broadcast_greater_equal": (
        "_greater_equal _Greater_Equal",
        "_greater_equal_scalar _GreaterEqualScalar",
        "_lesser_equal_scalar",
    ),
    "broadcast_lesser_equal": (
        "_lesser_equal _Lesser_Equal",
        "_lesser_equal_scalar _LesserEqualScalar",
        "_greater_equal_scalar",
    ),
    "broadcast_logical_and": (
        "_logical_and _Logical_And",
        "_logical_and_scalar _LogicalAndScalar",
        "_logical_and_scalar",
    ),
    "broadcast_logical_or": ("_logical_or _Logical_Or", "_logical_or_scalar _LogicalOrScalar", "_logical_or_scalar"),
    "broadcast_logical_xor": (
        "_logical_xor _Logical_Xor",
        "_logical_xor_scalar _LogicalXorScalar",
        "_logical_xor_scalar",
    ),
}

# Other names of operators in the registry. Those that only put an underscore before the name need no entry.
_RENAMED = {
    "_copy": "identity",
    "_np_cumsum": "cumsum",
    "_CrossDeviceCopy": "identity",
    "_zeros_without_dtype": "zeros",
    "_contrib_box_non_maximum_suppression": "contrib_box_nms",
    "_contrib_SyncBatchNorm": "BatchNorm",
    "BatchNorm_v1": "BatchNorm",
    "CuDNNBatchNorm": "BatchNorm",
    "Convolution_v1": "Convolution",
    "Pooling_v1": "Pooling",
}
_UNDERSCORED = ("contrib_", "image_", "linalg_", "random_", "sample_", "sparse_")
_UNDERSCORED_NAMES = ("zeros", "ones", "arange", "eye", "linspace", "shuffle", "ravel_multi_index", "unravel_index")
# What the ``sparse`` namespaces repeat.
SPARSE_NAMES = """
    ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput abs
    adagrad_update adam_update add_n arccos arccosh arcsin arcsinh arctan arctanh broadcast_add broadcast_div
    broadcast_minus broadcast_mul broadcast_plus broadcast_sub cast_storage cbrt ceil clip concat cos cosh degrees dot
    elemwise_add elemwise_div elemwise_mul elemwise_sub exp expm1 fix floor ftrl_update gamma gammaln log log10 log1p
    log2 make_loss mean negative norm radians relu rint round rsqrt sgd_mom_update sgd_update sigmoid sign sin sinh
    slice sqrt square stop_gradient sum tan tanh trunc where zeros_like
""".split()  # noqa: SIM905
# Where an operator has several public names, the one that MXNet writes.
_WRITTEN = (
    "BlockGrad Cast Concat CTCLoss Flatten Pad Reshape SliceChannel SwapAxis _copy _np_cumsum add_n reverse slice"
)


WITH_A_NUMBER: set[Op] = set()  # each of these only calls another operator


def _declare_binary(target: str, equal: str, right: str, left: str) -> None:
    def of_equal_shapes(lhs: Array, rhs: Array) -> Array:
        if lhs.shape != rhs.shape:
            raise ValueError(f"shapes {lhs.shape} and {rhs.shape} differ; {target} broadcasts")
        return registry[target](lhs, rhs)

    def with_right(data: Array, scalar: float = 1, is_int: bool | None = None) -> Array:
        return registry[target](data, scalar)

    def with_left(data: Array, scalar: float = 1, is_int: bool | None = None) -> Array:
        return registry[target](scalar, data)

    if public := registry.get(target.replace("broadcast", "elemwise")):
        INTERNAL.update(dict.fromkeys(equal.split(), public))
    else:
        _internal(*equal.split())(of_equal_shapes)
    WITH_A_NUMBER.add(_internal(*right.split())(with_right))
    if left.startswith("_r"):
        WITH_A_NUMBER.add(_internal(*left.split())(with_left))


for _target, _forms in BINARY.items():
    _declare_binary(_target, *_forms)


@_internal("_full")
def _full(shape: Any, value: float, ctx: Any = None, dtype: Any = None) -> Array:
    return ops.full(shape, value, ctx, dtype)


@_internal("_split_v2", outputs=lambda indices, sections: sections or len(indices))
def _split_v2(data: Array, indices: Any = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0) -> Any:
    """``indices`` holds where each part starts, the first included."""
    return ops.split_v2(data, sections or tuple(indices[1:]), axis, squeeze_axis)


@_internal("_histogram", outputs=2, uses={"bins": lambda bin_cnt: bin_cnt is None})
def _histogram(data: Array, bins: Array | None = None, bin_cnt: int | None = None, range: Any = None) -> Any:
    return ops.histogram(data, bins if bin_cnt is None else bin_cnt, range)


@_internal("_rnn_param_concat")
def _rnn_param_concat(*data: Array, dim: int = 1, num_args: int | None = None) -> Array:
    return ops.concat(*data, dim=dim, num_args=num_args)


@_internal("_identity_with_attr_like_rhs")
def _identity_like(lhs: Array, rhs: Array) -> Array:
    return lhs


@_internal("_square_sum")
def _square_sum(data: Array, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return ops.sum(data * data, axis, keepdims, exclude)


def _assigned(data: Array, value: Any, begin: Any, end: Any, step: Any) -> Array:
    result = data.copy()
    result[tuple(map(slice, begin, end, step or [None] * len(begin)))] = value
    return result


@_internal("_slice_assign", "_crop_assign")
def _slice_assign(lhs: Array, rhs: Array, begin: Any, end: Any, step: Any = ()) -> Array:
    return _assigned(lhs, rhs, begin, end, step)


@_internal("_slice_assign_scalar", "_crop_assign_scalar")
def _slice_assign_scalar(data: Array, scalar: float = 0, *, begin: Any, end: Any, step: Any = ()) -> Array:
    return _assigned(data, scalar, begin, end, step)


@_internal("_sample_unique_zipfian", outputs=2, draws=True)
def _unique_zipfian(range_max: int, shape: Any) -> list[Array]:
    """Rows of distinct classes, drawn as in ``rand_zipfian``, and the number of draws that each row has taken."""
    rows, count = as_shape(shape)
    if count > range_max:
        raise ValueError(f"{count} distinct classes cannot be drawn from {range_max}")
    if state.tracer is not None:
        state.tracer.give_up("it draws until it has enough classes")
        return [ops.zeros(sizes, dtype="int64") for sizes in (shape, rows)]
    generator, classes, tries = np.random.default_rng(random_key() % 2**64), [], []
    for _ in range(rows):
        drawn = firsts = np.zeros(0, np.int64)
        while len(firsts) < count:
            more = np.exp(generator.uniform(0, np.log(range_max + 1), len(drawn) + 2 * count)).astype(np.int64) - 1
            drawn = np.concatenate([drawn, more % range_max])
            firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
        classes.append(drawn[firsts])
        tries.append(firsts.max(initial=-1) + 1)
    return [ops._array(values, dtype="int64") for values in (np.reshape(classes, (rows, count)), tries)]


@_internal("amp_cast")
def _amp_cast(data: Array, dtype: Any) -> Array:
    """A cast that leaves integers alone."""
    return ops.cast(data, dtype) if data.spec.dtype in dtypes.FLOATS else data


@_internal("amp_multicast", outputs=lambda num_outputs: num_outputs)
def _amp_multicast(*data: Array, num_outputs: int, cast_narrow: bool = False) -> list[Array]:
    """The floating arrays in the widest of their dtypes, or the narrowest."""
    floats = [x.spec.dtype for x in data if x.spec.dtype in dtypes.FLOATS]
    common = (min if cast_narrow else max)(floats, key=lambda dtype: np.dtype(dtype).itemsize, default=None)
    return [_amp_cast(x, common) for x in data]


@_internal("multi_all_finite")
def _multi_all_finite(*data: Array, num_arrays: int = 1, init_output: bool = True) -> Array:
    """A float32 1 if every element is finite, and else 0."""
    faults = ops.add_n(*((ops.contrib_isfinite(x) == 0).astype("float32").sum() for x in data))
    return (faults == 0) * 1


@_internal("all_finite")
def _all_finite(data: Array, init_output: bool = True) -> Array:
    """A float32 1 if every element is finite, and else 0."""
    return _multi_all_finite(data)


@_internal("cast_storage", "_sparse_cast_storage", views=True)
def _cast_storage(data: Array, stype: str) -> Array:
    """A copy with the storage type "default", "row_sparse" or "csr". Zeros of a dense array are not stored."""
    return ops._cast_storage(data, stype)


@_internal("_sparse_retain", views=True)
def _retain(data: Array, indices: Array) -> Array:
    """A row-sparse array with zeros in all rows but the given ones."""
    return ops._retain(data, indices)


@_internal("_contrib_SparseEmbedding", parameters=ops.Embedding.declared["parameters"])
def _sparse_embedding(
    data: Array, weight: Array, input_dim: int, output_dim: int, dtype: Any = "float32", sparse_grad: bool = True
) -> Array:
    """``Embedding`` with ``sparse_grad``."""
    return ops.Embedding(data, weight, input_dim, output_dim, dtype, True)


@_internal("_contrib_getnnz")
def _getnnz(data: Array, axis: int | None = None) -> Array:
    """How many elements a CSR matrix stores: in all, in each column (axis 0) or in each row."""
    return ops._stored_counts(data, axis)


@_internal("_contrib_BatchNormWithReLU", **{key: ops.BatchNorm.declared[key] for key in ("parameters", "states")})
def _batch_norm_with_relu(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    axis: int = 1,
) -> Array:
    """``relu`` of ``BatchNorm``."""
    options = eps, momentum, fix_gamma, use_global_stats
    return ops.relu(ops.BatchNorm(data, gamma, beta, moving_mean, moving_var, *options, axis=axis))


# These pass sparse arrays on to the operators that they call.
_PASSING = ("cast_storage", "_sparse_retain", "_contrib_SparseEmbedding", "_contrib_getnnz")
RULES.update(dict.fromkeys((*_PASSING, *(op.name for name, op in INTERNAL.items() if "_scalar" in name)), passed_on))


def _is_underscored(name: str) -> bool:
    return name.startswith(_UNDERSCORED) or name in _UNDERSCORED_NAMES


def find(name: str, in_numpys_style: bool = False) -> Op | None:
    """The operator that MXNet knows by a name. gradloom's own internal operators are never found."""
    if in_numpys_style or (name.startswith("_np") and name not in _RENAMED):
        numpys = importlib.import_module("gradloom._support.symbols.numpy_names")  # which is built on the registry
        if found := numpys.NUMPY_OPERATORS.get(numpys.IN_NUMPYS_STYLE.get(name, name)):
            return found
    if name in INTERNAL or name in CONTROL:
        return INTERNAL.get(name) or CONTROL[name]
    if name == "Custom":
        from gradloom.operator import Custom

        return Custom
    if name.removeprefix("_sparse_") in SPARSE_NAMES and f"sparse_{name.removeprefix('_sparse_')}" not in registry:
        name = name.removeprefix("_sparse_")
    if name.startswith("_") and name not in _RENAMED:
        return registry.get(name[1:]) if _is_underscored(name[1:]) else None
    return registry.get(_RENAMED.get(name, name))


@functools.lru_cache(maxsize=1024)
def spelling(op: Op) -> str:
    """The name under which MXNet writes an operator."""
    if op.is_numpys:
        return op.name
    written = next((name for name in _WRITTEN.split() if find(name) is op), op.name)
    return f"_{written}" if _is_underscored(written) and registry.get(written) is op else written


def unregistered_under(prefix: str) -> dict[str, Op]:
    """The operators of a namespace, such as "contrib_", that are not in the registry."""
    return {name.removeprefix(f"_{prefix}"): op for name, op in INTERNAL.items() if name.startswith(f"_{prefix}")}


def internal_operators() -> dict[str, Op]:
    """What the ``_internal`` namespaces hold."""
    names = [*INTERNAL, *_RENAMED, *(f"_{name}" for name in registry if _is_underscored(name))]
    return {name: op for name in names if name.startswith("_") and (op := find(name))}
