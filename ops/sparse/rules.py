"""How operators are called on sparse arrays. Those with a rule here cost the stored entries, and the rest go dense.

A rule takes the operator and its arguments by name, and gives ``None`` for a call that it does not cover.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.ops.core import Array, NDArray, Op, dtypes, modes, ops, state, store
from gradloom.ops.core.primitive import is_plain, is_recorded
from gradloom.ops.core.spec import as_axes, as_axis, as_ints
from gradloom.ops.indexing.selection import checked_indices
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from .arrays import SparseArray, chosen, on_device, summed_at
from .formats import CSRNDArray, RowSparseNDArray, refuse_tracing, stored_rows
from .rows import only_rows

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
_signature = functools.cache(lambda op: inspect.signature(op.function))

KEEP_ZEROS = (
    *("abs", "arcsin", "arcsinh", "arctan", "arctanh", "cast", "cbrt", "ceil", "contrib_round_ste", "contrib_sign_ste"),
    *("degrees", "expm1", "fix", "floor", "identity", "log1p", "negative", "radians", "relu", "rint", "round", "sign"),
    *("sin", "sinh", "sqrt", "square", "stop_gradient", "tan", "tanh", "trunc"),
)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _dense(x: Any) -> Any:
    return x._as_dense() if isinstance(x, SparseArray) else x


def _call(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    refuse_tracing()
    out, given = kwargs.pop("out", None), (*args, *kwargs.values())
    result = None
    if state.tracer is None and (chosen_rule := RULES.get(op.name)):
        bound = _signature(op).bind(*args, **kwargs)
        bound.apply_defaults()
        bound.arguments.pop("out", None)
        with modes(operator=state.operator or op.label):
            if chosen_rule is _lazy_update:
                result = _lazy_update(op, out, **bound.arguments) if is_plain((*given, out)) else None
            elif chosen_rule in (_dot, passed_on) or not is_recorded(given):
                result = chosen_rule(op, **bound.arguments)
            else:  # an element that is not stored has a gradient too, so the rule only says which format results
                with modes(recorder=None):
                    kind = type(chosen_rule(op, **bound.arguments))
                result = op(*map(_dense, args), **{name: _dense(x) for name, x in kwargs.items()})
                result = kind.from_dense(result) if issubclass(kind, SparseArray) else result
    if result is None:
        return op(*map(_dense, args), **{name: _dense(x) for name, x in kwargs.items()}, out=out)
    if out is None or out is result:
        return result
    return out._assign(result) if isinstance(out, SparseArray) else store(_dense(result), out)


SparseArray._call = _call


@rule("_cast_storage", "_retain", "_sparse_array", "_array", "_stored_counts")
def passed_on(op: Op, **arguments: Any) -> Any:
    """For an operator that knows sparse arrays itself, or only hands them to others."""
    with modes(operator=None):
        return op.function(**arguments)


@rule(*KEEP_ZEROS)
def _on_values(op: Op, data: SparseArray, **options: Any) -> Any:
    return data._with_values(op(data._canonical_parts().values, **options))


@rule("clip")
def _clip(op: Op, data: SparseArray, a_min: float | None, a_max: float | None) -> Any:
    return _on_values(op, data, a_min=a_min, a_max=a_max) if (a_min or 0) <= 0 <= (a_max or 0) else None


@rule("zeros_like")
def _zeros_like(op: Op, data: SparseArray) -> Any:
    return data.empty(data.spec)


def _with_number(op: Op, lhs: Any, rhs: Any) -> Any:
    """It stays sparse if zeros give zeros."""
    sparse = lhs if isinstance(lhs, SparseArray) else rhs

    def on(values: Array) -> Any:
        return op(*[values if x is sparse else x for x in (lhs, rhs)])

    return None if on(filled(sparse.spec.like((1,)))).asscalar() else sparse._with_values(on(sparse._entries()[1]))


def _has_number(lhs: Any, rhs: Any) -> bool:
    return isinstance(lhs, dtypes.REAL) or isinstance(rhs, dtypes.REAL)


def _on_union(op: Op, arrays: Sequence[Any]) -> Any:
    """An operator on arrays of one format, in which zeros give zeros."""
    if any(type(x) is not type(arrays[0]) or x.shape != arrays[0].shape for x in arrays):
        return None
    entries = [x._entries() for x in arrays]
    union = np.unique(np.concatenate([keys for keys, _ in entries]))
    spread = [summed_at(values, np.searchsorted(union, keys), len(union)) for keys, values in entries]
    return arrays[0].from_entries(arrays[0].spec, union, op(*spread))


@rule("broadcast_add", "broadcast_sub", "elemwise_add", "elemwise_sub")
def _sum_or_difference(op: Op, lhs: Any, rhs: Any) -> Any:
    return _with_number(op, lhs, rhs) if _has_number(lhs, rhs) else _on_union(op, (lhs, rhs))


@rule("add_n")
def _add_n(op: Op, args: Sequence[Any], **options: Any) -> Any:
    return _on_union(op, args)


@rule("broadcast_mul", "elemwise_mul", "broadcast_div")
def _scaled(op: Op, lhs: Any, rhs: Any) -> Any:
    """As in any sparse library, what is not stored stays zero whatever a dense array multiplies or divides it by."""
    is_product = op.name.endswith("mul")
    if _has_number(lhs, rhs):
        return _with_number(op, lhs, rhs)
    if isinstance(lhs, SparseArray) and isinstance(rhs, SparseArray):
        return _on_union(op, (lhs, rhs)) if is_product else None
    sparse, factor = (rhs, lhs) if is_product and isinstance(rhs, SparseArray) else (lhs, rhs)
    is_broadcast = op.name.startswith("broadcast") and factor.shape != sparse.shape
    if not isinstance(sparse, SparseArray) or (factor.shape != sparse.shape and not is_broadcast):
        return None
    keys, values = sparse._entries()
    if not is_broadcast:
        return sparse._with_values(op(values, chosen(reshaped(factor, sparse._as_entries(sparse.spec)), keys)))
    height, width = (1, 1, *factor.shape)[-2:]
    if factor.size == 1 and factor.ndim <= sparse.ndim:
        return sparse._with_values(op(values, reshaped(factor, ())))
    if (
        isinstance(sparse, CSRNDArray)
        and factor.ndim <= 2
        and (height, width) in ((len(sparse), 1), (1, sparse.shape[1]))
    ):
        rows, columns, _ = sparse._coordinates()
        return sparse._with_values(
            op(values, chosen(reshaped(factor, (factor.size,)), rows if height > 1 else columns))
        )
    return None


@rule(*(f"broadcast_{name}" for name in ("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal")))
@rule("broadcast_power")
def _only_with_number(op: Op, lhs: Any, rhs: Any) -> Any:
    return _with_number(op, lhs, rhs) if _has_number(lhs, rhs) else None


@rule("dot")
def _dot(op: Op, lhs: Any, rhs: Any, transpose_a: bool, transpose_b: bool, forward_stype: str | None) -> Any:
    """A CSR matrix with a dense array. Its transpose gives a row-sparse result, and a dense array on the left CSR."""
    if isinstance(lhs, CSRNDArray) and not is_recorded((lhs,)) and not transpose_b:
        result = _product(lhs, _dense(rhs) if isinstance(rhs, CSRNDArray) else rhs, transpose_a)
        usual = result.stype
    elif isinstance(rhs, CSRNDArray) and not is_recorded((rhs,)) and lhs.ndim == 2:
        other = _dense(lhs) if transpose_a else ops.transpose(_dense(lhs))
        result = ops.transpose(_dense(_product(rhs, other, not transpose_b)))
        usual = "csr" if lhs.stype == "default" and not (transpose_a or transpose_b) else "default"
    else:
        return None
    return result if (forward_stype or usual) == result.stype else ops._cast_storage(result, forward_stype or usual)


def _product(matrix: CSRNDArray, other: Array, is_transposed: bool) -> Any:
    rows, columns, values = matrix._coordinates()
    (sources, targets), (size, depth) = (columns, rows), matrix.shape
    if is_transposed:
        (sources, targets), (size, depth) = (rows, columns), (depth, size)
    if other.shape[:1] != (depth,):
        raise ValueError(f"shapes {matrix.shape} and {other.shape} cannot be multiplied")
    table, sources = stored_rows(other, sources)
    table = table if table.ndim == 2 else reshaped(table, (len(table), math.prod(other.shape[1:])))
    keys, spec = None, other.spec.like((size, *other.shape[1:]))
    if is_transposed and not is_recorded((other,)):
        keys, targets = np.unique(targets, return_inverse=True)
        size = len(keys)
    indices = on_device(sources, values.context), on_device(targets, values.context)
    result = reshaped(ops._sparse_product.apply((values, *indices, table), {"size": size}), (size, *other.shape[1:]))
    if keys is not None:
        return RowSparseNDArray.from_entries(spec, keys, result)
    return RowSparseNDArray.from_dense(result) if is_transposed else result


@rule("Embedding")
def _embedding(op: Op, data: Any, weight: Any, input_dim: int | None, **options: Any) -> Any:
    if getattr(weight, "_dense", True) is not None or input_dim not in (None, len(weight)):
        return None
    table, places = stored_rows(weight, checked_indices(_dense(data), len(weight)).asnumpy())
    return op(on_device(places, table.context), _dense(table), **options)


@rule("sum", "mean")
def _total(op: Op, data: SparseArray, axis: Any, keepdims: bool, exclude: bool, **options: Any) -> Any:
    if not isinstance(data, CSRNDArray) or axis is None or exclude or len(axes := as_axes(axis, 2)) != 1:
        return None
    *places, values = data._coordinates()
    kept = 1 - axes[0]
    total = summed_at(values, places[kept], data.shape[kept])
    total = total / data.shape[axes[0]] if op.name == "mean" else total
    return ops.expand_dims(total, axes[0]) if keepdims else total


@rule("norm")
def _norm(op: Op, data: SparseArray, axis: Any, keepdims: bool, **options: Any) -> Any:
    return op(data._entries()[1], **options) if axis is None and not keepdims else None


@rule("slice")
def _slice(op: Op, data: SparseArray, begin: Any, end: Any, step: Any) -> Any:
    if not isinstance(data, CSRNDArray):
        return None
    starts, stops, steps = ([*(x if isinstance(x, list | tuple) else [x]), None, None] for x in (begin, end, step))
    rows, columns = (
        range(*slice(*each).indices(size)) for size, *each in zip(data.shape, starts, stops, steps, strict=False)
    )
    part = data._rows(np.arange(rows.start, rows.stop, rows.step))
    if columns == range(data.shape[1]):
        return part
    if columns.step != 1:
        return None
    own_rows, own_columns, values = part._coordinates()
    kept = np.flatnonzero((own_columns >= columns.start) & (own_columns < columns.stop))
    keys = own_rows[kept] * len(columns) + own_columns[kept] - columns.start
    return part.from_entries(data.spec.like((len(rows), len(columns))), keys, chosen(values, kept))


@rule("take")
def _take(op: Op, a: Any, indices: Array, axis: int, mode: str) -> Any:
    if not isinstance(a, CSRNDArray) or as_axis(axis, 2) or indices.ndim != 1:
        return None
    return a._rows(checked_indices(indices, len(a), mode).asnumpy())


@rule("concat")
def _concat(op: Op, data: Sequence[Any], dim: int, **options: Any) -> Any:
    if as_ints(dim, "dim") != (0,) or not all(
        isinstance(x, CSRNDArray) and x.shape[1:] == data[0].shape[1:] for x in data
    ):
        return None
    entries, starts = [x._entries() for x in data], np.cumsum([0, *[x.size for x in data]])
    keys = np.concatenate([own + start for (own, _), start in zip(entries, starts, strict=False)])
    spec = data[0].spec.like((sum(map(len, data)), data[0].shape[1]))
    return CSRNDArray.from_entries(spec, keys, ops.concat(*[values for _, values in entries], dim=0))


@rule("sgd_update", "sgd_mom_update", "adam_update", "ftrl_update")
@rule("sparse_adagrad_update", "contrib_group_adagrad_update")
def _lazy_update(op: Op, out: Any, weight: NDArray, grad: Any, **options: Any) -> Any:
    """As in MXNet, all rows are updated for dense states with a row-sparse weight, and for FTRL's dense weight."""
    states = {name: options.pop(name) for name in op.declared["states"]}
    if not isinstance(grad, RowSparseNDArray) or not options.get("lazy_update", True):
        return None
    if "lazy_update" in options and any(x.stype != weight.stype for x in states.values()):
        return None
    if op.name == "ftrl_update" and weight.stype == "default":
        return None
    target = weight if out is weight else weight.copy()
    with only_rows(grad, [target, *states.values()]) as (own_grad, own_weight, *own_states):
        op(own_weight, own_grad, *own_states, **options, out=own_weight)
    return target
