"""MXNet's checks of symbols, which ``test_utils`` exports. They leave the random streams as they find them.

A location, and anything else that is given for each argument, is a list in order or a dict by name.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.devices import current_context
from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray
from gradloom.ops.random import keys as random_keys

from .comparisons import assert_almost_equal, default_numeric_eps


def _named(given: Any, names: Sequence[str]) -> dict[str, Any]:
    """A list may stop short."""
    if not isinstance(given, Mapping):
        return dict(zip(names, () if given is None else given, strict=False))
    if unknown := given.keys() - set(names):
        raise BadValue(f"{sorted(unknown)} are not among the symbol's {list(names)}")
    return dict(given)


def _array(value: Any, ctx: Any, dtype: Any) -> NDArray:
    """An NDArray keeps its dtype, and so does a NumPy array if the dtype is "asnumpy"."""
    if isinstance(value, NDArray):
        return value.as_in_context(ctx)
    return nd.array(value, ctx, np.asarray(value).dtype if str(dtype) == "asnumpy" else dtype)


def _bound(
    sym: Any, location: Any, aux_states: Any, ctx: Any, dtype: Any, grad_req: Any = "null", grad_stypes: Any = None
) -> Any:
    ctx, names = ctx or current_context(), sym.list_arguments()
    arguments, states = (
        {name: _array(value, ctx, dtype) for name, value in _named(given, keys).items()}
        for given, keys in ((location, names), (aux_states, sym.list_auxiliary_states()))
    )
    stypes = _named(grad_stypes, names)
    gradients = {name: nd.zeros(x.shape, ctx, x.dtype, stypes.get(name)) for name, x in arguments.items()}
    return sym.bind(ctx, arguments, gradients, grad_req, states)


def simple_forward(sym: Any, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    """A symbol's output as a NumPy array, or a list of them."""
    outputs = [y.asnumpy() for y in _bound(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Compare a symbol's outputs in prediction mode with the expected ones, and give them."""
    outputs, names = _bound(sym, location, aux_states, ctx, dtype).forward(is_train=False), sym.list_outputs()
    wanted = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, value, output in zip(names, wanted, outputs, strict=False):
        assert_almost_equal(value, output, rtol, atol, (f"expected {name}", "found"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Compare a symbol's gradients with the expected ones, and give them. They start as noise, to test ``grad_req``."""
    names, rng = sym.list_arguments(), np.random.default_rng(0)
    expected = _named(expected, names)
    chosen = dict.fromkeys(names, grad_req) if isinstance(grad_req, str) else _named(grad_req, names)
    requests = {name: chosen.get(name, "null") for name in expected}
    executor = _bound(sym, location, aux_states, ctx, dtype, requests, grad_stypes)
    gradients = {name: executor.grad_dict[name] for name in expected}
    for g in gradients.values():
        g[:] = rng.standard_normal(g.shape).astype(g.dtype)
    before, outputs = {name: g.asnumpy() for name, g in gradients.items()}, executor.forward(is_train=True)
    heads = [out_grads[name] for name in sym.list_outputs()] if isinstance(out_grads, Mapping) else out_grads
    heads = [heads] if isinstance(heads, NDArray) else [] if heads is None else heads
    executor.backward([_array(g, y.context, y.dtype) for g, y in zip(heads, outputs, strict=False)])
    for name, g in gradients.items():
        wanted = before[name] if requests[name] == "null" else expected[name]
        found = g.asnumpy() - before[name] if requests[name] == "add" else g
        assert_almost_equal(wanted, found, rtol, atol, (f"expected gradient of {name}", "found"), equal_nan)
    return gradients


def _restarted(executor: Any, states: Mapping[str, Any], is_train: bool) -> list[Any]:
    """The outputs in float64, always from the same states and the same random numbers."""
    for name, value in states.items():
        executor.aux_dict[name][:] = value
    with random_keys.seeded(0):
        return [y.asnumpy().astype(np.float64) for y in executor.forward(is_train)]


def _differences(executor: Any, name: str, heads: Sequence[Any], states: Any, eps: Any, is_train: bool) -> Any:
    """The gradient of the outputs' weighted sum for one argument, by central differences of width ``eps``."""
    array = executor.arg_dict[name]
    point, slopes = array.asnumpy(), np.zeros(array.shape)
    for index in np.ndindex(point.shape) if point.dtype.kind == "f" else ():
        step, places, ends = (eps or default_numeric_eps()[point.dtype]) / 2, [], []
        for sign in (1, -1):
            moved = point.copy()
            moved[index] += sign * step
            array[...] = moved
            places.append(float(moved[index]))  # as it was rounded
            ends.append(_restarted(executor, states, is_train))
        rise = sum(np.sum(head * (above - below)) for head, above, below in zip(heads, *ends, strict=False))
        slopes[index] = rise / (places[0] - places[1])
    array[...] = point
    return slopes.astype(point.dtype)


def numeric_grad(
    executor: Any,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """The gradients of the sum of an executor's first output, by central differences."""
    for name, value in location.items():
        executor.arg_dict[name][...] = value
    states = aux_states or {}
    return {name: _differences(executor, name, [1], states, eps, use_forward_train).astype(dtype) for name in location}


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Compare a symbol's gradients with finite differences. ``grad_nodes`` lists names, or maps them to requests."""
    chosen = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = dict(chosen) if isinstance(chosen, Mapping) else dict.fromkeys(chosen, "write")
    executor, rng = _bound(sym, location, aux_states, ctx, dtype), np.random.default_rng(0)
    states = {name: state.copy() for name, state in executor.aux_dict.items()}
    heads = [rng.uniform(0.1, 1.1, y.shape) for y in _restarted(executor, states, use_forward_train)]
    slopes = {
        name: None if req == "null" else _differences(executor, name, heads, states, numeric_eps, use_forward_train)
        for name, req in requests.items()
    }
    with random_keys.seeded(0):
        check_symbolic_backward(
            sym, executor.arg_dict, heads, slopes, rtol, atol, states, requests, ctx, grad_stype_dict
        )


def check_consistency(
    sym: Any,
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Bind a symbol, or each of a list, with each set of ``simple_bind``'s arguments, and compare all with the widest.

    Gives that one's outputs and gradients by name.
    """
    symbols = sym if isinstance(sym, list | tuple) else [sym] * len(ctx_list)
    executors = [each.simple_bind(grad_req=grad_req, **how) for each, how in zip(symbols, ctx_list, strict=True)]
    rng, first = np.random.default_rng(0), executors[0]

    def noise(shape: Any) -> Any:
        return (scale * (rng.uniform(-0.92, 0.92, shape) if use_uniform else rng.normal(size=shape))).astype(rand_type)

    values = {name: noise(x.shape) for name, x in first.arg_dict.items()} | dict(arg_params or {})
    values |= dict(aux_params or {})
    heads = [noise(y.shape) for y in first.outputs]
    runs = [_both_modes(executor, symbols[0].list_outputs(), values, heads, grad_req) for executor in executors]
    widest = max(range(len(runs)), key=lambda i: np.dtype(executors[i].outputs[0].dtype).itemsize)
    for position, run in enumerate(runs):
        for found, best in zip(run, runs[widest], strict=True):
            for name, wanted in (ground_truth or best).items():
                try:
                    if name in found:
                        labels = f"{name} in context {position}", "expected"
                        assert_almost_equal(found[name], wanted, rtol, atol, labels, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    print(error)
    return ground_truth or runs[widest][-1]


def _both_modes(executor: Any, names: Sequence[str], values: Any, heads: Any, grad_req: Any) -> list[dict[str, Any]]:
    """The outputs of a prediction; then, if gradients are wanted, the outputs and the gradients of training."""
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        array[...] = np.asarray(values.get(name, 0)).astype(array.dtype)
    with random_keys.seeded(0):
        results = [{name: y.copy() for name, y in zip(names, executor.forward(is_train=False), strict=True)}]
        if grad_req != "null":
            outputs = executor.forward(is_train=True)
            executor.backward([_array(g, y.context, y.dtype) for g, y in zip(heads, outputs, strict=True)])
            gradients = {name: g for name, g in executor.grad_dict.items() if g is not None}
            results.append(dict(zip(names, outputs, strict=True)) | gradients)
    return results


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    """Whether two symbols have the same operators in the same order."""
    first, second = ([node["op"] for node in json.loads(sym.tojson())["nodes"]] for sym in (sym1, sym2))
    return first == second
