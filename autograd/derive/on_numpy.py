"""The transforms of a Numba function whose arguments are NumPy's. Each runs one procedure, once or for each row."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue
from gradloom.ops.core.nesting import leaves_of

from .direct import DirectCall, Values, fitted

Positions = int | Sequence[int]


def _listed(positions: Positions) -> list[int]:
    return [positions] if isinstance(positions, int) else list(positions)


def _by_argument(call: DirectCall, positions: Positions, arrays: dict[int, Values]) -> Any:
    found = tuple([call.like(position, arrays) for position in _listed(positions)])
    return found[0] if isinstance(positions, int) else found


def _check_one_number(call: DirectCall, outputs: Sequence[Values], caller: str, has_aux: bool = False) -> None:
    form = call.description["result"]
    if has_aux:
        form = form["items"][0] if isinstance(form, dict) and len(form["items"]) == 2 else "no pair"
    if form not in ("number", "array") or outputs[0].size != 1:
        found = f"an array of shape {outputs[0].shape}" if form == "array" else "that" if form else "None"
        raise BadValue(
            f"{call.derivable.name} must return one number{', and anything else' * has_aux}, not {found}", caller
        )


def _unit_vectors(arrays: dict[int, Values]) -> Iterator[dict[int, Values]]:
    for chosen, array in arrays.items():
        for place in range(array.size):
            vectors = {i: np.zeros(x.shape, x.dtype) for i, x in arrays.items()}
            vectors[chosen].flat[place] = 1
            yield vectors


def _floats(outputs: Sequence[Values]) -> dict[int, Values]:
    return {i: y for i, y in enumerate(outputs) if y.dtype.kind == "f"}


def value_and_grad(call: DirectCall, argnums: Positions, has_aux: bool, caller: str) -> tuple[Any, Any]:
    outputs, gradients = call.run(wanted=call.floats_of(_listed(argnums), caller), seeds={0: None})
    _check_one_number(call, outputs, caller, has_aux)
    return call.result(outputs), _by_argument(call, argnums, gradients)


def vjp(call: DirectCall) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    call.inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in call.inputs]  # the caller may change its own
    positions = range(len(call.arguments))
    wanted = [i for i, x in enumerate(call.inputs) if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    start = call.generators()
    outputs, _ = call.run()

    def pull_back(cotangents: Any) -> tuple[Any, ...]:
        given = (
            [cotangents]
            if isinstance(call.description["result"], str)
            else _parts(call.description["result"], cotangents)
        )
        if len(given) != len(outputs):
            raise BadValue(f"there are {len(outputs)} results, and {len(given)} gradients", "vjp")
        seeds: dict[int, Values | None] = {i: fitted(given[i], y, "vjp") for i, y in _floats(outputs).items()}
        now = call.generators()
        start()
        try:
            return _by_argument(call, positions, call.run(wanted=wanted, seeds=seeds)[1])
        finally:
            now()

    return call.result([y.copy() for y in outputs]), pull_back


def _parts(form: Any, value: Any) -> list[Any]:
    if not isinstance(form, dict):
        return [value] if form else []
    return [part for pair in zip(form["items"], value, strict=False) for part in _parts(*pair)]


def _tangents(call: DirectCall, given: Sequence[Any], caller: str) -> dict[int, Values]:
    if len(given) != len(call.arguments):
        raise BadValue(f"there are {len(call.arguments)} primals, and {len(given)} tangents", caller)
    return {
        i: x
        for position, value in enumerate(given)
        if value is not None
        for i, x in call.leaves(position, value, caller).items()
    }


def _split(call: DirectCall, outputs: Sequence[Values]) -> tuple[list[Values], list[Values]]:
    """A forward derivative's outputs, as the values and the tangent of each."""
    count = len(leaves_of(call.result(range(len(outputs)), lambda form, i: i)))
    rest = iter(outputs[count:])
    return list(outputs[:count]), [next(rest) if y.dtype.kind == "f" else np.zeros(y.shape) for y in outputs[:count]]


def jvp(call: DirectCall, tangents: Sequence[Any]) -> tuple[Any, Any]:
    values, changes = _split(call, call.run([_tangents(call, tangents, "jvp")])[0])
    return call.result(values), call.result(changes)


def hvp(call: DirectCall, tangents: Sequence[Any]) -> tuple[Any, ...]:
    vectors = _tangents(call, tangents, "hvp")
    outputs, products = call.run([vectors], list(vectors), {-1: None})
    _check_one_number(call, outputs, "hvp")
    return _by_argument(call, range(len(tangents)), products)


def _blocks(
    rows: Sequence[dict[int, Values]], outer: dict[int, Values], inner: dict[int, Values]
) -> dict[int, dict[int, Values]]:
    """Rows, one for each element of the outer arrays, as an array for each outer one and each inner one."""
    rest, blocks = iter(rows), {}
    for i, y in outer.items():
        own = [next(rest) for _ in range(y.size)]
        blocks[i] = {
            j: np.array([row[j] for row in own], np.result_type(x, y)).reshape(y.shape + x.shape)
            for j, x in inner.items()
        }
    return blocks


def jacobian(call: DirectCall, argnums: Positions) -> Any:
    """By rows or by columns, whichever are fewer."""
    inputs = {i: call.inputs[i] for i in call.floats_of(_listed(argnums), "jacobian")}
    start = call.generators()
    outputs, _ = call.run()
    floats, rows = _floats(outputs), []
    by_rows = call.derivable.has_rules or sum(y.size for y in floats.values()) <= 2 * sum(
        x.size for x in inputs.values()
    )
    for vectors in _unit_vectors(floats if by_rows else inputs):
        start()
        rows.append(
            call.run(wanted=list(inputs), seeds={**vectors})[1]
            if by_rows
            else dict(enumerate(_split(call, call.run([vectors])[0])[1]))
        )
    if by_rows:
        blocks = _blocks(rows, floats, inputs)
    else:
        columns = _blocks(rows, inputs, floats)
        blocks = {i: {j: _axes_swapped(columns[j][i], x.ndim) for j, x in inputs.items()} for i in floats}
    return call.result(
        [blocks.get(i) for i in range(len(outputs))], lambda form, block: block and _by_argument(call, argnums, block)
    )


def _axes_swapped(block: Values, count: int) -> Values:
    return np.ascontiguousarray(np.moveaxis(block, range(count), range(-count, 0))).reshape(
        block.shape[count:] + block.shape[:count]
    )


def hessian(call: DirectCall, argnums: Positions) -> Any:
    inputs = {i: call.inputs[i] for i in call.floats_of(_listed(argnums), "hessian")}
    start, rows = call.generators(), []
    for vectors in _unit_vectors(inputs):
        start()
        outputs, products = call.run([vectors], list(inputs), {-1: None})
        _check_one_number(call, outputs, "hessian")
        rows.append(products)
    blocks = {i: _by_argument(call, argnums, row) for i, row in _blocks(rows, inputs, inputs).items()}
    return _by_argument(call, argnums, blocks)
